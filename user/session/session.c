/* The parser's main loop. */
#include "session/session.h"

#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/warm.h"
#include "output/capture_names.h"
#include "output/conditions.h"
#include "privilege/confine.h"
#include "privilege/ring.h"
#include "probe/discover/hardware.h"
#include "probe/procfs.h"
#include "session/pipeline_set.h"
#include "session/server.h"

#define POLL_MS 20
/* A GPU agent's ring cannot wake the parser as it fills, so it is polled more often. */
#define AGENT_POLL_MS 5
/* How long an event may take from its probe to the merger. */
#define WATERMARK_LAG_NS (50 * NS_PER_MS)
#define AGENT_START_WAIT_NS (8 * NS_PER_S)
#define AGENT_STOP_WAIT_NS (2 * NS_PER_S)
/*
 * A search for servers reads every process's command line. On a host with many processes, searches
 * are spaced out to use 1% of a core.
 */
#define SEARCH_PAUSE_FACTOR 100
#define MIN_SEARCH_PAUSE_NS NS_PER_S
#define MAX_SEARCH_PAUSE_NS (15 * NS_PER_S)
/* A reader of the results that takes nothing makes ttft overstay --duration by this much. */
#define PATIENCE_AFTER_DURATION_NS (2 * NS_PER_S)
#define MAPPED_TABLE_BYTES (256 * KIB)
#define MAX_LISTED_BYTES KIB

struct session {
	const struct options *options;
	const struct buffer *roots;
	struct remote remote;
	struct ring *ring; /* NULL with --probes none */
	const char *probes;
	struct pipeline_set pipelines;
	struct server *servers; /* the user's choices come first */
	struct server *by_slot[MAX_SERVERS];
	bool logged_server_limit;
	struct buffer
		capture_words; /* with several pids, their captures as arguments for a shell */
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
	} else if (owner && owner->reported.status.tag == record->server) {
		server_take(owner, record, data);
	}
}

/* Fails as server_add() does. */
static int add_server(struct session *session, int root, struct server **server)
{
	int error = server_add(session->options, &session->remote, root, server);

	if (error)
		return error;
	LL_APPEND(session->servers, *server);
	session->by_slot[(*server)->slot] = *server;
	return 0;
}

static void remove_server(struct session *session, struct server *server)
{
	session->by_slot[server->slot] = NULL;
	LL_DELETE(session->servers, server);
	server_free(server);
}

static void unload(struct session *session)
{
	while (session->servers)
		remove_server(session, session->servers);
	remote_command(&session->remote, QUERY_UNLOAD, 0, 0);
	ring_free(session->ring);
}

static int open_all(struct session *session, const struct session_start *start)
{
	const struct options *options = session->options;
	struct ring_options reading = { &session->remote, options->buffer_bytes, take_record,
					session };
	const int *roots = (const int *)start->roots->data;
	struct server *server;
	int error = start->tracer ? ring_open(start->tracer, &reading, &session->ring) : 0;

	session->probes = start->tracer ? tracer_probes(start->tracer) : "none";
	tracer_free(start->tracer);
	/* The privileged helper deletes only files that it created, so it must create them all. */
	remote_delegate_files(&session->remote);
	if (!error && !options->all && add_server(session, roots[0], &server))
		error = log_error(-ESRCH, "process %d has just exited; start it again", roots[0]);
	error = error ?: pipeline_set_open(&session->pipelines, options);
	if (error)
		return error;
	FOR_EACH_ITEM (const struct closed_piece, piece, &start->earlier_pieces)
		retention_add(&session->pipelines.retention, *piece);
	return 0;
}

/* The parser reads no untrusted input before this. */
static int drop_privilege(struct session *session, struct confinement needs)
{
	/* Both read /proc on their first call, which must come before the confinement. */
	hardware_of_host();
	clock_now_ns();

	warm_start();

	int error = confine(needs);

	if (error)
		return error;
	error = exports_start(&session->pipelines.exports);
	if (!error)
		outlet_stop_waiting(&session->pipelines.results.outlet);
	return error;
}

/* Returns a time before which every record has been taken. */
static int64_t drain(struct session *session)
{
	int64_t now_ns = clock_now_ns();
	struct losses losses = {};

	remote_command(&session->remote, QUERY_POLL, 0, 0);
	if (session->ring && !ring_drain(session->ring, &losses))
		now_ns = session->last_record_ns;
	session->pipelines.events_lost += losses.total;
	for (struct server *server = session->servers; server; server = server->next)
		server_drained(server, now_ns, losses.by_slot[server->slot]);
	return now_ns;
}

