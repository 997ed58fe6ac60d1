/* Routes one server's BPF records to their parsers, and logs what is being traced. */
#include "session/server.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "output/conditions.h"
#include "probe/attach/compilers.h"
#include "wire/sockets.h"

int server_add(const struct options *options, struct remote *remote, int root,
	       struct server **server)
{
	int64_t slot = remote_command(remote, QUERY_ADD, 0, root);

	if (slot < 0)
		return (int)slot;
	*server = xzalloc(sizeof(**server));
	**server = (struct server){ .options = options, .remote = remote, .slot = slot };
	return 0;
}

static int64_t ask_helper(const struct server *server, enum query_kind kind, int64_t number)
{
	return remote_command(server->remote, kind, server->slot, number);
}

static void add_requester(struct requesters *requesters, const struct event *request)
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
	const struct server_status *status = &server->reported.status;

	/* A server's outgoing TLS, for a model download or telemetry, needs no warning. */
	if (event->kind == EVENT_WARNING && event->warning.code == WARNING_CLIENT_TLS &&
	    (status->engine || status->ports.count))
		return;
	if (event->kind == EVENT_REQUEST || event->kind == EVENT_SUBMIT)
		add_requester(&server->requesters, event);
	event_send(&server->pipeline->input, event);
}

static int64_t probe_ciphers(void *context, int pid, bool is_client)
{
	struct server *server = context;

	/*
	 * Skip an engine's outgoing TLS. The BPF programs filter out that of the engine's own
	 * processes, but not that of its helper processes.
	 */
	if (is_client && server->reported.status.engine)
		return UNKNOWN;
	return ask_helper(server, QUERY_PROBE_TLS, pid);
}

static void mute(void *server, uint64_t socket)
{
	ask_helper(server, QUERY_MUTE, (int64_t)socket);
}

void server_start(struct server *server, struct pipeline *pipeline, const char *probes)
{
	int64_t start_ns = clock_now_ns();

	server->pipeline = pipeline;
	server->drained_ns = start_ns;
	server->sockets = sockets_new(&(struct sockets_options){
		.sink = { take_parsed, server },
		.channels = engine_channels(&server->engine_state),
		.mute = mute,
		.probe_tls = probe_ciphers,
		.context = server,
	});
	server->callers = (struct callers){ pipeline->input, &server->engine_state,
					    server->options->gpu.is_on };
	server->reported.sinks =
		(struct follower_sinks){ pipeline->input, { callers_update, &server->callers } };
	server->remote->servers[server->slot] = &server->reported;
	pipeline_describe(pipeline, probes, start_ns);
	ask_helper(server, QUERY_START, start_ns);
	merger_release(pipeline->merger, start_ns);
}

void server_free(struct server *server)
{
	sockets_free(server->sockets);
	ask_helper(server, QUERY_REMOVE, 0);
	server->remote->servers[server->slot] = NULL;
	callers_free(&server->callers);
	lru_map_free(&server->engine_state);
	free(server);
}

/* A router's child listens before it loads its model, which leaves time to put the uprobes in. */
static void take_child(struct server *server, const struct socket_record *record)
{
	int router = server->reported.status.router;
	bool listens = record->kind == RECORD_LISTEN;

	if (!router || router == (int)record->pid)
		return;
	event_send(&server->pipeline->input,
		   &(struct event){ listens ? EVENT_CHILD_LISTENS : EVENT_CHILD_EXITED,
				    (int64_t)record->time_ns, .pid = record->pid,
				    .child = { (int64_t)record->sent_ns } });
	if (listens)
		ask_helper(server, QUERY_SCAN, 0);
}

void server_take(struct server *server, const struct socket_record *record, const char *data)
{
	if (record->kind == RECORD_EXIT) {
		ask_helper(server, QUERY_FORGET_TLS, record->pid);
		compilers_take(&server->pipeline->input, record, data);
		take_child(server, record);
	} else if (record->kind == RECORD_LISTEN) {
		take_child(server, record);
	} else if (record->kind == RECORD_CALL) {
		callers_take(&server->callers, record, data, server->reported.status.scheduling);
	} else {
		sockets_take(server->sockets, record, data);
	}
}

