/* One request's marks, among all else that the server was doing. */
#pragma once

#include "timeline/jobs.h"
#include "timeline/record.h"

/* From here on a long prompt may not fit in the KV cache. */
#define TIGHT_KV_PPM 500000

enum mark {
	ARRIVED,
	RECEIVED,
	READ,
	SUBMITTED,
	STARTED,
	PREFILLED,
	SAMPLED,
	WRITTEN,
	TRANSMITTED,
	MARKS
};

struct request_context {
	const struct jobs *jobs;
	const struct job *job; /* that which the marks follow, or NULL */
	int64_t rank;
	int64_t marks[MARKS];			     /* in order, on the host's clock */
	int64_t shift_ns;			     /* from the engine's clock to that */
	int64_t deferred_from_ns, deferred_until_ns; /* or UNKNOWN */
	int64_t withheld_ns, repeated_bytes;
	bool held_by_nagle, shows_submissions;
};

static inline bool context_has_engine(const struct request_context *context)
{
	return context->job && known(context->marks[STARTED]) && known(context->marks[SAMPLED]);
}

/* After a very long reply, what the engine did in its wait has been forgotten. */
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

/* How much of that time it waited for the engine, and was not deferred. */
static inline int64_t context_waited_ns(const struct request_context *context, int64_t from_ns,
					int64_t until_ns)
{
	return context_overlap_ns(context, SUBMITTED, STARTED, from_ns, until_ns) -
	       overlap_ns(context->deferred_from_ns, context->deferred_until_ns, from_ns, until_ns);
}

/* How much of that time it lay in the front end, unread or with its token unwritten. */
static inline int64_t context_unserved_ns(const struct request_context *context, int64_t from_ns,
					  int64_t until_ns)
{
	int64_t released_ns = known(context->marks[SAMPLED]) ?
				      context->marks[SAMPLED] + context->withheld_ns :
				      UNKNOWN;

	return context_overlap_ns(context, RECEIVED, READ, from_ns, until_ns) +
	       overlap_ns(released_ns, context->marks[WRITTEN], from_ns, until_ns);
}

/* Whether what the front end had in hand in a silence was there for most of what that cost it. */
static inline bool context_has_culprit(const struct request_context *context,
				       const struct interval *interval)
{
	return (context->shows_submissions || !interval->silence.exchange) &&
	       context_unserved_ns(context, interval->silence.since_ns, interval->until_ns) >
		       context_unserved_ns(context, interval->from_ns, interval->until_ns) / 2;
}

/* Whether it is another request's job, on the same rank. */
static inline bool context_has_rival(const struct request_context *context,
				     const struct interval *job)
{
	return job->job.group != context->job->group->serial && job->place == context->rank;
}

/* Any request waits for the steps in flight, and one that was deferred does so again afterwards. */
static inline bool context_had_no_place(const struct request_context *context, int64_t steps_waited)
{
	int64_t in_flight = steps_are_sync(&context->jobs->steps) ? 1 : 2;

	return steps_waited > (known(context->deferred_from_ns) ? 2 * in_flight + 2 : in_flight);
}

/* The step of its rank that ended next after that time on the host's clock, or NULL. */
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

/* NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration */
/* Visits the steps of its rank that ended after the one time, and by the other. */
#define FOR_EACH_STEP(step, context, from_ns, until_ns) \
	for (const struct step *step = context_step_after(context, from_ns); \
	     step && context_step_end_ns(context, step) <= (until_ns) + NS_PER_US; \
	     step = steps_next(&(context)->jobs->steps, (context)->rank, step))
/* NOLINTEND(bugprone-macro-parentheses) */

/* As records spell them. */
extern const char *const deferral_names[DEFERRALS];
/* A job that has no token yet, and was most likely prefilled in the same steps. False if none. */
bool context_silent_sharer(const struct request_context *context, struct interval *sharer);
