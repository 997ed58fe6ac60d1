#include "cli/session.h"

#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/server.h"
#include "probe/discovery.h"
#include "probe/procfs.h"

#define POLL_MS 20
/* An agent's ring cannot wake us as it fills. */
#define AGENT_POLL_MS 5
/* How long an event may take from its probe to the merger. */
#define WATERMARK_LAG_NS (50 * NS_PER_MS)
#define AGENT_START_WAIT_NS (8 * NS_PER_S)
#define AGENT_STOP_WAIT_NS (2 * NS_PER_S)
/* A search reads every process's command line. On a crowded host it is spaced out, to 1% of a core.
 */
#define SEARCH_PAUSE_FACTOR 100
#define LEAST_SEARCH_PAUSE_NS NS_PER_S
#define MOST_SEARCH_PAUSE_NS (15 * NS_PER_S)
#define MAPPED_TABLE_BYTES (256 * KIB)

struct session {
	const struct options *options;
	struct tracer *tracer; /* NULL with --probes none */
	struct pipeline pipeline;
	struct server *servers; /* without --all, just one */
	struct server *by_slot[MAX_SERVERS];
	uint32_t servers_seen;
	bool told_of_crowd;
	int64_t start_ns, last_record_ns, search_due_ns;
};

static void take_record(void *context, const struct socket_record *record, const char *data)
{
	struct session *session = context;
	struct server *owner = session->by_slot[SLOT_OF(record->server)];

	session->last_record_ns = (int64_t)record->time_ns;
	if (record->kind == RECORD_CALL) {
		for (struct server *server = session->servers; server; server = server->next)
			server_take(server, record, data);
	} else if (owner && owner->follower.target.tag == record->server) {
		server_take(owner, record, data);
	}
}

/* NULL if it has exited. */
static struct server *add_server(struct session *session, int root, size_t slot)
{
	struct server *server =
		server_new(session->options, root, ++session->servers_seen * MAX_SERVERS + slot);

	if (server)
		LL_APPEND(session->servers, server);
	return session->by_slot[slot] = server;
}

static void remove_server(struct session *session, struct server *server)
{
	session->by_slot[SLOT_OF(server->follower.target.tag)] = NULL;
	LL_DELETE(session->servers, server);
	server_free(server);
}

static void unload(struct session *session)
{
	while (session->servers)
		remove_server(session, session->servers);
	tracer_free(session->tracer);
}

int session_start(const struct options *options, int root, bool preloaded, struct session **session)
{
	struct session *new = xzalloc(sizeof(*new));
	struct tracer_options tracing = { options->force_sys_exit, options->buffer_bytes,
					  options->verbose, take_record, new };
	int error = 0;

	/* Or, once one server's large tables were freed, the next one's would be resident in full.
	 */
	if (options->all)
		mallopt(M_MMAP_THRESHOLD, MAPPED_TABLE_BYTES);
	new->options = options;
	if (!options->all && !add_server(new, root, 0))
		error = log_error(-ESRCH, "process %d has just exited; start it again", root);
	else if (!options->no_probes)
		error = tracer_start(&tracing, &new->tracer);
	if (error || (error = pipeline_open(&new->pipeline, options))) {
		unload(new);
		free(new);
		return error;
	}
	new->start_ns = clock_now_ns();
	if (new->servers)
		server_start(new->servers, new->tracer, new->pipeline.lanes, preloaded);
	*session = new;
	return 0;
}

/* Returns a time before which every record has been taken. */
static int64_t drain(struct session *session)
{
	int64_t now_ns = clock_now_ns();
	struct losses losses = {};

	for (struct server *server = session->servers; server; server = server->next)
		server_poll(server, now_ns);
	if (session->tracer && !tracer_drain(session->tracer, &losses))
		now_ns = session->last_record_ns;
	session->pipeline.events_lost += losses.total;
	for (struct server *server = session->servers; server; server = server->next)
		server_drained(server, now_ns,
			       losses.by_slot[SLOT_OF(server->follower.target.tag)]);
	return now_ns;
}

/* Goes on draining while agents are starting, and if they are to stop, until they have. */
static void await_agents(struct session *session, const struct agents *agents, int64_t wait_ns)
{
	for (int64_t due_ns = clock_now_ns() + wait_ns; drain(session) < due_ns;) {
		struct agents_census census = agents_count(agents);

		if (!(census.window_is_over ? census.tracing : census.starting))
			return;
		poll(NULL, 0, AGENT_POLL_MS);
	}
}

static void announce(struct session *session, struct server *server, const char *program)
{
	struct follower *follower = &server->follower;

	follower->is_up =
		!follower->tracer ||
		(!program && (!follower->target.engine || procfs_is_hidden(follower->target.root)));
	if (!program && follower_wants_agents(follower)) {
		follower_scan(follower);
		await_agents(session, follower->agents, AGENT_START_WAIT_NS);
		agents_expect_some(follower->agents);
	}
	server_announce(server, program);
}

