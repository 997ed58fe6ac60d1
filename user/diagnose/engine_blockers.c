/* Lists what held a request up inside the engine, before its first token and after it. */
#include "diagnose/engine_blockers.h"

#include <stdio.h>

#include "diagnose/holders.h"
#include "diagnose/neighbours.h"
#include "diagnose/stream_stalls.h"
#include "diagnose/waiting.h"

/* A job that arrived later, and overtook the request while it was deferred, is no blocker. */
static void gather_job(struct buffer *jobs, const struct request_context *context,
		       const struct interval *job, enum blocker_kind holder)
{
	bool only_overtook = known(context->deferred_from_ns) &&
			     job->job.submitted_ns > context->marks[SUBMITTED] &&
			     holder == BLOCKER_SHARED_DECODE &&
			     context_overlap_ns(context, STARTED, SAMPLED, job->from_ns,
						job->until_ns) < LEAST_HELD_NS;

	if (context_is_other_job(context, job) && !only_overtook)
		buffer_append(jobs, job, sizeof(*job));
}

static void describe_neighbour(struct blocker *blocker, const struct neighbour *neighbour,
			       const struct presence *presence)
{
	if (!blocker)
		return;
	blocker->group = neighbour->group;
	blocker->sequences = presence->jobs;
	blocker->tokens = neighbour->tokens_are_guess ? UNKNOWN : presence->tokens;
	blocker->is_estimate = neighbour->start_is_guess;
}

/* `holder` is the role of a neighbour that only ran during the wait. */
static void add_neighbour(struct buffer *blockers, const struct record *record,
			  const struct neighbour *neighbour, enum blocker_kind holder)
{
	const struct presence *presence = &neighbour->running, *prefilling = &neighbour->prefilling;
	int64_t waited_ns = presence->in_wait_ns, held_ns = presence->in_prefill_ns;
	int64_t prefill_ns = prefilling->in_wait_ns + prefilling->in_prefill_ns;
	enum blocker_kind kind = BLOCKER_SHARED_DECODE;
	bool held_room = holder != BLOCKER_SHARED_DECODE;

	if (held_room && neighbour->abandoned.in_wait_ns > waited_ns / 2) {
		kind = BLOCKER_ABANDONED;
		presence = &neighbour->abandoned;
		held_ns = presence->in_wait_ns;
	} else if (prefill_ns >= (held_room ? MAX(waited_ns / 4, LEAST_HELD_NS) : LEAST_HELD_NS)) {
		kind = prefilling->in_wait_ns >= LEAST_HELD_NS ? BLOCKER_PREFILL :
								 BLOCKER_SHARED_PREFILL;
		presence = prefilling;
		held_ns = prefill_ns;
	} else if (held_room && waited_ns >= LEAST_HELD_NS) {
		kind = holder;
		held_ns = waited_ns;
	}
	describe_neighbour(blockers_add(blockers, record, kind, presence->from_ns,
					presence->until_ns, held_ns),
			   neighbour, presence);
}

/* A running request is a blocker only if it held what the request waited for. */
static enum blocker_kind holder_kind(const struct request_context *context)
{
	const struct steps *steps = &context->jobs->steps;
	enum binding binding = binding_of_queue(context);

	if (binding == BINDING_KV_CACHE)
		return BLOCKER_KV_CACHE;
	return binding == BINDING_SEQUENCES || steps->has_gaps || !steps->rank_count ?
		       BLOCKER_DECODE :
		       BLOCKER_SHARED_DECODE;
}

static void add_neighbours(struct buffer *blockers, const struct record *record)
{
	const struct request_context *context = record->context;
	enum blocker_kind holder = holder_kind(context);
	struct buffer jobs = {};
	struct interval unfinished;

	FOR_EACH_RUNNING (job, &context->jobs->job_intervals, context->marks[SUBMITTED],
			  context->marks[SAMPLED])
		gather_job(&jobs, context, job, holder);
	if (find_unfinished_prefill(context, &unfinished))
		gather_job(&jobs, context, &unfinished, holder);

	struct buffer neighbours = neighbours_of(context, &jobs);

	FOR_EACH_ITEM (const struct neighbour, neighbour, &neighbours)
		add_neighbour(blockers, record, neighbour, holder);
	buffer_free(&neighbours);
}

