#include "cli/session.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "probe/compilers.h"
#include "probe/follower.h"
#include "probe/procfs.h"

#define POLL_MS 20
/* An agent's ring cannot wake us as it fills. */
#define AGENT_POLL_MS 5
/* How long an event may take from its probe to the merger. */
#define WATERMARK_LAG_NS (50 * NS_PER_MS)
#define AGENT_START_WAIT_NS (8 * NS_PER_S)
#define AGENT_STOP_WAIT_NS (2 * NS_PER_S)

struct session {
	const struct options *options;
	struct follower follower;
	int exit_fd;
	struct ledger ledger;
	struct sockets *sockets;
	struct pipeline pipeline;
	bool told_of_gpu;
	int64_t start_ns, last_record_ns;
};

static void take_parsed(void *context, const struct event *event)
{
	struct session *session = context;

	/* A server's own calls, for a model or its telemetry, are nobody's concern. */
	if (event->kind == EVENT_NOTE && event->note.code == NOTE_CLIENT_TLS &&
	    (session->follower.target.engine || known(session->follower.target.port)))
		return;
	if (event->kind == EVENT_REQUEST)
		follower_take_request(&session->follower, event);
	event_send(&session->pipeline.input, event);
}

static void take_record(void *context, const struct socket_record *record, const char *data)
{
	struct session *session = context;

	session->last_record_ns = (int64_t)record->time_ns;
	if (record->kind == RECORD_CALL)
		uprobes_take(session->follower.uprobes, record, data);
	else if (record->kind == RECORD_EXIT)
		compilers_take(&session->pipeline.input, record, data);
	else
		sockets_take(session->sockets, record, data);
}

static void session_free(struct session *session)
{
	agents_free(session->follower.agents);
	profiler_free(session->follower.profiler);
	throttle_close(&session->follower.throttle);
	uprobes_free(session->follower.uprobes);
	tracer_free(session->follower.tracer);
	sockets_free(session->sockets);
	ledger_free(&session->ledger);
	target_free(&session->follower.target);
	if (session->exit_fd >= 0)
		close(session->exit_fd);
	free(session);
}

int session_start(const struct options *options, int root, bool preloaded, struct session **session)
{
	struct session *new = xzalloc(sizeof(*new));
	struct tracer_options tracing = { options->force_sys_exit, options->buffer_bytes,
					  options->verbose, take_record, new };

	new->options = options;
	new->follower.target.root = root;
	new->exit_fd = (int)syscall(SYS_pidfd_open, root, 0);

	int error = new->exit_fd < 0 && errno == ESRCH ?
			    log_error(-ESRCH, "process %d has just exited; start it again", root) :
		    options->no_probes ? 0 :
					 tracer_start(&tracing, &new->follower.tracer);

	if (error || (error = pipeline_open(&new->pipeline, options))) {
		session_free(new);
		return error;
	}
	new->sockets = sockets_new(&(struct sockets_options){ { take_parsed, new },
							      engine_links(&new->ledger),
							      tracer_mute,
							      new->follower.tracer });
	new->follower.sink = new->pipeline.input;
	if (new->follower.tracer && !options->no_uprobes)
		new->follower.uprobes =
			uprobes_new(new->follower.tracer, new->follower.sink, &new->ledger);
	if (options->profile)
		new->follower.profiler = profiler_new(new->follower.sink);
	new->start_ns = clock_now_ns();
	/* The second scan finds what was born between the first and its reaching the kernel. */
	follower_scan(&new->follower);
	follower_scan(&new->follower);
	if (options->port)
		new->follower.target.port = options->port;
	pipeline_describe(&new->pipeline,
			  new->follower.tracer ? tracer_probes(new->follower.tracer) : "none",
			  new->start_ns);
	follower_describe(&new->follower, new->start_ns);
	merger_release(new->pipeline.merger, new->start_ns);
	if (options->gpu_window_ns)
		new->follower.agents = agents_new(&(struct agents_options){
			preloaded, options->gpu_window_ns, new->follower.sink });
	*session = new;
	return 0;
}

/* Returns a time before which every record has been taken. */
static int64_t drain(struct session *session)
{
	int64_t now_ns = clock_now_ns(), lost = 0;

	if (session->follower.agents)
		agents_poll(session->follower.agents, session->follower.first_request_ns);
	if (session->follower.profiler)
		profiler_poll(session->follower.profiler, now_ns);
	throttle_poll(&session->follower.throttle, session->follower.target.root,
		      &session->pipeline.input, now_ns);
	if (session->follower.tracer && !tracer_drain(session->follower.tracer, &lost))
		now_ns = session->last_record_ns;
	if (lost)
		event_send(&session->pipeline.input,
			   &(struct event){ EVENT_LOST, now_ns, .lost = { lost } });
	sockets_expire(session->sockets, now_ns);
	return now_ns;
}

