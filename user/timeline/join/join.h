/*
 * Joins each HTTP request to its group of engine jobs. The two are seen apart, on different
 * sockets, and often have no id in common. A join is made only when the evidence leaves one group.
 * Otherwise the request is ambiguous and gets none, since a wrong join would give it another
 * request's times.
 *
 * A candidate is a group that no request has claimed, and that the request's own front end
 * submitted after it read the request. The kinds of evidence, strongest first:
 *
 * 1. The thread. On some engines the thread that read a request also submits its job.
 * 2. An id. The reply's id, or the client's own, gives the key of exactly one candidate.
 * 3. Tokens. A request that got a token has a group that had one before. If only one such candidate
 *    fits the reply's counts and times, that is the group: by_tokens.h.
 * 4. An abort. The group was aborted when only this request's client had left: departures.h.
 * 5. Elimination. The request is the last of its cohort, and one group is left there: cohorts.h.
 *
 * The first two give an exact join, unless the id was used twice, and the others an inferred one.
 * The last two are for requests that got no token, and neither counts if the other disagrees. Once
 * messages of the engine channel have been lost, the right group may be missing, so nothing is
 * inferred.
 *
 * A join by id or tokens is tried at the first token, because withheld.h needs the job then. All
 * are tried when the record is due. The work for one request is bounded, however many are open.
 */
#pragma once

#include "capture/event.h"

struct group;
struct jobs;
struct request;

enum join { JOIN_NONE, JOIN_EXACT, JOIN_INFERRED, JOIN_AMBIGUOUS, JOINS };

/* As records spell them. */
extern const char *const join_names[JOINS];

/* The part of a request that join.c writes. */
struct request_join {
	struct group *group; /* NULL until it is joined */
	enum join how;
	struct cohort *cohort;	 /* NULL until a server has read the request */
	bool is_counted_out;	 /* of cohort->connected */
	bool jobs_are_abandoned; /* its group has been told that the client has left */
	char *aborted_job_id;	 /* of a job that was aborted while only this client had left */
	int64_t aborted_group;	 /* the serial of that job's group */
};

/* A server has read the whole request. */
void join_on_read(struct request *request, struct jobs *jobs);
/* Call this whenever request->left_ns may have been set. */
void join_on_left(struct request *request, const struct jobs *jobs);
/* Takes an EVENT_ABORT, after jobs_take(). all is the table of open requests. */
void join_on_abort(struct request *all, struct jobs *jobs, const struct event *abort);
/* The request is about to be freed. */
void join_forget(struct request *request, struct jobs *jobs);

/* Takes an EVENT_SUBMIT, and joins its job to the request that the same thread read last. */
void join_by_thread(struct request *all, struct jobs *jobs, const struct event *submit);
/* For a request whose first token has just been written. */
void join_at_first_token(struct request *request, struct jobs *jobs);
/* For a request whose record is due. closing lists the requests that have ended, by next. */
void join_at_end(struct request *request, struct jobs *jobs, const struct request *closing);
/* For a request that was made to stand for this group: see embedded.h. */
void join_without_http(struct request *request, struct jobs *jobs, struct group *group);
/* If the request's client has left, marks its jobs as abandoned once it is sure which they are. */
void join_abandon_jobs(struct request *request, struct jobs *jobs);

/* The groups whose key is given by one of the request's ids, by next_with_key. */
struct group *join_named_groups(const struct request *request, const struct jobs *jobs);
/* Whether a client has given this id to a request that is open, or that lately got no job. */
bool join_has_client_id(struct jobs *jobs, const char *id);
