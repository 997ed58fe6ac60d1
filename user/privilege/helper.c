/* Checks each of the parser's queries, carries it out and builds the reply. */
#include "privilege/helper.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "capture/codec.h"
#include "capture/retention.h"
#include "privilege/messages.h"
#include "privilege/socket.h"
#include "probe/discover/discovery.h"
#include "probe/procfs.h"

/* A pid from a search is valid only this long, because pids are reused. */
#define ROOT_LIFE_NS (5 * NS_PER_S)
/* The result of a query that the parser may not make. It ends the trace. */
#define REFUSED (UNKNOWN + 1)

struct traced_server {
	struct helper *helper;
	struct follower *follower; /* NULL while the slot is free */
	bool is_started, awaits_agents;
};

struct helper {
	struct helper_options options;
	struct tracer *tracer;
	int socket;
	struct buffer roots;   /* int: the root pids that the parser may still add */
	struct buffer orphans; /* int: surviving processes of servers that have exited */
	int64_t searched_ns;
	struct lru_map deletable; /* the pieces that the parser may have deleted */
	struct traced_server servers[MAX_SERVERS];
	uint32_t servers_seen;

	struct buffer parts, scratch; /* for building the reply */
	int reply_fd;
};

static void put(struct helper *helper, enum part_kind kind, size_t slot, const void *data,
		size_t bytes)
{
	buffer_append(&helper->parts, &(struct part){ kind, slot, bytes }, sizeof(struct part));
	buffer_append(&helper->parts, data, bytes);
}

static void put_line(void *helper, const char *line)
{
	put(helper, PART_LINE, 0, line, strlen(line) + 1);
}

static void put_event(void *context, const struct event *event)
{
	struct traced_server *server = context;
	struct helper *helper = server->helper;

	helper->scratch.size = 0;
	event_encode(&helper->scratch, event, &(int64_t){ 0 });
	put(helper, PART_EVENT, server - helper->servers, helper->scratch.data,
	    helper->scratch.size);
}

static void put_caller(void *context, const struct caller *caller)
{
	struct traced_server *server = context;

	put(server->helper, PART_CALLER, server - server->helper->servers, caller, sizeof(*caller));
}

static void put_status(struct helper *helper, const struct traced_server *server)
{
	const struct follower *follower = server->follower;
	const struct target *target = &follower->target;
	struct server_status status = {
		.root = target->root,
		.tag = target->tag,
		.engine = target->engine,
		.ports = target->request_ports,
		.scheduling = target->scheduling,
		.router = target->router,
		.other_server = follower_other_server(follower),
		.has_exited = follower->has_exited,
		.awaits_agents = server->awaits_agents,
	};

	if (follower->agents)
		status.agents = agents_count(follower->agents);
	put(helper, PART_STATUS, server - helper->servers, &status, sizeof(status));
}

struct helper *helper_new(const struct helper_options *options, struct tracer *tracer, int socket)
{
	struct helper *helper = xzalloc(sizeof(*helper));

	helper->options = *options;
	helper->tracer = tracer;
	helper->socket = socket;
	FOR_EACH_ITEM (const int, root, &options->roots)
		buffer_append(&helper->roots, root, sizeof(*root));
	FOR_EACH_ITEM (const struct closed_piece, piece, &options->earlier)
		lru_map_add(&helper->deletable, piece->path, 0);
	return helper;
}

/* Whether the user named no server, and gave --all. */
static bool may_search(const struct helper *helper)
{
	return !helper->options.roots.size;
}

static void list_pids(const struct traced_server *server, struct buffer *pids)
{
	FOR_EACH_ITEM (const struct target_process, process, &server->follower->target.processes)
		buffer_append(pids, &process->pid, sizeof(process->pid));
	if (server->helper->tracer)
		tracer_list_processes(server->helper->tracer, server->follower->target.tag, pids);
}

static void remove_server(struct traced_server *server)
{
	follower_free(server->follower);
	*server = (struct traced_server){};
}

static void unload(struct helper *helper)
{
	for (size_t slot = 0; slot < MAX_SERVERS; slot++)
		remove_server(&helper->servers[slot]);
	tracer_free(helper->tracer);
	helper->tracer = NULL;
	helper->roots.size = 0;
}

void helper_free(struct helper *helper)
{
	unload(helper);
	close(helper->socket);
	lru_map_free(&helper->deletable);
	buffer_free(&helper->roots);
	buffer_free(&helper->orphans);
	buffer_free(&helper->parts);
	buffer_free(&helper->scratch);
	free(helper);
}