/* Keeps draining until the GPU agents have started or, if their window is over, stopped. */
static void wait_for_agents(struct session *session, const struct server *server, int64_t wait_ns)
{
	const struct agent_counts *agents = &server->reported.status.agents;

	for (int64_t due_ns = clock_now_ns() + wait_ns; drain(session) < due_ns;) {
		if (!(agents->window_is_over ? agents->tracing : agents->starting))
			return;
		poll(NULL, 0, AGENT_POLL_MS);
	}
}

static bool has_several_roots(const struct session *session)
{
	return ITEM_COUNT(int, session->roots) > 1;
}

static void start_server(struct session *session, struct server *server, struct pipeline *pipeline)
{
	server_start(server, pipeline, session->probes);
	server->is_chosen = pids_have(session->roots, server->reported.status.root);
	if (has_several_roots(session) && pipeline->capture_path)
		capture_names_append(&session->capture_words, pipeline->capture_path);
	if (server->reported.status.awaits_agents) {
		wait_for_agents(session, server, AGENT_START_WAIT_NS);
		remote_command(&session->remote, QUERY_EXPECT_AGENTS, server->slot, 0);
	}
}

static void trace_new_server(struct session *session, int root)
{
	struct server *server;
	int error = add_server(session, root, &server);

	if (error == -ENOSPC && !session->logged_server_limit) {
		log_line("%d servers are traced, so pid %d and any others must wait; trace them "
			 "with another ttft",
			 MAX_SERVERS, root);
		session->logged_server_limit = true;
	}
	if (error == -ESRCH && pids_have(session->roots, root))
		log_line("process %d has just exited, so it is not traced", root);
	if (error)
		return;

	struct pipeline *pipeline = pipeline_set_add(&session->pipelines, root);

	if (pipeline)
		start_server(session, server, pipeline);
	else
		remove_server(session, server);
}

static void log_capture_path(const struct server *server, int pid)
{
	if (server->pipeline->capture_path)
		log_line("a capture holds one server, so pid %d goes to %s", pid,
			 server->pipeline->capture_path);
	else
		log_line(
			"a capture holds one server, so pid %d is in none; give -w a file name, and "
			"each server gets its own capture",
			pid);
}

/*
 * Adds each server that was found among another's descendants, and then announces all new servers.
 * In that order, the first "tracing" line means that every probe is attached.
 */
static void finish_adding(struct session *session, const char *program)
{
	const struct options *options = session->options;
	struct server *server;

	LL_FOREACH(session->servers, server)
	while (server->reported.status.other_server && pipeline_set_wants_more(&session->pipelines))
		trace_new_server(session, server->reported.status.other_server);
	LL_FOREACH(session->servers, server)
	{
		bool is_first = server == session->servers;

		if (server->is_announced)
			continue;
		server_announce(server, is_first ? program : NULL);
		if (!is_first && !options->all && options->capture_path)
			log_capture_path(server, server->reported.status.root);
	}
}

static void search(struct session *session)
{
	int64_t start_ns = clock_now_ns();
	struct buffer roots = {};

	remote_ask(&session->remote, &(struct query){ QUERY_SEARCH }, &roots);

	int64_t pause_ns = (clock_now_ns() - start_ns) * SEARCH_PAUSE_FACTOR;

	session->search_due_ns =
		start_ns + MIN(MAX(pause_ns, MIN_SEARCH_PAUSE_NS), MAX_SEARCH_PAUSE_NS);
	FOR_EACH_ITEM (const int, root, &roots)
		if (pipeline_set_wants_more(&session->pipelines))
			trace_new_server(session, *root);
	buffer_free(&roots);
}

/* Starts tracing. Returns false if a launched command can no longer start. */
static bool begin(struct session *session, const struct launch *launch)
{
	session->start_ns = clock_now_ns();
	if (session->options->all) {
		char titles[ENGINE_TITLES_BYTES];

		log_line("tracing every %s, and their routers, as they start and stop.",
			 engine_titles(titles, "and"));
		search(session);
	} else {
		start_server(session, session->servers, session->pipelines.active);
		FOR_EACH_ITEM (const int, root, session->roots)
			if (*root != session->servers->reported.status.root &&
			    pipeline_set_wants_more(&session->pipelines))
				trace_new_server(session, *root);
	}
	finish_adding(session, launch ? launch->program : NULL);
	return !launch || write(launch->gate, "", 1) == 1;
}