static void take_on(struct session *session, int root)
{
	size_t slot = 0;

	while (slot < MAX_SERVERS && session->by_slot[slot])
		slot++;
	if (slot == MAX_SERVERS) {
		if (!session->told_of_crowd)
			log_line("%d servers are traced, so pid %d and any others must wait; give "
				 "them a ttft of their own",
				 MAX_SERVERS, root);
		session->told_of_crowd = true;
		return;
	}

	struct server *server = add_server(session, root, slot);
	struct lane *lane = server ? pipeline_add_lane(&session->pipeline, root) : NULL;

	if (lane) {
		server_start(server, session->tracer, lane, false);
		announce(session, server, NULL);
	} else if (server) {
		remove_server(session, server);
	}
}

static bool is_traced(struct session *session, int pid)
{
	/* The kernel forgets a root as it exits, which /proc and its descriptor show later. */
	for (struct server *server = session->servers; server; server = server->next)
		if (server->follower.target.root == pid)
			return true;
	return tracer_has(session->tracer, pid);
}

static void search(struct session *session)
{
	int64_t start_ns = clock_now_ns();
	struct buffer roots = {};

	discover_all(&roots);

	int64_t pause_ns = (clock_now_ns() - start_ns) * SEARCH_PAUSE_FACTOR;

	session->search_due_ns =
		start_ns + MIN(MAX(pause_ns, LEAST_SEARCH_PAUSE_NS), MOST_SEARCH_PAUSE_NS);
	FOR_EACH_ITEM (const int, root, &roots)
		if (pipeline_wants_more(&session->pipeline) && !is_traced(session, *root))
			take_on(session, *root);
	buffer_free(&roots);
}

void session_announce(struct session *session, const char *program)
{
	if (!session->options->all) {
		announce(session, session->servers, program);
		return;
	}
	log_line("tracing every vLLM, TensorRT-LLM, SGLang and llama.cpp, as they start and stop.");
	search(session);
}

static void see_off(struct session *session, struct server *server)
{
	struct lane *lane = server->lane;
	char title[256];

	drain(session);
	remove_server(session, server);
	pipeline_end_lane(&session->pipeline, lane, clock_now_ns());
	log_line("%s has exited.",
		 describe_server(title, sizeof(title), timeline_run(lane->timeline)));
}

/* Waits for a tick, a filling ring, a server's exit, or wake_fd, which gives true. */
static bool await_work(struct session *session, int wake_fd)
{
	struct pollfd fds[2 + MAX_SERVERS] = {
		{ wake_fd, POLLIN },
		{ session->tracer ? tracer_fd(session->tracer) : -1, POLLIN },
	};
	size_t count = 2;
	int wait_ms = POLL_MS;

	for (struct server *server = session->servers; server; server = server->next) {
		fds[count++] = (struct pollfd){ server->exit_fd, POLLIN };
		wait_ms = server_is_tracing_gpu(server) ? AGENT_POLL_MS : wait_ms;
	}
	poll(fds, count, wait_ms);
	count = 2;
	for (struct server *server = session->servers; server; server = server->next)
		server->has_exited = fds[count++].revents ||
				     (server->exit_fd < 0 &&
				      kill(server->follower.target.root, 0) && errno == ESRCH);
	return fds[0].revents;
}

bool session_trace(struct session *session, int wake_fd)
{
	const struct options *options = session->options;

	while (pipeline_wants_more(&session->pipeline)) {
		struct server *each, *next;

		if (await_work(session, wake_fd))
			return true;
		if (!options->all && session->servers->has_exited)
			break;
		LL_FOREACH_SAFE (session->servers, each, next)
			if (each->has_exited)
				see_off(session, each);

		int64_t now_ns = drain(session);

		if (options->duration_ns &&
		    clock_now_ns() - session->start_ns >= options->duration_ns)
			break;
		for (struct server *server = session->servers; server; server = server->next)
			server_follow(server, now_ns);
		pipeline_advance(&session->pipeline, now_ns - WATERMARK_LAG_NS);
		if (options->all && now_ns >= session->search_due_ns)
			search(session);
	}
	return false;
}

int session_stop(struct session *session)
{
	for (struct server *server = session->servers; server; server = server->next) {
		if (!server->follower.agents)
			continue;
		agents_stop(server->follower.agents);
		await_agents(session, server->follower.agents, AGENT_STOP_WAIT_NS);
	}
	drain(session);

	int64_t end_ns = clock_now_ns();

	unload(session);

	int error = pipeline_close(&session->pipeline, end_ns);

	free(session);
	return error;
}
