/*
 * A group is the jobs of one HTTP request. That is usually one job, but several with n>1 or a list
 * of prompts. The jobs of a group have the same key, which their engine derives from their ids.
 *
 * A group starts out unclaimed, and is claimed when it is joined to its request. It is released
 * when that request has its record, or when no open request is old enough to claim it. A released
 * group is freed at once, unless its client has left and the engine is still running it: such
 * abandoned work delays other requests, so it is followed until it ends.
 */
#pragma once

#include "timeline/front_ends.h"

struct job;
struct jobs;

/* Only job_groups.c writes a group. */
struct group {
	struct front_end *front_end;
	struct job *jobs; /* by next_in_group */
	int64_t serial;	  /* counts from 1 */
	int64_t submitted_ns;
	int64_t exchange;	 /* of its request, or 0 */
	int64_t request_bytes;	 /* of its request's body, or 0 */
	int64_t prompt_number;	 /* of that body's prompt in the cache's history, or 0 */
	int64_t left_ns;	 /* when its client left, or UNKNOWN */
	int64_t first_output_ns; /* when any of its jobs first had a token, or UNKNOWN */
	int64_t aborted_ns;	 /* UNKNOWN unless it was aborted while it was unclaimed */
	bool claimed;
	bool shares_key;	     /* a client used one request id twice */
	bool choices_are_unmatched;  /* it is not known which job gave which choice of the reply */
	bool is_of_other_api;	     /* as in struct job_name */
	bool is_unexpected;	     /* it seems to belong to no request that ttft has seen */
	struct cohort *cohort;	     /* NULL once claimed, or if no request seemed to wait */
	struct key_entry *key_entry; /* the same for all groups with its key; NULL once released */

	struct group *prev_in_cohort, *next_in_cohort;
	struct group *prev_with_tokens, *next_with_tokens;
	struct group *prev_with_key, *next_with_key;
	struct group *prev, *next; /* among the unclaimed groups, or the released ones */
};

/* All zeros is an empty table. */
struct job_groups {
	struct key_entry *by_key;
	struct group *unclaimed, *released; /* oldest first */
	struct group *with_tokens; /* unclaimed groups, in the order of their first tokens */
	int64_t last_serial;
	bool has_run_unseen_requests; /* an unexpected group was never claimed */
};

/* Adds a job that has just been submitted to the group that it belongs in, or to a new group. */
struct group *job_groups_add(struct jobs *jobs, struct front_end *front_end, struct job *job,
			     const struct job_name *name);
/* The groups with this key, newest first, by next_with_key. */
struct group *job_groups_with_key(const struct job_groups *groups, const char *key);
/* Releases unclaimed groups that no open request could claim, and frees those that have ended. */
void job_groups_release_older(struct jobs *jobs, int64_t oldest_request_ns);
/* Makes room by freeing a group that no request has claimed or still needs. False if none. */
bool job_groups_evict(struct jobs *jobs);
/* Frees every group and its jobs. */
void job_groups_free(struct jobs *jobs);

void group_claim(struct job_groups *groups, struct group *group);
void group_release(struct jobs *jobs, struct group *group);
/* One of its jobs has had a first token. */
void group_note_output(struct job_groups *groups, struct group *group, int64_t time_ns);
void group_note_abort(struct group *group, int64_t time_ns);
void group_note_request(struct jobs *jobs, struct group *group, int64_t exchange, int64_t bytes,
			int64_t prompt_number);
/* Its client left at this time, so whatever the engine still does for it is wasted. */
void group_abandon(struct jobs *jobs, struct group *group, int64_t left_ns);

/* For a group that has not been released. */
const char *group_key(const struct group *group);
/* The latest time at which one of its ended jobs had a token, or UNKNOWN. */
int64_t group_last_output_ns(const struct group *group);
/* The job behind a reply's choice, or NULL. A choice of UNKNOWN gives the first to have a token. */
const struct job *group_job(const struct group *group, int64_t choice);