static void remove_exited_server(struct session *session, struct server *server)
{
	struct pipeline *pipeline = server->pipeline;
	char title[256];

	drain(session);
	remove_server(session, server);
	pipeline_set_end(&session->pipelines, pipeline, clock_now_ns());
	log_line("%s has exited.",
		 describe_server(title, sizeof(title), timeline_run(pipeline->timeline)));
}

/* Waits for the next tick or for the ring to fill. Returns false if stop_fd is readable. */
static bool wait_for_work(struct session *session, int stop_fd)
{
	struct pollfd fds[] = { { stop_fd, POLLIN },
				{ session->ring ? ring_fd(session->ring) : -1, POLLIN } };
	int wait_ms = POLL_MS;

	for (struct server *server = session->servers; server; server = server->next)
		wait_ms = server->reported.status.agents.tracing ? AGENT_POLL_MS : wait_ms;
	poll(fds, ARRAY_SIZE(fds), wait_ms);
	return !fds[0].revents;
}

static bool is_any_choice_running(const struct session *session)
{
	for (const struct server *server = session->servers; server; server = server->next)
		if (server->is_chosen && !server->reported.status.has_exited)
			return true;
	return false;
}

static void trace(struct session *session, int stop_fd)
{
	const struct options *options = session->options;

	while (pipeline_set_wants_more(&session->pipelines) && wait_for_work(session, stop_fd)) {
		int64_t now_ns = drain(session);
		struct server *each, *next;

		if (!options->all && !is_any_choice_running(session))
			break;
		LL_FOREACH_SAFE (session->servers, each, next)
			if (each->reported.status.has_exited)
				remove_exited_server(session, each);
		if (options->duration_ns &&
		    clock_now_ns() - session->start_ns >= options->duration_ns) {
			session->pipelines.results.patience_ns = PATIENCE_AFTER_DURATION_NS;
			break;
		}
		for (struct server *server = session->servers; server; server = server->next) {
			server_follow(server, now_ns);
			if (pipeline_set_will_look(&session->pipelines, now_ns - WATERMARK_LAG_NS))
				server_count_unread(server, now_ns - WATERMARK_LAG_NS);
		}
		pipeline_set_advance(&session->pipelines, now_ns - WATERMARK_LAG_NS);
		if (options->all && now_ns >= session->search_due_ns)
			search(session);
		finish_adding(session, NULL);
	}
}

static void drain_last_records(struct session *session)
{
	struct server *server;

	if (session->options->gpu.is_on) {
		LL_FOREACH(session->servers, server)
		remote_command(&session->remote, QUERY_STOP_AGENTS, server->slot, 0);
		LL_FOREACH(session->servers, server)
		wait_for_agents(session, server, AGENT_STOP_WAIT_NS);
	}
	drain(session);
}

/* Gives a pattern if the names are too long for one line, or are those of rotated pieces. */
static void log_captures(struct session *session)
{
	const struct options *options = session->options;
	bool rotates = rotation_is_on(&options->rotation);
	struct capture_names names = { .written = options->capture_path,
				       .has_plain_name = !rotates,
				       .has_dated_names = true };
	char *pattern = rotates || session->capture_words.size > MAX_LISTED_BYTES ?
				capture_names_for_shell(&names) :
				NULL;

	buffer_append_byte(&session->capture_words, '\0');
	log_line("each server has its own capture. Read them together with: ttft report %s",
		 pattern ?: session->capture_words.data);
	free(pattern);
}

int session_run(const struct session_start *start)
{
	struct session session = { start->options, start->roots, { start->socket } };
	struct confinement needs = { start->options->prometheus, start->options->sends_spans };

	/*
	 * Always mmap() large tables. Otherwise glibc raises its threshold when one server's tables
	 * are freed, and the next server's would be fully resident.
	 */
	if (start->options->all)
		mallopt(M_MMAP_THRESHOLD, MAPPED_TABLE_BYTES);
	confine_list_inherited(&needs.inherited);

	int error = open_all(&session, start);

	if (!error && drop_privilege(&session, needs))
		_exit(EXIT_FAILED);
	buffer_free(&needs.inherited);
	if (error) {
		unload(&session);
		return error == -EDESTADDRREQ ? EXIT_USAGE : EXIT_FAILED;
	}
	results_begin(&session.pipelines.results);
	if (begin(&session, start->launch))
		trace(&session, start->stop_fd);
	drain_last_records(&session);

	int64_t end_ns = clock_now_ns();

	unload(&session);

	int code = pipeline_set_close(&session.pipelines, end_ns);

	if (code >= 0 && session.capture_words.size)
		log_captures(&session);
	buffer_free(&session.capture_words);
	return code < 0 ? EXIT_FAILED : code;
}