/* Goes on draining while agents are starting, and if they are to stop, until they have. */
static void await_agents(struct session *session, int64_t wait_ns)
{
	for (int64_t due_ns = clock_now_ns() + wait_ns; drain(session) < due_ns;) {
		struct agents_census census = agents_count(session->follower.agents);

		if (!(census.window_is_over ? census.tracing : census.starting))
			return;
		poll(NULL, 0, AGENT_POLL_MS);
	}
}

static void describe_gpu(struct session *session, char *to, size_t capacity)
{
	struct agents_census census = agents_count(session->follower.agents);

	session->told_of_gpu = census.tracing;
	if (census.tracing)
		snprintf(to, capacity,
			 "GPU kernels are on in %zu process%s (%s), for %g s of load.",
			 census.tracing, census.tracing == 1 ? "" : "es", census.device,
			 (double)session->options->gpu_window_ns / NS_PER_S);
	else
		snprintf(to, capacity,
			 census.failed ? "GPU time is not seen." :
					 "GPU kernels follow once it serves.");
}

void session_announce(struct session *session, const char *program)
{
	const struct run *run = timeline_run(session->pipeline.timeline);
	struct follower *follower = &session->follower;
	char server[256], gpu[256] = "GPU kernels are off: add --gpu.";
	const char *caveat = "";

	follower->is_up = !follower->tracer ||
			  (!program && (!run->engine || procfs_is_hidden(follower->target.root)));
	if (!program && follower_wants_agents(follower)) {
		follower_scan(follower);
		await_agents(session, AGENT_START_WAIT_NS);
		agents_expect_some(follower->agents);
	}
	if (program)
		snprintf(server, sizeof(server), "%s (pid %d) and its children", program,
			 follower->target.root);
	else
		describe_server(server, sizeof(server), run);
	if (!follower->tracer)
		caveat = " No request is seen.";
	else if (!program && !run->engine)
		caveat = known(run->port) ?
				 " Its engine is unknown, so that time is unattributed." :
				 " Requests that it sends are timed as a client's.";
	if (follower->agents)
		describe_gpu(session, gpu, sizeof(gpu));
	if (follower->agents || !*caveat)
		log_line("tracing %s.%s %s", server, caveat, gpu);
	else
		log_line("tracing %s.%s", server, caveat);
}

static bool is_tracing_gpu(const struct session *session)
{
	return session->follower.agents && agents_count(session->follower.agents).tracing;
}

static void tell_of_gpu(struct session *session)
{
	char text[256];

	if (session->told_of_gpu || !is_tracing_gpu(session) ||
	    agents_count(session->follower.agents).starting)
		return;
	describe_gpu(session, text, sizeof(text));
	log_line("%s", text);
}

bool session_trace(struct session *session, int wake_fd)
{
	int64_t duration_ns = session->options->duration_ns;
	struct pollfd fds[] = {
		{ wake_fd, POLLIN },
		{ session->exit_fd, POLLIN },
		{ session->follower.tracer ? tracer_fd(session->follower.tracer) : -1, POLLIN },
	};

	while (pipeline_wants_more(&session->pipeline)) {
		poll(fds, ARRAY_SIZE(fds), is_tracing_gpu(session) ? AGENT_POLL_MS : POLL_MS);
		if (fds[0].revents || fds[1].revents)
			return fds[0].revents;

		int64_t now_ns = drain(session);

		if (duration_ns && clock_now_ns() - session->start_ns >= duration_ns)
			break;
		follower_scan_if_due(&session->follower, now_ns);
		tell_of_gpu(session);
		pipeline_advance(&session->pipeline, now_ns - WATERMARK_LAG_NS);
	}
	return false;
}

int session_stop(struct session *session)
{
	if (session->follower.agents) {
		agents_stop(session->follower.agents);
		await_agents(session, AGENT_STOP_WAIT_NS);
	}
	drain(session);

	int64_t end_ns = clock_now_ns();

	uprobes_free(session->follower.uprobes);
	tracer_free(session->follower.tracer);
	session->follower.uprobes = NULL;
	session->follower.tracer = NULL;

	int error = pipeline_close(&session->pipeline, end_ns);

	session_free(session);
	return error;
}
