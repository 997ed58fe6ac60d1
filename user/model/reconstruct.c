/* Places jobs in their steps, and replays the chunks of their prompts. */
#include "model/reconstruct.h"

#include <stdlib.h>

#define MOST_REPLAYED_PROMPTS 2048
/* A job that was submitted this long before a step was chosen had reached the scheduler. */
#define SURELY_QUEUED_NS (5 * NS_PER_MS)

struct prefill {
	const struct placed_job *placed;
	int32_t left;
};

struct replay {
	const struct replica *replica;
	const struct chunking *chunking;
	const struct placed_job *next, *end; /* the jobs that have yet to start */
	struct buffer prefills;		     /* struct prefill */
	struct misfits misfits;
};

static const struct recorded_step *step_at(const struct replica *replica, size_t index)
{
	return (const struct recorded_step *)replica->steps.data + index;
}

static uint32_t steps_ended_by(const struct replica *replica, int64_t time_ns)
{
	size_t low = 0, high = ITEM_COUNT(struct recorded_step, &replica->steps);

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (step_at(replica, middle)->end_ns > time_ns)
			high = middle;
		else
			low = middle + 1;
	}
	return (uint32_t)low;
}

static int by_start(const void *one, const void *other)
{
	const struct placed_job *a = one, *b = other;

	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	if (a->job->submitted_ns != b->job->submitted_ns)
		return a->job->submitted_ns < b->job->submitted_ns ? -1 : 1;
	return (a->job > b->job) - (a->job < b->job);
}

static int by_last(const void *one, const void *other)
{
	const struct placed_job *a = one, *b = other;

	return (a->last > b->last) - (a->last < b->last);
}

static void place_job(struct replica *replica, const struct recorded_job *job)
{
	uint32_t first = steps_ended_by(replica, job->first_ns),
		 start = steps_ended_by(replica, job->started_ns),
		 last = steps_ended_by(replica, job->last_ns);

	if (start >= first || first > last)
		return;
	replica->first_tokens[first - 1]++;
	buffer_append(&replica->jobs, &(struct placed_job){ job, start, first - 1, last - 1 },
		      sizeof(struct placed_job));
}

void replica_init(struct replica *replica, const struct recorded_stretch *stretch, int32_t rank)
{
	*replica = (struct replica){};
	FOR_EACH_ITEM (const struct recorded_step, step, &stretch->steps)
		if (step->rank == rank)
			buffer_append(&replica->steps, step, sizeof(*step));
	replica->first_tokens = xzalloc((ITEM_COUNT(struct recorded_step, &replica->steps) + 1) *
					sizeof(*replica->first_tokens));
	FOR_EACH_ITEM (const struct recorded_job, job, &stretch->jobs)
		if (job->rank == rank && known(job->started_ns) && job->prompt_tokens)
			place_job(replica, job);

	size_t count = ITEM_COUNT(struct placed_job, &replica->jobs);

	if (!count)
		return;
	qsort(replica->jobs.data, count, sizeof(struct placed_job), by_start);
	buffer_append(&replica->jobs_by_last, replica->jobs.data, replica->jobs.size);
	qsort(replica->jobs_by_last.data, count, sizeof(struct placed_job), by_last);
}

void replica_free(struct replica *replica)
{
	buffer_free(&replica->steps);
	buffer_free(&replica->jobs);
	buffer_free(&replica->jobs_by_last);
	free(replica->first_tokens);
}

static struct replay start_replay(const struct replica *replica, const struct chunking *chunking,
				  size_t most_jobs)
{
	const struct placed_job *jobs = (const struct placed_job *)replica->jobs.data;
	size_t count = MIN(ITEM_COUNT(struct placed_job, &replica->jobs), most_jobs);

	return (struct replay){ replica, chunking, jobs, count ? jobs + count : jobs };
}

/* Whether the job was in the queue when this step was chosen, even by an async engine. */
static bool was_queued(const struct replay *replay, const struct placed_job *placed, uint32_t index)
{
	return placed < replay->end && index >= 2 &&
	       placed->job->submitted_ns + SURELY_QUEUED_NS <
		       step_at(replay->replica, index - 2)->end_ns;
}

