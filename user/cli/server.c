#include "cli/server.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "probe/compilers.h"
#include "wire/tls/tls.h"

struct server *server_new(const struct options *options, int root, uint32_t tag)
{
	int exit_fd = (int)syscall(SYS_pidfd_open, root, 0);

	if (exit_fd < 0 && errno == ESRCH)
		return NULL;

	struct server *server = xzalloc(sizeof(*server));

	server->options = options;
	server->follower.target = (struct target){ root, tag };
	server->exit_fd = exit_fd;
	return server;
}

static void take_parsed(void *context, const struct event *event)
{
	struct server *server = context;

	/* A server's own calls, for a model or its telemetry, are nobody's concern. */
	if (event->kind == EVENT_NOTE && event->note.code == NOTE_CLIENT_TLS &&
	    (server->follower.target.engine || known(server->follower.target.port)))
		return;
	if (event->kind == EVENT_REQUEST || event->kind == EVENT_SUBMIT)
		follower_take_request(&server->follower, event);
	event_send(&server->lane->input, event);
}

static int64_t probe_ciphers(void *context, int pid, bool is_client)
{
	struct follower *follower = context;

	/* The kernel leaves out an engine's own calls, but not those of its helpers. */
	if (!follower->ciphers || (is_client && follower->target.engine))
		return UNKNOWN;
	return ciphers_probe(follower->ciphers, pid);
}

void server_start(struct server *server, struct tracer *tracer, struct lane *lane, bool preloaded)
{
	const struct options *options = server->options;
	struct follower *follower = &server->follower;
	int64_t start_ns = clock_now_ns();

	server->lane = lane;
	server->drained_ns = start_ns;
	server->tls = tls_new(&(struct tls_options){
		{ { take_parsed, server }, engine_links(&server->ledger), tracer_mute, tracer },
		probe_ciphers,
		follower });
	follower->sink = lane->input;
	follower->tracer = tracer;
	if (tracer && !options->no_uprobes) {
		follower->uprobes = uprobes_new(tracer, follower->sink, &server->ledger);
		follower->ciphers = ciphers_new(tracer, follower->sink);
	}
	if (options->profile)
		follower->profiler = profiler_new(follower->sink);
	/* The second scan finds what was born between the first and its reaching the kernel. */
	follower_scan(follower);
	follower_scan(follower);
	if (options->port)
		follower->target.port = options->port;
	lane_describe(lane, tracer ? tracer_probes(tracer) : "none", start_ns);
	follower_describe(follower, start_ns);
	merger_release(lane->merger, start_ns);
	if (options->gpu_window_ns)
		follower->agents = agents_new(&(struct agents_options){
			preloaded, options->gpu_window_ns, follower->sink });
}

void server_free(struct server *server)
{
	struct follower *follower = &server->follower;

	agents_free(follower->agents);
	profiler_free(follower->profiler);
	throttle_close(&follower->throttle);
	uprobes_free(follower->uprobes);
	ciphers_free(follower->ciphers);
	if (follower->tracer)
		tracer_forget(follower->tracer, &follower->target);
	tls_free(server->tls);
	ledger_free(&server->ledger);
	target_free(&follower->target);
	if (server->exit_fd >= 0)
		close(server->exit_fd);
	free(server);
}

void server_take(struct server *server, const struct socket_record *record, const char *data)
{
	if (record->kind == RECORD_EXIT && server->follower.ciphers)
		ciphers_forget(server->follower.ciphers, (int)record->pid);
	if (record->kind == RECORD_EXIT)
		compilers_take(&server->lane->input, record, data);
	else if (record->kind != RECORD_CALL)
		tls_take(server->tls, record, data);
	else if (server->follower.uprobes)
		uprobes_take(server->follower.uprobes, record, data);
}

void server_poll(struct server *server, int64_t now_ns)
{
	struct follower *follower = &server->follower;

	if (follower->agents)
		agents_poll(follower->agents, follower->first_request_ns);
	if (follower->profiler)
		profiler_poll(follower->profiler, now_ns);
	throttle_poll(&follower->throttle, follower->target.root, &server->lane->input, now_ns);
}

void server_drained(struct server *server, int64_t time_ns, int64_t lost)
{
	/* Dated early, so that it comes before the end of any request that it touched. */
	if (lost)
		event_send(&server->lane->input,
			   &(struct event){ EVENT_LOST, server->drained_ns,
					    .lost = { lost, clock_now_ns() } });
	server->drained_ns = MAX(server->drained_ns, time_ns);
	tls_expire(server->tls, time_ns, lost);
}

static void describe_gpu(struct server *server, char *to, size_t capacity)
{
	struct agents_census census = agents_count(server->follower.agents);

	server->told_of_gpu = census.tracing;
	if (census.tracing)
		snprintf(to, capacity,
			 "GPU kernels are on in %zu process%s (%s), for %g s of load.",
			 census.tracing, census.tracing == 1 ? "" : "es", census.device,
			 (double)server->options->gpu_window_ns / NS_PER_S);
	else
		snprintf(to, capacity,
			 census.failed ? "GPU time is not seen." :
					 "GPU kernels follow once it serves.");
}

void server_announce(struct server *server, const char *program)
{
	const struct run *run = timeline_run(server->lane->timeline);
	const struct follower *follower = &server->follower;
	char title[256], gpu[256] = "GPU kernels are off: add --gpu.";
	const char *caveat = "";

	if (program)
		snprintf(title, sizeof(title), "%s (pid %d) and its children", program,
			 follower->target.root);
	else
		describe_server(title, sizeof(title), run);
	if (!follower->tracer)
		caveat = " No request is seen.";
	else if (!program && !run->engine)
		caveat = known(run->port) ?
				 " Its engine is unknown, so that time is unattributed." :
				 " Requests that it sends are timed as a client's.";
	if (follower->agents)
		describe_gpu(server, gpu, sizeof(gpu));
	if (follower->agents || (!*caveat && !server->options->all))
		log_line("tracing %s.%s %s", title, caveat, gpu);
	else
		log_line("tracing %s.%s", title, caveat);
}

bool server_is_tracing_gpu(const struct server *server)
{
	return server->follower.agents && agents_count(server->follower.agents).tracing;
}

void server_follow(struct server *server, int64_t now_ns)
{
	char text[256];

	follower_scan_if_due(&server->follower, now_ns);
	if (server->told_of_gpu || !server_is_tracing_gpu(server) ||
	    agents_count(server->follower.agents).starting)
		return;
	describe_gpu(server, text, sizeof(text));
	log_line("%s", text);
}
