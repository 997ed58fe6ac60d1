#include "privilege/helper.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "capture/codec.h"
#include "privilege/messages.h"
#include "privilege/socket.h"
#include "probe/discover/discovery.h"
#include "probe/procfs.h"

/* After this, a pid that a search found may be a stranger's. */
#define ROOT_LIFE_NS (5 * NS_PER_S)
#define REFUSED (UNKNOWN + 1)

struct ward {
	struct warden *warden;
	struct follower *follower; /* NULL while its slot is free */
	bool is_started, awaits_agents;
};

struct warden {
	struct warden_options options;
	struct tracer *tracer;
	int socket;
	struct buffer roots;   /* int: those that it may yet add */
	struct buffer orphans; /* int: what is left of the servers that have exited */
	int64_t searched_ns;
	struct ledger deletable; /* the captures that it has made, with --keep */
	struct ward wards[MAX_SERVERS];
	uint32_t servers_seen;

	struct buffer parts, scratch; /* of the reply */
	int reply_fd;
};

static void put(struct warden *warden, enum part_kind kind, size_t slot, const void *data,
		size_t bytes)
{
	buffer_append(&warden->parts, &(struct part){ kind, slot, bytes }, sizeof(struct part));
	buffer_append(&warden->parts, data, bytes);
}

static void put_line(void *warden, const char *line)
{
	put(warden, PART_LINE, 0, line, strlen(line) + 1);
}

static void put_event(void *context, const struct event *event)
{
	struct ward *ward = context;
	struct warden *warden = ward->warden;

	warden->scratch.size = 0;
	event_encode(&warden->scratch, event, &(int64_t){ 0 });
	put(warden, PART_EVENT, ward - warden->wards, warden->scratch.data, warden->scratch.size);
}

static void put_caller(void *context, const struct caller *caller)
{
	struct ward *ward = context;

	put(ward->warden, PART_CALLER, ward - ward->warden->wards, caller, sizeof(*caller));
}

static void put_status(struct warden *warden, const struct ward *ward)
{
	const struct follower *follower = ward->follower;
	const struct target *target = &follower->target;
	struct server_status status = {
		.root = target->root,
		.tag = target->tag,
		.engine = target->engine,
		.ports = target->request_ports,
		.scheduling = target->scheduling,
		.other_server = follower_other_server(follower),
		.has_exited = follower->has_exited,
		.awaits_agents = ward->awaits_agents,
	};

	if (follower->agents)
		status.agents = agents_count(follower->agents);
	put(warden, PART_STATUS, ward - warden->wards, &status, sizeof(status));
}

struct warden *warden_new(const struct warden_options *options, struct tracer *tracer, int socket)
{
	struct warden *warden = xzalloc(sizeof(*warden));

	warden->options = *options;
	warden->tracer = tracer;
	warden->socket = socket;
	if (options->root)
		buffer_append(&warden->roots, &options->root, sizeof(options->root));
	return warden;
}

static void list_processes(const struct ward *ward, struct buffer *pids)
{
	if (!ward->follower)
		return;
	FOR_EACH_ITEM (const struct member, member, &ward->follower->target.members)
		buffer_append(pids, &member->pid, sizeof(member->pid));
	if (ward->warden->tracer)
		tracer_list_processes(ward->warden->tracer, ward->follower->target.tag, pids);
}

static void vacate(struct ward *ward)
{
	follower_free(ward->follower);
	*ward = (struct ward){};
}

static void unload(struct warden *warden)
{
	for (size_t slot = 0; slot < MAX_SERVERS; slot++)
		vacate(&warden->wards[slot]);
	tracer_free(warden->tracer);
	warden->tracer = NULL;
	warden->roots.size = 0;
}

void warden_free(struct warden *warden)
{
	unload(warden);
	close(warden->socket);
	ledger_free(&warden->deletable);
	buffer_free(&warden->roots);
	buffer_free(&warden->orphans);
	buffer_free(&warden->parts);
	buffer_free(&warden->scratch);
	free(warden);
}