void server_drained(struct server *server, int64_t time_ns, int64_t lost)
{
	/* Use the previous drain time, so that the loss precedes the end of any request it hit. */
	if (lost)
		event_send(&server->pipeline->input,
			   &(struct event){ EVENT_LOST, server->drained_ns,
					    .lost = { lost, clock_now_ns() } });
	server->drained_ns = MAX(server->drained_ns, time_ns);
	sockets_expire(server->sockets, time_ns, lost);
}

static void describe_gpu(struct server *server, char *to, size_t capacity)
{
	struct agent_counts agents = server->reported.status.agents;
	char how_long[48] = "until the trace ends";

	server->logged_gpu = agents.tracing;
	if (agents.window_ns)
		snprintf(how_long, sizeof(how_long), "for %g s of load",
			 (double)agents.window_ns / NS_PER_S);
	if (agents.tracing)
		snprintf(to, capacity, "GPU kernels are on in %zu process%s (%s), %s%s.",
			 agents.tracing, agents.tracing == 1 ? "" : "es", agents.device,
			 agents.is_light ? "in the light mode, " : "", how_long);
	else
		snprintf(to, capacity,
			 agents.failed ? "GPU time is not seen." :
					 "GPU tracing starts once the server takes requests.");
}

void server_announce(struct server *server, const char *program)
{
	const struct run *run = timeline_run(server->pipeline->timeline);
	const struct options *options = server->options;
	char title[256], gpu[256] = "GPU kernels are off: add --gpu.";
	const struct port_list *ports = &server->reported.status.ports;
	char list[PORTS_TEXT_BYTES], ports_sentence[PORTS_TEXT_BYTES + 32] = "";
	const char *caveat = "";
	bool traces_gpu = options->gpu.is_on && !run->proxy;

	if (program)
		snprintf(title, sizeof(title), "%s (pid %d) and its children", program,
			 server->reported.status.root);
	else
		describe_server(title, sizeof(title), run);
	if (options->no_probes)
		caveat = " Requests are not traced.";
	else if (run->proxy)
		caveat = " It passes requests on, so only the servers behind it show engine time.";
	else if (!program && !run->engine)
		caveat = ports->count ? " Its engine is unknown, so engine time is unattributed." :
					" Requests that it sends are timed as a client's.";
	server->is_announced = true;
	server->port_is_pending = !program && ports->count > 1;
	if (server->port_is_pending)
		snprintf(ports_sentence, sizeof(ports_sentence), " It listens on %s.",
			 ports_text(list, ports));
	if (traces_gpu)
		describe_gpu(server, gpu, sizeof(gpu));
	if (traces_gpu || (!*caveat && !options->all))
		log_line("tracing %s.%s%s %s", title, ports_sentence, caveat, gpu);
	else
		log_line("tracing %s.%s%s", title, ports_sentence, caveat);
}

static void drop_needless_probes(struct server *server)
{
	uint32_t needless = callers_needless(&server->callers);

	if (needless != server->dropped_probes)
		ask_helper(server, QUERY_DROP_PROBES, needless);
	server->dropped_probes = needless;
}

void server_follow(struct server *server, int64_t now_ns)
{
	const struct agent_counts *agents = &server->reported.status.agents;
	const struct run *run = timeline_run(server->pipeline->timeline);
	char text[256];

	if (server->port_is_pending && known(run->port)) {
		log_line("pid %" PRId64 " takes its requests on port %" PRId64 ".", run->pid,
			 run->port);
		server->port_is_pending = false;
	}
	remote_ask(server->remote,
		   &(struct query){ QUERY_FOLLOW, server->slot, now_ns, { server->requesters } },
		   NULL);
	server->requesters = (struct requesters){ server->requesters.first_ns };
	drop_needless_probes(server);
	if (server->logged_gpu || !agents->tracing || agents->starting)
		return;
	describe_gpu(server, text, sizeof(text));
	log_line("%s", text);
}

void server_count_unread(struct server *server, int64_t until_ns)
{
	server->pipeline->unread = sockets_unread(
		server->sockets, timeline_run(server->pipeline->timeline)->port, until_ns);
}
