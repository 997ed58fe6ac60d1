/*
 * One request's place among all else that the server was doing. Diagnosis reads this to find what
 * delayed the request.
 */
#pragma once

#include "timeline/jobs.h"
#include "timeline/record.h"

/* Once the KV cache is this full, in parts per million, a long prompt may not fit. */
#define TIGHT_KV_PPM 500000

/*
 * A request's marks: the moments of its life that the manual lists, on the host's clock. They are
 * conclusions, unlike the engine's marks (enum mark_type, named MARK_*), which are raw timestamps.
 * So STARTED is known for every split request, and usually comes from MARK_SCHEDULED and the steps
 * around it. MARK_STARTED is a shortcut that few engines offer: see starts.h.
 */
enum mark {
	ARRIVED,     /* the request's first byte reached the kernel */
	RECEIVED,    /* its last byte did */
	READ,	     /* the server read that byte */
	SUBMITTED,   /* the front end sent its job to the engine */
	STARTED,     /* the first step that held the job began */
	PREFILLED,   /* the forward pass over the prompt's last chunk ended */
	SAMPLED,     /* the first token left the engine */
	WRITTEN,     /* the server gave that token to the kernel */
	TRANSMITTED, /* TCP sent it */
	MARKS
};

/* A request's wait for its model, between READ and SUBMITTED. */
struct loading {
	enum {
		LOADED_BESIDE_OTHERS, /* a router started a process for it */
		LOADED_IN_PLACE,      /* the same, after stopping another model's */
		LOADED_ON_WAKING,     /* the server had unloaded it while idle */
	} how;
	int64_t started_ns, waited_ns;
};

struct request_context {
	const struct jobs *jobs;
	const struct job *job; /* of the choice that was written first, or NULL */
	int64_t rank;
	int64_t marks[MARKS];			     /* in order, on the host's clock */
	int64_t shift_ns;			     /* add this to an engine's stamp */
	int64_t deferred_from_ns, deferred_until_ns; /* or UNKNOWN */
	enum deferral deferral;			     /* what it waited for in that time */
	int64_t others_preparing; /* in the front end, when it was read or submitted */
	int64_t least_stall_ns;	  /* the shortest gap that is a stall of its stream, or UNKNOWN */
	int64_t front_end_active_ns; /* when its front end was last seen to work */
	int64_t withheld_ns;
	int64_t thread, first_read_ns; /* that read the request, and when it began to */
	bool has_own_thread;	       /* that thread serves no other request meanwhile */
	struct loading loading;
	bool held_by_nagle;
	bool shows_submissions; /* its front end has been seen to run jobs */
};

static inline bool context_has_engine(const struct request_context *context)
{
	return context->job && known(context->marks[STARTED]) && known(context->marks[SAMPLED]);
}

/* Whether the history still covers the request's wait. After a very long reply it may not. */
static inline bool context_is_remembered(const struct request_context *context)
{
	return context_has_engine(context) &&
	       interval_log_reach(&context->jobs->job_intervals, context->marks[SUBMITTED]) &&
	       steps_reach(&context->jobs->steps, context->rank,
			   context->marks[SUBMITTED] - context->shift_ns);
}

static inline int64_t context_overlap_ns(const struct request_context *context, enum mark from,
					 enum mark until, int64_t from_ns, int64_t until_ns)
{
	return overlap_ns(context->marks[from], context->marks[until], from_ns, until_ns);
}

/* For how much of this time the request waited for the engine, and was not deferred. */
static inline int64_t context_waited_ns(const struct request_context *context, int64_t from_ns,
					int64_t until_ns)
{
	return context_overlap_ns(context, SUBMITTED, STARTED, from_ns, until_ns) -
	       overlap_ns(context->deferred_from_ns, context->deferred_until_ns, from_ns, until_ns);
}

/* The engine's stamps are on another host's clock, so times of other jobs cannot be compared. */
static inline bool context_has_foreign_clock(const struct request_context *context)
{
	return context->shift_ns != -context->jobs->steps.clock_offset_ns;
}

/* Whether the interval is of another request's job, on the same rank. */
static inline bool context_is_other_job(const struct request_context *context,
					const struct interval *job)
{
	return job->job.group != context->job->group->serial && job->place == context->rank;
}

/* The first step of the request's rank to end after this time on the host's clock, or NULL. */
static inline const struct step *context_step_after(const struct request_context *context,
						    int64_t time_ns)
{
	/* A mark is rounded to the microsecond, and may be a step's end. */
	return steps_after(&context->jobs->steps, context->rank,
			   time_ns - context->shift_ns + NS_PER_US);
}

static inline int64_t context_step_end_ns(const struct request_context *context,
					  const struct step *step)
{
	return step->stamp_ns + context->shift_ns;
}

/* How many jobs the engine was running at this step, or UNKNOWN. */
static inline int64_t context_running(const struct request_context *context,
				      const struct step *step)
{
	return context->job->group->front_end->engine->traits.running_counts_batches ?
		       step->members :
		       step->running;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration */
/* Visits the steps of the request's rank that ended after from_ns, up to until_ns. */
#define FOR_EACH_STEP(step, context, from_ns, until_ns) \
	for (const struct step *step = context_step_after(context, from_ns); \
	     step && context_step_end_ns(context, step) <= (until_ns) + NS_PER_US; \
	     step = steps_next(&(context)->jobs->steps, (context)->rank, step))
/* NOLINTEND(bugprone-macro-parentheses) */

/* As records spell them. */
extern const char *const deferral_names[DEFERRALS];