static bool is_traced(const struct warden *warden, int pid)
{
	/* The kernel forgets a root as it exits, which /proc and its descriptor show later. */
	for (size_t slot = 0; slot < MAX_SERVERS; slot++)
		if (warden->wards[slot].follower &&
		    warden->wards[slot].follower->target.root == pid)
			return true;
	return warden->tracer && tracer_tag_of(warden->tracer, pid);
}

/* Each counts once, as its pid may be a stranger's later. */
static bool take_root(struct warden *warden, int64_t pid)
{
	FOR_EACH_ITEM (int, root, &warden->roots)
		if (*root && *root == pid) {
			*root = 0;
			return true;
		}
	return false;
}

/* Whether it is a server that was found under a traced one's root. It is offered only once. */
static bool take_other_server(struct warden *warden, int64_t pid)
{
	for (size_t slot = 0; pid && slot < MAX_SERVERS; slot++) {
		struct follower *follower = warden->wards[slot].follower;

		if (follower && follower_other_server(follower) == pid) {
			follower_hand_over(follower, (int)pid);
			return true;
		}
	}
	return false;
}

static bool has_own_follower(const struct warden *warden, int server)
{
	for (size_t slot = 0; slot < MAX_SERVERS; slot++)
		if (warden->wards[slot].follower &&
		    warden->wards[slot].follower->target.server == server)
			return true;
	return false;
}

/* Gives 0, REFUSED or a negative errno. */
static int64_t check_root(struct warden *warden, int64_t root)
{
	if (take_other_server(warden, root))
		return has_own_follower(warden, (int)root) ? -EEXIST : 0;
	if (!take_root(warden, root))
		return REFUSED;
	if (!warden->options.root && clock_now_ns() - warden->searched_ns > ROOT_LIFE_NS)
		return -ESRCH;
	return is_traced(warden, (int)root) ? -EEXIST : 0;
}

static int64_t add(struct warden *warden, int64_t root)
{
	int64_t error = check_root(warden, root);
	uint32_t slot = 0;

	if (error)
		return error;
	while (slot < MAX_SERVERS && warden->wards[slot].follower)
		slot++;
	if (slot == MAX_SERVERS)
		return -ENOSPC;

	struct follower *follower =
		follower_new((int)root, ++warden->servers_seen * MAX_SERVERS + slot);

	warden->wards[slot] = (struct ward){ warden, follower };
	return follower ? (int64_t)slot : -ESRCH;
}

static int64_t search(struct warden *warden)
{
	if (warden->options.root)
		return REFUSED;

	struct buffer traced = {};

	pids_drop_exited(&warden->orphans);
	FOR_EACH_ITEM (const int, pid, &warden->orphans)
		buffer_append(&traced, pid, sizeof(*pid));
	for (size_t slot = 0; slot < MAX_SERVERS; slot++)
		list_processes(&warden->wards[slot], &traced);
	warden->roots.size = 0;
	discover_all(&traced, &warden->roots);
	buffer_free(&traced);
	warden->searched_ns = clock_now_ns();
	put(warden, PART_DATA, 0, warden->roots.data, warden->roots.size);
	return 0;
}

static int64_t answer_of_ring(struct warden *warden, const struct query *query)
{
	struct losses losses;

	if (!warden->tracer)
		return REFUSED;
	if (query->kind == QUERY_MUTE) {
		tracer_mute(warden->tracer, query->number);
	} else if (query->kind == QUERY_LOSSES) {
		tracer_count_losses(warden->tracer, &losses);
		put(warden, PART_DATA, 0, &losses, sizeof(losses));
	} else {
		warden->scratch.size = 0;
		tracer_list_dropped(warden->tracer, &warden->scratch);
		put(warden, PART_DATA, 0, warden->scratch.data, warden->scratch.size);
	}
	return 0;
}

