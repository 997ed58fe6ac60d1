/*
 * Turns events, in time order, into one record for each request. The timeline reads no clock and no
 * file, so replaying a capture gives the records that the live run gave.
 *
 * How a request becomes a record:
 *
 * 1. EVENT_REQUEST opens a struct request. Later events of that exchange add when it was read, and
 *    what the reply held: request.h.
 * 2. Meanwhile the engine's events build up jobs and steps: jobs.h, job_groups.h and steps.h. Once
 *    a job has its first token, starts.h works out when its first step began.
 * 3. The request is joined to its jobs, at its first token if possible: join/join.h. A proxy's
 *    request is tied to its upstream calls instead: forwarding.h.
 * 4. When the reply ends or the client leaves, the request is closing. Its record is due at the
 *    next EVENT_WATERMARK, which promises that no older event is still to come. due_ns() in
 *    timeline.c has the cases that wait longer. With GPU tracing it also waits for its steps' GPU
 *    time.
 * 5. make_record() in timeline.c then tries the join a last time, checks what was read of the
 *    engine against the reply (check.h), fills in the record (split/split.h), has its cause found
 *    (stages.h), and says why it is not split if it is not (unsplit.h).
 * 6. The handler gets the record, and the request and its jobs are freed. What they did to other
 *    requests is remembered in history/.
 */
#pragma once

#include "capture/event.h"
#include "timeline/pending.h"
#include "timeline/record.h"
#include "timeline/run.h"
#include "timeline/stages.h"

#define MAX_OPEN_REQUESTS 65536

/* The record and its strings last only for the call. Returning false stops further records. */
typedef bool record_handler(void *context, const struct record *record, const struct run *run);

struct timeline;

struct timeline *timeline_new(record_handler *handler, void *context,
			      struct timeline_stages stages);
/* Call this before the first event. */
void timeline_watch(struct timeline *timeline, struct watcher watcher);
void timeline_free(struct timeline *timeline);
void timeline_take(struct timeline *timeline, const struct event *event);
/* Gives the records of the requests that are still open. */
void timeline_finish(struct timeline *timeline);
/* Frees most of a finished timeline's memory, and keeps its run. */
void timeline_forget_history(struct timeline *timeline);

const struct run *timeline_run(const struct timeline *timeline);
/* How many records the handler has been given. */
int64_t timeline_count(const struct timeline *timeline);
/* How many requests have no record yet. */
int64_t timeline_open_count(const struct timeline *timeline);
/* As of its latest event. It looks at every open request. */
struct pending timeline_pending(const struct timeline *timeline);