/* Adds the step's chunks to `load`. Returns false if a prompt does not fit what was observed. */
static bool replay_chunks(struct replay *replay, uint32_t index, struct step_load *load)
{
	const struct replica *replica = replay->replica;
	int32_t decodes =
		MAX(step_at(replica, index)->outputs - (int32_t)replica->first_tokens[index], 0);
	int32_t budget = MAX(replay->chunking->budget - decodes, 0),
		threshold = replay->chunking->threshold;
	size_t kept = 0;
	bool fits = true;

	for (; replay->next < replay->end && replay->next->start <= index; replay->next++) {
		const struct recorded_job *job = replay->next->job;
		struct prefill prefill = { replay->next, job->prompt_tokens - job->cached_tokens };

		buffer_append(&replay->prefills, &prefill, sizeof(prefill));
	}
	if (replay->chunking->lifts_threshold_when_alone && !decodes &&
	    replay->prefills.size == sizeof(struct prefill) &&
	    !was_queued(replay, replay->next, index) &&
	    !(index && step_at(replica, index - 1)->outputs))
		threshold = NO_LIMIT;
	FOR_EACH_ITEM (struct prefill, prefill, &replay->prefills) {
		const struct placed_job *placed = prefill->placed;
		int32_t chunk = MIN(prefill->left, MIN(budget, threshold));
		bool is_last = placed->first == index;

		step_load_add_chunk(load, placed->job->prompt_tokens - prefill->left, chunk);
		budget -= chunk;
		prefill->left -= chunk;
		fits &= chunk && is_last == !prefill->left;
		if (!placed->job->was_preempted) {
			replay->misfits.late += is_last && prefill->left;
			replay->misfits.early += !is_last && chunk && !prefill->left;
			replay->misfits.chunked += is_last && placed->start < index;
		}
		if (!is_last)
			((struct prefill *)replay->prefills.data)[kept++] = *prefill;
	}
	replay->prefills.size = kept * sizeof(struct prefill);
	return fits;
}

void replica_count_misfits(const struct replica *replica, const struct chunking *chunking,
			   struct misfits *misfits)
{
	struct replay replay = start_replay(replica, chunking, MOST_REPLAYED_PROMPTS);

	replay.misfits = *misfits;
	for (uint32_t index = 0; replay.prefills.size || replay.next < replay.end; index++) {
		if (!replay.prefills.size)
			index = replay.next->start;
		replay_chunks(&replay, index, &(struct step_load){});
	}
	*misfits = replay.misfits;
	buffer_free(&replay.prefills);
}

/* The jobs that are decoding, summed up. */
struct decoding {
	int32_t count, sharing;
	double context, cached_tokens;
};

/* `sign` is 1 for a job that starts to decode, and -1 for one that ends. */
static void count_decoding(struct decoding *decoding, const struct placed_job *placed, int sign,
			   uint32_t index)
{
	decoding->count += sign;
	decoding->sharing += placed->job->cached_tokens ? sign : 0;
	decoding->context += sign * ((double)placed->job->prompt_tokens + index - placed->first);
	decoding->cached_tokens += sign * placed->job->cached_tokens;
}

/* Call this before the step's chunks are replayed. */
static void add_first_tokens(const struct replay *replay, uint32_t index, struct decoding *decoding)
{
	FOR_EACH_ITEM (const struct prefill, prefill, &replay->prefills)
		if (prefill->placed->first == index)
			count_decoding(decoding, prefill->placed, 1, index);
	for (const struct placed_job *placed = replay->next;
	     placed < replay->end && placed->start == index; placed++)
		if (placed->first == index)
			count_decoding(decoding, placed, 1, index);
}

/* A step follows the one before at once, unless the engine was idle. UNKNOWN if it had no work. */
static int64_t begin_ns_of(const struct replay *replay, uint32_t index, bool was_busy)
{
	if (was_busy)
		return step_at(replay->replica, index - 1)->end_ns;
	return replay->next < replay->end && replay->next->start == index ?
		       replay->next->job->started_ns :
		       UNKNOWN;
}

void replica_reconstruct(const struct replica *replica, const struct chunking *chunking,
			 past_step_handler *handler, void *context)
{
	struct replay replay = start_replay(replica, chunking, SIZE_MAX);
	const struct placed_job *ending = (const struct placed_job *)replica->jobs_by_last.data;
	size_t ended = 0, job_count = ITEM_COUNT(struct placed_job, &replica->jobs);
	struct decoding decoding = {};
	bool lacked_outputs = false;

	for (uint32_t index = 0; index < ITEM_COUNT(struct recorded_step, &replica->steps);
	     index++) {
		const struct recorded_step *recorded = step_at(replica, index);
		int64_t begin_ns =
			begin_ns_of(&replay, index, decoding.count || replay.prefills.size);
		int32_t unknown_outputs =
			recorded->outputs - decoding.count - (int32_t)replica->first_tokens[index];

		decoding.context += decoding.count;

		struct past_step step = { recorded,
					  { { 0, decoding.count, decoding.context },
					    recorded->end_ns,
					    known(begin_ns) ? recorded->end_ns - begin_ns : 0 },
					  .unknown_outputs = MAX(unknown_outputs, 0) };

		add_first_tokens(&replay, index, &decoding);
		/* A job that lacked an output was preempted, and its next step recomputes it. */
		step.is_explained = replay_chunks(&replay, index, &step.timed.load) &&
				    !unknown_outputs && !lacked_outputs && step.timed.ns > 0;
		lacked_outputs = unknown_outputs < 0;
		for (; ended < job_count && ending[ended].last == index; ended++)
			count_decoding(&decoding, &ending[ended], -1, index);
		step.running =
			decoding.count + (int32_t)ITEM_COUNT(struct prefill, &replay.prefills);
		step.sharing = decoding.sharing;
		step.cached_tokens = decoding.cached_tokens;
		step.passed_over = was_queued(&replay, replay.next, index) ? replay.next : NULL;
		if (known(begin_ns) || recorded->outputs)
			handler(context, &step);
	}
	buffer_free(&replay.prefills);
}