static bool is_traced(const struct helper *helper, int pid)
{
	/* The BPF map drops an exiting root before /proc and the root's pidfd show the exit. */
	for (size_t slot = 0; slot < MAX_SERVERS; slot++)
		if (helper->servers[slot].follower &&
		    helper->servers[slot].follower->target.root == pid)
			return true;
	return helper->tracer && tracer_tag_of(helper->tracer, pid);
}

/* Allows each pid once, because pids are reused. */
static bool take_root(struct helper *helper, int64_t pid)
{
	FOR_EACH_ITEM (int, root, &helper->roots)
		if (*root && *root == pid) {
			*root = 0;
			return true;
		}
	return false;
}

/* Whether pid is another server under a traced server's root. Each is allowed once. */
static bool take_other_server(struct helper *helper, int64_t pid)
{
	for (size_t slot = 0; pid && slot < MAX_SERVERS; slot++) {
		struct follower *follower = helper->servers[slot].follower;

		if (follower && follower_other_server(follower) == pid) {
			follower_hand_over(follower, (int)pid);
			return true;
		}
	}
	return false;
}

static bool has_own_follower(const struct helper *helper, int pid)
{
	for (size_t slot = 0; slot < MAX_SERVERS; slot++)
		if (helper->servers[slot].follower &&
		    helper->servers[slot].follower->target.server == pid)
			return true;
	return false;
}

/* Returns 0, REFUSED or a negative errno. */
static int64_t check_root(struct helper *helper, int64_t root)
{
	if (take_other_server(helper, root))
		return has_own_follower(helper, (int)root) ? -EEXIST : 0;
	if (!take_root(helper, root))
		return REFUSED;
	if (may_search(helper) && clock_now_ns() - helper->searched_ns > ROOT_LIFE_NS)
		return -ESRCH;
	return is_traced(helper, (int)root) ? -EEXIST : 0;
}

static int64_t add(struct helper *helper, int64_t root)
{
	int64_t error = check_root(helper, root);
	uint32_t slot = 0;

	if (error)
		return error;
	while (slot < MAX_SERVERS && helper->servers[slot].follower)
		slot++;
	if (slot == MAX_SERVERS)
		return -ENOSPC;

	struct follower *follower =
		follower_new((int)root, ++helper->servers_seen * MAX_SERVERS + slot);

	helper->servers[slot] = (struct traced_server){ helper, follower };
	return follower ? (int64_t)slot : -ESRCH;
}

static int64_t search(struct helper *helper)
{
	if (!may_search(helper))
		return REFUSED;

	struct buffer traced = {}, targets = {};

	pids_drop_exited(&helper->orphans);
	FOR_EACH_ITEM (const int, pid, &helper->orphans)
		buffer_append(&traced, pid, sizeof(*pid));
	for (size_t slot = 0; slot < MAX_SERVERS; slot++) {
		const struct traced_server *server = &helper->servers[slot];

		if (!server->follower)
			continue;
		list_pids(server, &traced);
		buffer_append(&targets, &(const struct target *){ &server->follower->target },
			      sizeof(void *));
	}
	helper->roots.size = 0;
	discover_all_with_proxies(&traced, &targets, &helper->roots);
	buffer_free(&traced);
	buffer_free(&targets);
	helper->searched_ns = clock_now_ns();
	put(helper, PART_DATA, 0, helper->roots.data, helper->roots.size);
	return 0;
}

static int64_t answer_about_ring(struct helper *helper, const struct query *query)
{
	struct losses losses;

	if (!helper->tracer)
		return REFUSED;
	if (query->kind == QUERY_MUTE) {
		tracer_mute(helper->tracer, query->number);
	} else if (query->kind == QUERY_LOSSES) {
		tracer_count_losses(helper->tracer, &losses);
		put(helper, PART_DATA, 0, &losses, sizeof(losses));
	} else {
		helper->scratch.size = 0;
		tracer_list_dropped(helper->tracer, &helper->scratch);
		put(helper, PART_DATA, 0, helper->scratch.data, helper->scratch.size);
	}
	return 0;
}

static int64_t answer_about_file(struct helper *helper, const struct query *query)
{
	const char *capture_path = helper->options.capture_path;

	if (!capture_path || !memchr(query->path, '\0', sizeof(query->path)) ||
	    !file_numbering(query->path, capture_path))
		return REFUSED;
	if (query->kind == QUERY_CREATE) {
		helper->reply_fd = file_create(query->path, 0600, IF_EXISTS_FAIL);
		if (helper->reply_fd >= 0 && helper->options.deletes)
			lru_map_add(&helper->deletable, query->path, 0);
		return helper->reply_fd;
	}
	if (!lru_map_find(&helper->deletable, query->path, 0))
		return log_error(
			-EPERM,
			"%s is not one of this trace's recent captures, so it was not deleted; delete it yourself",
			query->path);
	lru_map_remove(&helper->deletable, query->path);
	return file_delete(query->path);
}