/* The jobs of one request, in one role, make one blocker. Returns NULL if it is not listed. */
static struct blocker *add_job(struct buffer *blockers, const struct record *record,
			       enum blocker_kind kind, const struct interval *job, int64_t until_ns,
			       int64_t held_ns)
{
	FOR_EACH_ITEM (struct blocker, blocker, blockers) {
		if (blocker->kind != kind || blocker->group != job->job.group)
			continue;
		blocker->sequences++;
		blocker->held_us = MAX(blocker->held_us, held_ns / NS_PER_US);
		return blocker;
	}

	struct blocker *blocker =
		blockers_add(blockers, record, kind, job->from_ns, until_ns, held_ns);

	if (blocker) {
		blocker->group = job->job.group;
		blocker->sequences = 1;
		blocker->tokens = job->job.tokens_are_guess ? UNKNOWN : job->job.tokens;
	}
	return blocker;
}

static void add_holders(struct buffer *blockers, const struct record *record)
{
	const struct request_context *context = record->context;
	struct buffer of_deferral = deferral_holders(context),
		      of_blocks = pinned_block_holders(context);

	FOR_EACH_ITEM (const struct interval, job, &of_deferral)
		add_job(blockers, record,
			context->deferral == DEFERRAL_LORA ? BLOCKER_ADAPTER : BLOCKER_DECODE, job,
			job->job.ended_ns,
			overlap_ns(context->deferred_from_ns, context->deferred_until_ns,
				   job->from_ns, job->job.ended_ns));
	FOR_EACH_ITEM (const struct interval, job, &of_blocks) {
		struct blocker *blocker =
			add_job(blockers, record, BLOCKER_PINNED, job, context->marks[STARTED],
				context_waited_ns(context, job->job.ended_ns, INT64_MAX));

		if (blocker)
			blocker->is_estimate = true;
	}
	buffer_free(&of_deferral);
	buffer_free(&of_blocks);
}

static void add_slow_delays(struct buffer *blockers, const struct record *record,
			    const struct buffer *delays)
{
	FOR_EACH_ITEM (const struct slow_delay, delay, delays) {
		bool is_job = delay->culprit && delay->culprit->kind == INTERVAL_JOB;
		enum blocker_kind kind = !is_job ? BLOCKER_SLOW_STEPS :
					 delay->cause == CAUSE_COSTLY_REQUEST ?
						   BLOCKER_COSTLY :
						   BLOCKER_ADAPTER_LOAD;
		struct blocker *blocker = blockers_add(blockers, record, kind, delay->run.from_ns,
						       delay->run.until_ns, delay->ns);

		if (!blocker)
			continue;
		blocker->is_estimate = true;
		if (is_job)
			blocker->group = delay->culprit->job.group;
		else
			snprintf(blocker->name, sizeof(blocker->name), "%s",
				 cause_id(delay->cause));
	}
}

void engine_blockers_add(struct buffer *blockers, const struct record *record)
{
	struct buffer delays = slow_delays_of_wait(record);

	/* A compiler, a CPU limit and a service have rows of their own, but for their queues. */
	FOR_EACH_ITEM (struct slow_delay, delay, &delays)
		if (delay->cause == CAUSE_COMPILING || delay->cause == CAUSE_THROTTLED ||
		    delay->cause == CAUSE_IO)
			delay->ns = delay->backlog_ns;
	add_slow_delays(blockers, record, &delays);
	buffer_free(&delays);
	if (!context_has_engine(record->context))
		return;
	add_holders(blockers, record);
	add_neighbours(blockers, record);
}

void stream_blockers_add(struct buffer *blockers, const struct record *record)
{
	struct stream_stalls stalls = stream_stalls_find(record);

	FOR_EACH_ITEM (const struct stalling_prompt, prompt, &stalls.prompts)
		add_job(blockers, record, BLOCKER_PREFILL, prompt->job, prompt->job->until_ns,
			prompt->ns);
	add_slow_delays(blockers, record, &stalls.slow_delays);
	if (stalls.preempted_ns)
		blockers_add(blockers, record, BLOCKER_PREEMPTION, record->context->marks[SAMPLED],
			     stalled_stream_end_ns(record), stalls.preempted_ns);
	stream_stalls_free(&stalls);
}
