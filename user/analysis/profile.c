/* Builds stacks from the profiler's events, and counts each sample's time. */
#include "analysis/profile.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/profile/hot.h"
#include "analysis/waterfall.h"

#define MAX_SERVERS 256
#define MAX_ACTORS 16384
/* Only an idle thread's sleep is longer, or a damaged sample. */
#define MAX_LENGTH_NS (24 * 3600 * NS_PER_S)
/* The events of servers that are traced together are not further out of order than this. */
#define MAX_SKEW_NS (10 * NS_PER_S)

/* The names and frames of one server's profiler, by id. NULL where there was no room. */
struct server {
	UT_hash_handle hh;
	int64_t pid;
	struct buffer names, frames;
};

struct known_actor {
	UT_hash_handle hh;
	struct actor actor;
};

struct profile {
	struct profile_results results;
	struct server *servers; /* both tables have the least recently used first */
	struct known_actor *actors;
	struct backlog backlog;
	char *host;
	int64_t now_ns, requests, records;
};

static void drop_server(struct profile *profile, struct server *server)
{
	backlog_settle(&profile->backlog, server->pid);
	HASH_DEL(profile->servers, server);
	buffer_free(&server->names);
	buffer_free(&server->frames);
	free(server);
}

static struct server *use_server(struct profile *profile, int64_t pid)
{
	struct server *server;

	HASH_FIND(hh, profile->servers, &pid, sizeof(pid), server);
	if (server && server->hh.next) {
		HASH_DEL(profile->servers, server);
		HASH_ADD(hh, profile->servers, pid, sizeof(pid), server);
	}
	return server;
}

static void start_server(struct profile *profile, const struct event *event)
{
	struct server *server = use_server(profile, event->pid);

	if (server || HASH_COUNT(profile->servers) == MAX_SERVERS)
		drop_server(profile, server ?: profile->servers);
	server = xzalloc(sizeof(*server));
	server->pid = event->pid;
	profile->results.has_blocked |= event->profile_start.samples_blocked == 1;
	HASH_ADD(hh, profile->servers, pid, sizeof(server->pid), server);
}

static struct known_actor *use_actor(struct profile *profile, int64_t pid)
{
	struct known_actor *entry;

	HASH_FIND(hh, profile->actors, &pid, sizeof(pid), entry);
	if (entry && entry->hh.next) {
		HASH_DEL(profile->actors, entry);
		HASH_ADD(hh, profile->actors, actor.pid, sizeof(pid), entry);
	}
	return entry;
}

static void take_process(struct profile *profile, const struct event *event)
{
	struct known_actor *entry = use_actor(profile, event->process.pid);

	if (!entry && HASH_COUNT(profile->actors) == MAX_ACTORS)
		entry = profile->actors;
	if (entry)
		HASH_DEL(profile->actors, entry);
	else
		entry = xzalloc(sizeof(*entry));
	entry->actor = (struct actor){ event->pid, event->process.pid, event->process.duty,
				       event->process.rank };
	HASH_ADD(hh, profile->actors, actor.pid, sizeof(entry->actor.pid), entry);
}

static void *look_up(const struct buffer *ids, int64_t id)
{
	return (uint64_t)id < ITEM_COUNT(void *, ids) ? ((void **)ids->data)[id] : NULL;
}

static void define(struct buffer *ids, int64_t id, const void *value)
{
	if ((uint64_t)id < ITEM_COUNT(void *, ids))
		((const void **)ids->data)[id] = value;
	else if ((uint64_t)id == ITEM_COUNT(void *, ids) && id < MAX_FRAMES)
		buffer_append(ids, &value, sizeof(value));
}

static struct frame *frame_of(struct profile *profile, const struct server *server,
			      const struct event *event)
{
	struct frame *caller = look_up(&server->frames, event->frame.caller);
	const struct name *name = look_up(&server->names, event->frame.name);

	if (!name || (caller ? caller->depth + 1 == MAX_STACK_DEPTH : known(event->frame.caller)))
		return NULL;
	return stacks_frame(&profile->results.stacks, caller, name);
}

/* The frame that has the sample's tally. NULL if there is no room, or the event is damaged. */
static struct frame *tallied_frame(struct stacks *stacks, struct frame *frame,
				   const struct event *event)
{
	bool is_wait = event->kind == EVENT_PROFILE_WAIT;
	char title[32];

	if (!frame || (is_wait ? frame->depth != 1 || event->sample.thread <= 0 :
				 frame->depth < FIRST_CALL_DEPTH))
		return NULL;
	if (is_wait) {
		snprintf(title, sizeof(title), "tid %" PRId64, event->sample.thread);

		const struct name *name = stacks_name(stacks, (struct location){ title });

		if (!name || !(frame = stacks_frame(stacks, frame, name)))
			return NULL;
	}
	if (!frame->tally) {
		frame->tally = xzalloc(sizeof(struct tally));
		((struct tally *)frame->tally)->thread = is_wait ? event->sample.thread : 0;
	}
	return frame;
}

