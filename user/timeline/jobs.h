/*
 * What the engine is doing, as its events show. A job is one request to an engine: it is submitted,
 * gets marks and outputs, and ends with a finish reason or an abort.
 *
 * A mark is the engine's own timestamp of something that it did with a job, such as scheduling it.
 * A time whose name has "stamp" in it is on the engine's clock. The others are on the host's.
 */
#pragma once

#include "timeline/batches.h"
#include "timeline/history/calls.h"
#include "timeline/cache/history.h"
#include "timeline/history/intervals.h"
#include "timeline/history/work.h"
#include "timeline/job_groups.h"
#include "timeline/starts.h"

#define MAX_JOBS 65536
#define MAX_JOB_MARKS 256 /* before a job's first token; each preemption makes two */

struct job_output {
	int64_t seen_ns; /* when the front end received it */
	int64_t stamp_ns;
	int64_t tokens_before; /* in the job's earlier outputs */
};

/* How far a job has come. It is over once it has ended, or its client has left. */
enum job_stage { JOB_IS_OVER, JOB_HAS_NO_TOKEN, JOB_HAS_TOKEN, JOB_STAGES };

/* Only jobs.c writes a job, but for the last three members. */
struct job {
	char *id;
	struct group *group;
	int prompt, sample; /* as in struct job_name */
	int64_t submitted_ns, aborted_ns;
	int64_t ended_ns;			    /* valid once it has a finish reason */
	int64_t began_stamp_ns, prefilled_stamp_ns; /* from MARK_STARTED and MARK_PREFILLED */
	int64_t got_slot_stamp_ns;		    /* from MARK_GOT_SLOT */
	bool began_is_guess;			    /* it is from MARK_MAYBE_STARTED */
	int64_t prompt_tokens, cached_tokens, external_cached_tokens;
	int64_t prompt_number; /* in the cache's history, or 0 */
	int64_t tokens, preemptions, rank;
	int64_t outputs; /* here and below, only those that have a token */
	struct job_output first, last;
	int64_t second_seen_ns;
	char *finish_reason, *adapter, *shared_id;
	uint32_t adapter_key; /* a checksum of the adapter's name, or 0 if it has none */
	uint8_t extras;	      /* a bit for each enum extra */
	enum deferral deferral;
	enum serving_role role; /* or 0 */
	enum job_stage stage;

	int64_t others_preparing;	/* requests left in its front end when it was submitted */
	int64_t channel_losses;		/* its front end's count, when it was submitted */
	bool missed_first, missed_some; /* of its outputs, which were lost or cannot be trusted */
	bool has_duplicate_id;		/* another job ran under the same id at the same time */
	bool first_is_undated,
		some_are_undated; /* tokens were reported later than they were made */

	struct job_mark {
		int64_t type, stamp_ns;
	} * marks; /* those before its first token */
	size_t mark_count;
	bool has_too_many_marks;

	struct gpu_time *gpu_time; /* from its first token on, if the GPU is traced */
	int64_t resumed_ns;	   /* stamp at which it was scheduled again after its last output */
	bool indexed;		   /* it is in by_id */
	UT_hash_handle hh;

	struct job *next_in_group; /* job_groups.c writes this */
	struct job_start start;	   /* starts.c this */
	struct job_work work;	   /* and history/work.c this */
};

/* All that the timeline knows of the engine's side of one server. */
struct jobs {
	/* Only jobs.c writes these. */
	struct job *by_id;		  /* in the order of submission */
	struct job *oldest_without_token; /* of those in by_id that are live and not deferrable */
	struct job *likely_next;	  /* to give an output, or NULL */
	size_t count;
	int64_t over_limit;	  /* jobs and events for which a table had no room */
	int64_t first_ns, now_ns; /* of the first event and of the latest */
	int64_t last_output_ns;	  /* of the latest step or output, or 0 */
	int64_t lost_until_ns;	  /* the end of the latest loss of records, on any socket */

	int64_t in_stage[JOB_STAGES]; /* counts of the jobs that are not over */

	/* Each of these is written only by its own module, or by the one that is named. */
	struct front_ends front_ends;
	struct job_groups groups;
	struct steps steps;
	struct steps inferred_steps; /* inferred_steps.c */
	struct batches batches;
	struct router router;
	struct cache_history cache;
	struct job *pending_starts;	   /* starts.c */
	struct lru_map client_ids;	   /* join/join.c */
	struct calls calls;		   /* history/calls.c */
	struct work_state work;		   /* history/work.c */
	struct interval_log stalls;	   /* history/stalls.c */
	struct interval_log job_intervals; /* history/job_intervals.c */
	int64_t abandoned_until_ns; /* the same: the last output for a client that had left */
};

/* jobs must be all zeros. */
void jobs_init(struct jobs *jobs);
void jobs_free(struct jobs *jobs);
/* Frees the past steps, jobs, stalls and prompts. No record may be made afterwards. */
void jobs_forget_history(struct jobs *jobs);
/* Call this with the time of every event, of any kind, before the event is taken. */
void jobs_advance(struct jobs *jobs, int64_t time_ns);
/* Takes an engine's event: one from EVENT_CHANNEL on. */
void jobs_take(struct jobs *jobs, const struct event *event);
/* Records of any socket may have been lost between these times. */
void jobs_miss_events(struct jobs *jobs, int64_t from_ns, int64_t until_ns);
/*
 * Call this before a group's record is made. It marks the jobs whose last outputs may have been
 * lost, since an engine channel shows a loss only with its next message, which may come late.
 */
void jobs_note_possible_loss(const struct jobs *jobs, const struct group *group);
/* Marks the outputs of a group's jobs as misread, so that no figure is taken from them. */
void jobs_distrust(const struct group *group);
/* Call this when the job's client has left. */
void jobs_update_stage(struct jobs *jobs, struct job *job);
/* Frees one job. This is for job_groups.c, which decides how long jobs are kept. */
void jobs_remove(struct jobs *jobs, struct job *job);

const struct job *jobs_find(const struct jobs *jobs, const char *id);
/* Whether some job that has not yet shown it may have been in the step with this stamp. */
bool jobs_may_be_unseen_in_step(const struct jobs *jobs, int64_t stamp_ns);
/* The stamp of the job's first mark of this type, or UNKNOWN. */
int64_t job_mark_ns(const struct job *job, enum mark_type type);

/* Some engines show a prompt's length only at the reply's end. It is then guessed from the body. */
static inline int64_t job_guess_prompt_tokens(const struct job *job)
{
	return known(job->prompt_tokens) ? job->prompt_tokens :
					   job->group->request_bytes / BYTES_PER_TOKEN;
}

static inline bool job_has_ended(const struct job *job)
{
	return job->finish_reason || known(job->aborted_ns);
}

static inline bool job_is_released(const struct job *job)
{
	return !job->group->key_entry;
}

/* Whether every output that the job has had so far was seen. */
static inline bool job_saw_all_outputs(const struct job *job)
{
	return !job->missed_some &&
	       (job->finish_reason || job->channel_losses == job->group->front_end->channel_losses);
}

/* Whether the job has its first token, and its start has yet to be worked out. */
static inline bool job_start_is_pending(const struct job *job)
{
	return job->start.prev;
}
