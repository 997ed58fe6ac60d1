/*
 * Finds the group of engine jobs that belongs to an HTTP request. A join is made only when the
 * evidence leaves one group; otherwise the request is ambiguous, and gets none. In order:
 *
 * 1. By id. The reply's id, or the client's, names a group, and no other request has that id.
 * 2. By tokens. A request that got a token has a group that has had one. If only one unclaimed
 *    group fits what the reply showed, that is it.
 * 3. By abort. Its client was the only one to have left when the group was aborted: departures.h.
 * 4. By elimination. It is the last request of its cohort, and one group is left: cohorts.h.
 *
 * Each costs a bounded amount for each request, however many are open.
 */
#pragma once

#include "timeline/request.h"

/* A server has read the request. Call it once for each that a server reads. */
void join_on_read(struct request *request, struct jobs *jobs);
/* Its client may have left. */
void join_on_left(struct request *request, const struct jobs *jobs);
/* Takes an EVENT_ABORT that the jobs have taken. all is the table of open requests. */
void join_on_abort(struct request *all, struct jobs *jobs, const struct event *abort);
/* The request is about to be freed. */
void join_forget(struct request *request, struct jobs *jobs);

/* The groups that one of its ids names, by next_keyed. */
struct group *join_named_groups(const struct request *request, const struct jobs *jobs);
/* Tries the first two ways, for a request whose first token has just been written. */
void join_at_first_token(struct request *request, struct jobs *jobs);
/* Tries them all. closing lists the requests that have ended, by next. */
void join_at_end(struct request *request, struct jobs *jobs, const struct request *closing);
/* Gives a job that has just been submitted to the request that its thread read last. */
void join_by_thread(struct request *all, struct jobs *jobs, const struct event *submit);

/* Tells the jobs of a request whose client has left, once it is sure which they are. */
void join_abandon_jobs(struct request *request, struct jobs *jobs);