static int64_t answer_of_file(struct warden *warden, const struct query *query)
{
	const char *model = warden->options.capture_path;

	if (!model || !memchr(query->path, '\0', sizeof(query->path)) ||
	    !file_is_numbered(query->path, model))
		return REFUSED;
	if (query->kind == QUERY_CREATE) {
		warden->reply_fd = file_create(query->path, 0600, CLASH_FAIL);
		if (warden->reply_fd >= 0 && warden->options.deletes)
			ledger_add(&warden->deletable, query->path, 0);
		return warden->reply_fd;
	}
	if (!ledger_find(&warden->deletable, query->path, 0))
		return log_error(
			-EPERM,
			"%s is not among the last pieces that were made, so it stays; delete it yourself",
			query->path);
	ledger_remove(&warden->deletable, query->path);
	return file_delete(query->path);
}

static void start(struct ward *ward, int64_t start_ns)
{
	struct follower_sinks sinks = { { put_event, ward }, { put_caller, ward } };

	ward->is_started = true;
	ward->awaits_agents = follower_start(ward->follower, &ward->warden->options.following,
					     ward->warden->tracer, sinks, start_ns);
}

static int64_t answer_of_server(struct ward *ward, const struct query *query)
{
	struct follower *follower = ward->follower;
	const struct requesters *requesters = &query->requesters;

	if (!follower)
		return REFUSED;
	if (query->kind == QUERY_REMOVE) {
		if (!ward->warden->options.root)
			list_processes(ward, &ward->warden->orphans);
		vacate(ward);
	} else if (ward->is_started == (query->kind == QUERY_START)) {
		return REFUSED;
	} else if (query->kind == QUERY_START) {
		start(ward, query->number);
	} else if (query->kind == QUERY_FOLLOW) {
		for (size_t i = 0; i < MAX_REQUESTERS && requesters->pids[i]; i++)
			follower_take_request(follower, requesters->pids[i], requesters->first_ns);
		follower_scan_if_due(follower, query->number);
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

static int64_t answer(struct warden *warden, const struct query *query)
{
	switch (query->kind) {
	case QUERY_POLL:
		for (size_t slot = 0; slot < MAX_SERVERS; slot++)
			if (warden->wards[slot].is_started)
				follower_poll(warden->wards[slot].follower);
		return 0;
	case QUERY_LOSSES:
	case QUERY_DROPPED:
	case QUERY_MUTE:
		return answer_of_ring(warden, query);
	case QUERY_SEARCH:
		return search(warden);
	case QUERY_ADD:
		return add(warden, query->number);
	case QUERY_CREATE:
	case QUERY_DELETE:
		return answer_of_file(warden, query);
	case QUERY_UNLOAD:
		unload(warden);
		return 0;
	default:
		if (query->kind >= QUERY_KINDS || query->slot >= MAX_SERVERS)
			return REFUSED;
		return answer_of_server(&warden->wards[query->slot], query);
	}
}

int warden_answer(struct warden *warden)
{
	struct query query;

	if (!socket_receive(warden->socket, &query, sizeof(query), NULL))
		return -EPIPE;
	warden->parts.size = 0;
	warden->reply_fd = -1;
	/* Only the parser knows what is drawn on the terminal. */
	log_divert(put_line, warden);

	struct reply reply = { answer(warden, &query) };

	log_divert(NULL, NULL);
	if (reply.result == REFUSED)
		return log_error(-EPERM, "the parser asked for what it may not have, so the trace "
					 "ends; report this, as it may have been attacked");
	for (size_t slot = 0; slot < MAX_SERVERS; slot++)
		if (warden->wards[slot].follower)
			put_status(warden, &warden->wards[slot]);
	reply.bytes = warden->parts.size;

	struct iovec pieces[] = { { &reply, sizeof(reply) }, { warden->parts.data, reply.bytes } };
	bool is_sent = socket_send(warden->socket, pieces, ARRAY_SIZE(pieces), warden->reply_fd);

	if (warden->reply_fd >= 0)
		close(warden->reply_fd);
	return is_sent ? 0 : -EPIPE;
}