static void take_sample(struct profile *profile, const struct server *server,
			const struct event *event)
{
	const struct known_actor *entry = use_actor(profile, event->sample.pid);
	struct held_sample sample = {
		.end_ns = event->time_ns - MAX(event->sample.age_ns, 0),
		.length_ns = MIN(event->sample.length_ns, MAX_LENGTH_NS),
		.frame = tallied_frame(&profile->results.stacks,
				       look_up(&server->frames, event->sample.frame), event),
		.thread = (int32_t)event->sample.thread,
		.activity = event->kind == EVENT_PROFILE_SAMPLE ? RUNNING :
			    event->kind == EVENT_PROFILE_WAIT	? RUNNABLE :
								  BLOCKED,
	};

	if (!entry || !sample.frame || sample.length_ns <= 0) {
		profile->results.lost++;
		return;
	}
	sample.actor = entry->actor;
	profile->results.samples += event->kind == EVENT_PROFILE_SAMPLE;
	backlog_add_sample(&profile->backlog, &sample);
}

static void forget_servers(struct profile *profile)
{
	backlog_settle(&profile->backlog, UNKNOWN);
	while (profile->servers)
		drop_server(profile, profile->servers);
	FOR_EACH_REMOVED (entry, profile->actors)
		free(entry);
}

/*
 * A new run shares the state of the current runs, unless it is from another host or an earlier
 * time. Its pids and its clock then mean something else.
 */
static void take_run(struct profile *profile, const struct event *event)
{
	const char *host = event->run.host ?: "";

	if (event->time_ns < profile->now_ns - MAX_SKEW_NS ||
	    (profile->host && strcmp(profile->host, host) != 0)) {
		forget_servers(profile);
		profile->now_ns = event->time_ns;
	}
	replace_string(&profile->host, host);
}

static void take_profiler_event(struct profile *profile, const struct event *event)
{
	struct server *server = use_server(profile, event->pid);

	if (!server)
		return;
	if (event->kind == EVENT_PROFILE_PROCESS)
		take_process(profile, event);
	else if (event->kind == EVENT_PROFILE_NAME)
		define(&server->names, event->name.id,
		       stacks_name(&profile->results.stacks,
				   (struct location){ event->name.text, event->name.file,
						      event->name.line }));
	else if (event->kind == EVENT_PROFILE_FRAME)
		define(&server->frames, event->frame.id, frame_of(profile, server, event));
	else if (event->kind == EVENT_PROFILE_LOST)
		profile->results.lost += MIN(MAX(event->lost.count, 0), INT32_MAX);
	else
		take_sample(profile, server, event);
}

static void take_event(struct profile *profile, const struct event *event)
{
	if (event->kind == EVENT_RUN)
		take_run(profile, event);
	profile->now_ns = MAX(profile->now_ns, event->time_ns);
	profile->requests += event->kind == EVENT_REQUEST;
	if (event->kind == EVENT_PROFILE_START)
		start_server(profile, event);
	else if (event->kind > EVENT_PROFILE_START && event->kind <= EVENT_PROFILE_BLOCKED)
		take_profiler_event(profile, event);
}

void profile_take_event(struct profile **profile, const struct event *event)
{
	if (!*profile && event->kind == EVENT_PROFILE_START)
		*profile = xzalloc(sizeof(**profile));
	if (*profile)
		take_event(*profile, event);
}

/* The profiled server that the request ran on, or UNKNOWN. */
static int64_t server_of(struct profile *profile, const struct record *record)
{
	const struct known_actor *entry =
		profile ? use_actor(profile, record->number[F_PID]) : NULL;

	return entry && record->side == SIDE_SERVER && known(record_wait_us(record)) ?
		       entry->actor.server :
		       UNKNOWN;
}

void profile_take_record(struct profile *profile, const struct record *record, bool is_counted)
{
	int64_t server = server_of(profile, record);

	if (profile)
		profile->records += is_counted;
	if (known(server) && !backlog_add_record(&profile->backlog, server, record, is_counted))
		profile->results.late_requests += is_counted;
}

void profile_want_stack(struct profile *profile, const struct record *record)
{
	int64_t server = server_of(profile, record);

	if (known(server))
		stall_list_add(&profile->backlog.stalls, server, record);
}

void profile_finish(struct profile *profile)
{
	if (!profile)
		return;
	forget_servers(profile);
	profile->results.places = profile->records < profile->requests ? PLACE_OTHER : PLACES;
}

void profile_free(struct profile *profile)
{
	if (!profile)
		return;
	forget_servers(profile);
	stall_list_free(&profile->backlog.stalls);
	stacks_free(&profile->results.stacks);
	free(profile->host);
	free(profile);
}

const struct buffer *profile_stalls(const struct profile *profile)
{
	return &profile->backlog.stalls.all;
}

const struct profile_results *profile_results(const struct profile *profile)
{
	return &profile->results;
}
