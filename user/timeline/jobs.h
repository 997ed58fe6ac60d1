/*
 * What the engine links show. A job is one request to an engine, and a group is the jobs of one
 * HTTP request: several, with n>1 or a list of prompts.
 */
#pragma once

#include "base/table.h"
#include "engine/engine.h"
#include "timeline/batches.h"
#include "timeline/join/cohorts.h"
#include "timeline/join/departures.h"
#include "timeline/history/intervals.h"

#define MAX_JOBS 65536
#define MAX_FRONT_ENDS 1024
#define MAX_JOB_MARKS 256 /* before its first token; each preemption makes two */

/* How what ttft read of a front end's engine has held up against its replies. */
struct reading_check {
	/* How many replies in a row it was wrong about: their ends, output tokens and prompts. */
	int misreads, count_misreads, prompt_misreads;
	bool is_misread;       /* too many: it is believed no more */
	bool has_outputs;      /* some job that was seen submitted has had a token */
	bool ids_have_matched; /* some reply's id has named a job */
};

struct front_end {
	int64_t pid;
	const struct engine *engine; /* never NULL, but with no name until it is recognised */
	int64_t channel_found_ns, channel_losses;
	bool serves; /* if not, it relays outputs to those that do */
	bool runs_jobs, sends_marks;
	struct reading_check reading;
	/* The stamp of the newest step from which it is known to have written a token. */
	int64_t caught_up_ns;
	struct cohorts cohorts;
	struct departures departures;

	int64_t active_ns, last_silence;
	struct {
		int64_t exchange, bytes, read_ns;
	} largest_read; /* the largest of the requests that it read last, until all are submitted */
	UT_hash_handle hh;
};

struct job_output {
	int64_t seen_ns;  /* when the front end received it */
	int64_t stamp_ns; /* on the engine's clock, as are all stamps */
	int64_t tokens_before;
};

struct job {
	char *id;
	struct group *group;
	int prompt, sample;
	int64_t submitted_ns, aborted_ns, ended_ns; /* the last, once it has a finish reason */
	int64_t began_stamp_ns, prefilled_stamp_ns; /* if the engine shows them */
	int64_t prompt_tokens, cached_tokens, external_cached_tokens;
	int64_t tokens, outputs, preemptions, rank;
	char *finish_reason, *adapter;
	enum deferral deferral;
	enum serving_role role;	       /* or 0 */
	int64_t job_interval;	       /* the index of its hold, or 0 */
	struct job_output first, last; /* of those with tokens */
	int64_t second_seen_ns;

	int64_t channel_losses; /* its front end's, when it was submitted */
	bool missed_first, missed_some;
	bool has_duplicate_id; /* another job ran under the same id at the same time */
	bool first_is_undated, some_are_undated;

	struct job_mark {
		int64_t type, stamp_ns;
	} * marks;
	size_t mark_count;

	/* From the marks, once it is settled. */
	int64_t started_stamp_ns, preempted_ns;
	bool start_estimated;
	int64_t assumed_scheduling; /* the mode on which its start depends, or UNKNOWN */
	bool has_shown_scheduling;  /* the steps have learnt from it */
	bool start_needs_gpu;	    /* it is an estimate, unless GPU records show it */

	struct gpu_time *gpu_time; /* from its first token, if the GPU is traced */
	int64_t resumed_ns;	   /* when it was scheduled again, since its last output */

	struct job *next_in_group;
	struct job *prev, *next; /* among the unsettled */
	bool indexed;
	UT_hash_handle hh;
};

struct group {
	struct front_end *front_end;
	struct job *jobs;
	int64_t serial, submitted_ns;
	int64_t request_bytes, left_ns; /* of its request, as far as that is known */
	int64_t first_output_ns;	/* when any of its jobs first had a token, or UNKNOWN */
	int64_t aborted_ns;		/* if that was while it was unclaimed */
	bool claimed;
	bool shares_key;	    /* a client used one request id twice */
	bool choices_are_unmatched; /* its jobs cannot be matched to the choices of its reply */
	bool is_of_other_api;
	bool is_unexpected;    /* it seems to be for no request that ttft has seen */
	struct cohort *cohort; /* NULL if its front end seemed to hold no request */
	struct group *prev_in_cohort, *next_in_cohort;
	struct group *prev_with_tokens, *next_with_tokens;
	struct key_entry *key_entry; /* NULL for an orphan */
	struct group *prev_with_key, *next_with_key;
	struct group *prev, *next; /* among the unclaimed or the orphans, oldest first */
};

/* All zeros, and then a call of scheduling_set_hint(). */
struct jobs {
	struct steps steps;
	struct batches batches;
	struct front_end *front_ends, *last_found;
	struct job *by_id, *pending_starts;
	struct job *oldest_without_token; /* in by_id: the oldest that is running or waiting for its
				     first token */
	struct key_entry *by_key;
	struct group *unclaimed;
	struct group *with_tokens; /* the unclaimed that have had a token, in that order */
	struct lru_map client_ids; /* join.c counts the requests that have each */
	struct group *released;	   /* their records are final, and they may be running for nobody */
	size_t count;
	int64_t lost_until_ns; /* the end of the latest loss of records, on any socket */
	int64_t first_ns, now_ns, over_limit, groups;
	bool has_run_unseen_requests; /* an unexpected group was never claimed */

	struct interval_log job_intervals, stalls; /* jobs, and all the rest */
	int64_t abandoned_until_ns;		   /* the last output for a client that had left */
};

void jobs_free(struct jobs *jobs);
/* NULL past the limit. */
struct front_end *jobs_front_end(struct jobs *jobs, int64_t pid);
/* Whether an open request has that id from its client. */
bool jobs_has_client_id(struct jobs *jobs, const char *id);
/* Some records were lost between those times, on any socket. */
void jobs_miss_events(struct jobs *jobs, int64_t from_ns, int64_t until_ns);

/* Takes an event from EVENT_CHANNEL on. */
void jobs_take(struct jobs *jobs, const struct event *event);
/* Releases the unclaimed groups that are older than any open request, and spent orphans. */
void jobs_release_older(struct jobs *jobs, int64_t oldest_request_ns);
/* Whether some job may yet turn out to have been in the step with that stamp. */
bool jobs_any_silent(const struct jobs *jobs, int64_t stamp_ns);

struct job *jobs_find(const struct jobs *jobs, const char *id);
/* The groups with that key, by next_keyed. */
struct group *jobs_with_key(const struct jobs *jobs, const char *key);
const char *group_key(const struct group *group);
/* Before its record is made. A link tells of a loss only with its next message, which may be late.
 */
void jobs_note_possible_loss(const struct jobs *jobs, struct group *group);
void jobs_claim(struct jobs *jobs, struct group *group);
/* No request needs it any more. If its client has left, it is watched until it ends. */
void jobs_release(struct jobs *jobs, struct group *group);
/* The stamp of its first mark of that type, or UNKNOWN. */
int64_t job_mark_ns(const struct job *job, enum mark_type type);
/* When the last token of any of its jobs that have ended came, or UNKNOWN. */
int64_t group_last_output_ns(const struct group *group);
/* The job behind a reply's choice, or with UNKNOWN the one that had a token first. May be NULL. */
struct job *group_job(const struct group *group, int64_t choice);

static inline bool job_has_ended(const struct job *job)
{
	return job->finish_reason || known(job->aborted_ns);
}

static inline bool job_is_released(const struct job *job)
{
	return !job->group->key_entry;
}
