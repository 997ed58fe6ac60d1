#include "session/server.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "probe/attach/compilers.h"
#include "wire/sockets.h"
#include "output/conditions.h"

int server_add(const struct options *options, struct remote *remote, int root,
	       struct server **server)
{
	int64_t slot = remote_order(remote, QUERY_ADD, 0, root);

	if (slot < 0)
		return (int)slot;
	*server = xzalloc(sizeof(**server));
	**server = (struct server){ .options = options, .remote = remote, .slot = slot };
	return 0;
}

static int64_t order(const struct server *server, enum query_kind kind, int64_t number)
{
	return remote_order(server->remote, kind, server->slot, number);
}

static void note_requester(struct requesters *requesters, const struct event *request)
{
	size_t i = 0;

	requesters->first_ns = requesters->first_ns ?: request->time_ns;
	while (i < MAX_REQUESTERS - 1 && requesters->pids[i] && requesters->pids[i] != request->pid)
		i++;
	requesters->pids[i] = (int)request->pid;
}

static void take_parsed(void *context, const struct event *event)
{
	struct server *server = context;
	const struct server_status *status = &server->news.status;

	/* A server's own calls, for a model or its telemetry, are nobody's concern. */
	if (event->kind == EVENT_WARNING && event->warning.code == WARNING_CLIENT_TLS &&
	    (status->engine || status->ports.count))
		return;
	if (event->kind == EVENT_REQUEST || event->kind == EVENT_SUBMIT)
		note_requester(&server->requesters, event);
	event_send(&server->pipeline->input, event);
}

static int64_t probe_ciphers(void *context, int pid, bool is_client)
{
	struct server *server = context;

	/* The kernel leaves out an engine's own calls, but not those of its helpers. */
	if (is_client && server->news.status.engine)
		return UNKNOWN;
	return order(server, QUERY_PROBE_TLS, pid);
}

static void mute(void *server, uint64_t socket)
{
	order(server, QUERY_MUTE, (int64_t)socket);
}

void server_start(struct server *server, struct pipeline *pipeline, const char *probes)
{
	int64_t start_ns = clock_now_ns();

	server->pipeline = pipeline;
	server->drained_ns = start_ns;
	server->sockets = sockets_new(&(struct sockets_options){
		.sink = { take_parsed, server },
		.channels = engine_channels(&server->remembered),
		.mute = mute,
		.probe_tls = probe_ciphers,
		.context = server,
	});
	server->callers = (struct callers){ pipeline->input, &server->remembered };
	server->news.sinks =
		(struct follower_sinks){ pipeline->input, { callers_update, &server->callers } };
	server->remote->servers[server->slot] = &server->news;
	pipeline_describe(pipeline, probes, start_ns);
	order(server, QUERY_START, start_ns);
	merger_release(pipeline->merger, start_ns);
}

void server_free(struct server *server)
{
	sockets_free(server->sockets);
	order(server, QUERY_REMOVE, 0);
	server->remote->servers[server->slot] = NULL;
	callers_free(&server->callers);
	lru_map_free(&server->remembered);
	free(server);
}

void server_take(struct server *server, const struct socket_record *record, const char *data)
{
	if (record->kind == RECORD_EXIT) {
		order(server, QUERY_FORGET_TLS, record->pid);
		compilers_take(&server->pipeline->input, record, data);
	} else if (record->kind == RECORD_CALL) {
		callers_take(&server->callers, record, data, server->news.status.scheduling);
	} else {
		sockets_take(server->sockets, record, data);
	}
}

void server_drained(struct server *server, int64_t time_ns, int64_t lost)
{
	/* Dated early, so that it comes before the end of any request that it touched. */
	if (lost)
		event_send(&server->pipeline->input,
			   &(struct event){ EVENT_LOST, server->drained_ns,
					    .lost = { lost, clock_now_ns() } });
	server->drained_ns = MAX(server->drained_ns, time_ns);
	sockets_expire(server->sockets, time_ns, lost);
}

static void describe_gpu(struct server *server, char *to, size_t capacity)
{
	struct agents_census census = server->news.status.agents;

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
	const struct run *run = timeline_run(server->pipeline->timeline);
	const struct options *options = server->options;
	char title[256], gpu[256] = "GPU kernels are off: add --gpu.";
	const struct port_list *ports = &server->news.status.ports;
	char list[PORTS_TEXT_BYTES], several[PORTS_TEXT_BYTES + 32] = "";
	const char *caveat = "";

	if (program)
		snprintf(title, sizeof(title), "%s (pid %d) and its children", program,
			 server->news.status.root);
	else
		describe_server(title, sizeof(title), run);
	if (options->no_probes)
		caveat = " No request is seen.";
	else if (!program && !run->engine)
		caveat = ports->count ? " Its engine is unknown, so that time is unattributed." :
					" Requests that it sends are timed as a client's.";
	server->is_announced = true;
	server->owes_port = !program && ports->count > 1;
	if (server->owes_port)
		snprintf(several, sizeof(several), " It listens on %s.", ports_text(list, ports));
	if (options->gpu_window_ns)
		describe_gpu(server, gpu, sizeof(gpu));
	if (options->gpu_window_ns || (!*caveat && !options->all))
		log_line("tracing %s.%s%s %s", title, several, caveat, gpu);
	else
		log_line("tracing %s.%s%s", title, several, caveat);
}

void server_follow(struct server *server, int64_t now_ns)
{
	const struct agents_census *agents = &server->news.status.agents;
	const struct run *run = timeline_run(server->pipeline->timeline);
	char text[256];

	if (server->owes_port && known(run->port)) {
		log_line("pid %" PRId64 " takes its requests on port %" PRId64 ".", run->pid,
			 run->port);
		server->owes_port = false;
	}
	remote_ask(server->remote,
		   &(struct query){ QUERY_FOLLOW, server->slot, now_ns, { server->requesters } },
		   NULL);
	server->requesters = (struct requesters){ server->requesters.first_ns };
	if (server->told_of_gpu || !agents->tracing || agents->starting)
		return;
	describe_gpu(server, text, sizeof(text));
	log_line("%s", text);
}