static void start(struct traced_server *server, int64_t start_ns)
{
	struct follower_sinks sinks = { { put_event, server }, { put_caller, server } };

	server->is_started = true;
	server->awaits_agents = follower_start(server->follower, &server->helper->options.following,
					       server->helper->tracer, sinks, start_ns);
}

static int64_t answer_about_server(struct traced_server *server, const struct query *query)
{
	struct follower *follower = server->follower;
	const struct requesters *requesters = &query->requesters;

	if (!follower)
		return REFUSED;
	if (query->kind == QUERY_REMOVE) {
		if (may_search(server->helper))
			list_pids(server, &server->helper->orphans);
		remove_server(server);
	} else if (server->is_started == (query->kind == QUERY_START)) {
		return REFUSED;
	} else if (query->kind == QUERY_START) {
		start(server, query->number);
	} else if (query->kind == QUERY_FOLLOW) {
		for (size_t i = 0; i < MAX_REQUESTERS && requesters->pids[i]; i++)
			follower_take_request(follower, requesters->pids[i], requesters->first_ns);
		follower_scan_if_due(follower, query->number);
	} else if (query->kind == QUERY_SCAN) {
		follower_scan_now(follower);
	} else if (query->kind == QUERY_DROP_PROBES && follower->uprobes) {
		uprobes_drop(follower->uprobes, &follower->target, (uint32_t)query->number);
	} else if (query->kind == QUERY_PROBE_TLS) {
		return follower->ciphers ? ciphers_probe(follower->ciphers, (int)query->number) :
					   UNKNOWN;
	} else if (query->kind == QUERY_FORGET_TLS && follower->ciphers) {
		ciphers_forget(follower->ciphers, (int)query->number);
	} else if (query->kind == QUERY_EXPECT_AGENTS && follower->agents) {
		agents_expect_some(follower->agents);
	} else if (query->kind == QUERY_STOP_AGENTS && follower->agents) {
		agents_stop(follower->agents);
	}
	return 0;
}

static int64_t answer(struct helper *helper, const struct query *query)
{
	switch (query->kind) {
	case QUERY_POLL:
		for (size_t slot = 0; slot < MAX_SERVERS; slot++)
			if (helper->servers[slot].is_started)
				follower_poll(helper->servers[slot].follower);
		return 0;
	case QUERY_LOSSES:
	case QUERY_DROPPED:
	case QUERY_MUTE:
		return answer_about_ring(helper, query);
	case QUERY_SEARCH:
		return search(helper);
	case QUERY_ADD:
		return add(helper, query->number);
	case QUERY_CREATE:
	case QUERY_DELETE:
		return answer_about_file(helper, query);
	case QUERY_UNLOAD:
		unload(helper);
		return 0;
	default:
		if (query->kind >= QUERY_KINDS || query->slot >= MAX_SERVERS)
			return REFUSED;
		return answer_about_server(&helper->servers[query->slot], query);
	}
}

int helper_answer(struct helper *helper)
{
	struct query query;

	if (!socket_receive(helper->socket, &query, sizeof(query), NULL))
		return -EPIPE;
	helper->parts.size = 0;
	helper->reply_fd = -1;
	/* Log lines go through the parser, which knows what is drawn on the terminal. */
	log_redirect(put_line, helper);

	struct reply reply = { answer(helper, &query) };

	log_redirect(NULL, NULL);
	if (reply.result == REFUSED)
		return log_error(-EPERM,
				 "the parser process made a forbidden request, so the trace "
				 "has ended; please report this, since it may have been attacked");
	for (size_t slot = 0; slot < MAX_SERVERS; slot++)
		if (helper->servers[slot].follower)
			put_status(helper, &helper->servers[slot]);
	reply.bytes = helper->parts.size;

	struct iovec pieces[] = { { &reply, sizeof(reply) }, { helper->parts.data, reply.bytes } };
	bool is_sent = socket_send(helper->socket, pieces, ARRAY_SIZE(pieces), helper->reply_fd);

	if (helper->reply_fd >= 0)
		close(helper->reply_fd);
	return is_sent ? 0 : -EPIPE;
}
