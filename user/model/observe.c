/* Infers the scheduler's limits from reconstructed steps. */
#include "model/observe.h"

#include <math.h>

#include "model/select.h"

#define MOST_BUDGET (1 << 18)
#define LEAST_BUDGET_TRIED 64
/* A limit is believed if it misplaces at most one in this many of the prompts that it cuts. */
#define MISFIT_ONE_IN 5
#define LEAST_WITNESSES 3
#define MOST_FULL_BATCHES 256
/* Below this use of the KV cache, in parts per million, rounding would spoil its size. */
#define LEAST_USAGE_PPM 100
/* A size that the options give is used if the observed one is this near to it. */
#define SAME_CACHE 0.05
#define SHARING_TRIALS 4

struct cache_sample {
	double own_tokens, cached_tokens, usage;
	int32_t sharing;
};

struct full_batch {
	double usage;	       /* of the KV cache, or 0 if that is not known */
	int32_t prompt_tokens; /* of the job that waited */
};

static struct misfits misfits_of(const struct buffer *replicas, const struct chunking *chunking)
{
	struct misfits misfits = {};

	FOR_EACH_ITEM (const struct replica, replica, replicas)
		replica_count_misfits(replica, chunking, &misfits);
	return misfits;
}

static int64_t wrong(struct misfits misfits)
{
	return misfits.late + misfits.early;
}

/* The least value of a member of `chunking` at which early less late reaches `margin`. */
static int32_t bisect(const struct buffer *replicas, struct chunking *chunking, int32_t *value,
		      int64_t margin)
{
	int32_t low = 1, high = MOST_BUDGET;

	while (low < high) {
		*value = low + (high - low) / 2;

		struct misfits misfits = misfits_of(replicas, chunking);

		if (misfits.early - misfits.late >= margin)
			high = *value;
		else
			low = *value + 1;
	}
	return low;
}

/* Sets a member of `chunking` to the roundest value that fits, or to NO_LIMIT if any larger does.
 */
static void fit_value(const struct buffer *replicas, struct chunking *chunking, int32_t *value)
{
	int32_t low = bisect(replicas, chunking, value, 0),
		high = bisect(replicas, chunking, value, 1);

	if (high == MOST_BUDGET) {
		*value = NO_LIMIT;
		return;
	}
	/* A job that was not recorded can move either bound a little. */
	low -= low / 100;
	high = MAX(high - 1, low) + high / 100;
	*value = high;
	while ((*value & (*value - 1)) >= low)
		*value &= *value - 1;
}

/* The budget and the threshold are seen together, so each budget is tried with its best threshold.
 */
static struct chunking fit_both(const struct buffer *replicas, struct chunking trial)
{
	struct chunking best = trial;
	int64_t fewest = INT64_MAX;

	for (int32_t budget = MOST_BUDGET; budget >= LEAST_BUDGET_TRIED; budget /= 2) {
		trial.budget = budget < MOST_BUDGET ? budget : NO_LIMIT;
		fit_value(replicas, &trial, &trial.threshold);

		int64_t count = wrong(misfits_of(replicas, &trial));

		best = count < fewest ? trial : best;
		fewest = MIN(count, fewest);
	}
	return best;
}

static void note_observed(struct limits *limits, enum limit limit, int32_t value)
{
	if (!limits->source[limit] && value != NO_LIMIT)
		limit_set(limits, limit, value, SOURCE_OBSERVED);
}

/* The threshold is looked for only if the options are not known, since its default is none. */
void observe_chunking(const struct buffer *replicas, struct limits *limits,
		      struct chunking *chunking)
{
	bool knows_options = false;

	for (enum limit limit = 0; limit < LIMITS; limit++)
		knows_options |= limits->source[limit];
	chunking->budget = limit_or(limits, LIMIT_TOKENS, NO_LIMIT);
	chunking->threshold = limit_or(limits, LIMIT_THRESHOLD, 0) ?: NO_LIMIT;
	if (limits->source[LIMIT_TOKENS])
		return;
	fit_value(replicas, chunking, &chunking->budget);

	struct misfits misfits = misfits_of(replicas, chunking);

	if (!knows_options && wrong(misfits) > misfits.chunked / (4 * MISFIT_ONE_IN)) {
		struct chunking both = fit_both(replicas, *chunking);
		struct misfits with_threshold = misfits_of(replicas, &both);

		if (2 * wrong(with_threshold) + 1 < wrong(misfits)) {
			*chunking = both;
			misfits = with_threshold;
		}
	}
	if (misfits.chunked < LEAST_WITNESSES || wrong(misfits) > misfits.chunked / MISFIT_ONE_IN)
		return;
	note_observed(limits, LIMIT_TOKENS, chunking->budget);
	note_observed(limits, LIMIT_THRESHOLD, chunking->threshold);
}

/* The cache is sampled while nothing starts or ends, since its use is reported a step ahead. */
static void sample_cache(struct observations *observations, const struct past_step *step)
{
	const struct step_load *load = &step->timed.load;
	/* A job's last block is half full on average. */
	double unused = load->decodes * (observations->scheduler->block_tokens / 2.0);
	struct cache_sample sample = { load->decode_context + unused - step->cached_tokens,
				       step->cached_tokens, step->recorded->kv_usage_ppm / 1e6,
				       step->sharing };

	if (step->is_explained && !load->prompt_tokens && step->running == load->decodes &&
	    step->recorded->running == step->running &&
	    step->recorded->kv_usage_ppm >= LEAST_USAGE_PPM)
		buffer_append(&observations->cache_samples, &sample, sizeof(sample));
}

void observations_add(struct observations *observations, const struct past_step *step,
		      bool samples_cache)
{
	const struct step_load *load = &step->timed.load;
	int32_t batch = MAX(step->recorded->running, step->recorded->outputs);

	if (samples_cache)
		sample_cache(observations, step);
	if (batch > observations->largest_batch) {
		observations->largest_batch = batch;
		observations->full_batches.size = 0;
	}
	if (batch < observations->largest_batch || !step->passed_over || load->prompt_tokens ||
	    step->passed_over == observations->last_passed_over ||
	    load->decodes >= observations->scheduler->chunking.budget ||
	    ITEM_COUNT(struct full_batch, &observations->full_batches) == MOST_FULL_BATCHES)
		return;
	observations->last_passed_over = step->passed_over;
	buffer_append(&observations->full_batches,
		      &(struct full_batch){ MAX(step->recorded->kv_usage_ppm, 0) / 1e6,
					    step->passed_over->job->prompt_tokens },
		      sizeof(struct full_batch));
}

/* Returns how much the samples disagree about the size, if prefixes are as distinct as that. */
static double size_cache(const struct buffer *samples, double distinct, double *tokens)
{
	struct buffer sizes = {};

	FOR_EACH_ITEM (const struct cache_sample, sample, samples)
		select_add(&sizes, (sample->own_tokens + prefix_tokens(sample->cached_tokens,
								       sample->sharing, distinct)) /
					   sample->usage);
	*tokens = select_share(&sizes, 0.5);

	double spread = (select_share(&sizes, 0.9) - select_share(&sizes, 0.1)) / *tokens;

	buffer_free(&sizes);
	return spread;
}

static void observe_cache(const struct buffer *samples, struct limits *limits,
			  struct scheduler *scheduler)
{
	double given = limits->source[LIMIT_BLOCKS] ?
			       blocks_to_tokens(scheduler, limits->value[LIMIT_BLOCKS]) :
			       INFINITY;
	double least_spread = INFINITY, tokens;

	scheduler->cache_tokens = given;
	if (ITEM_COUNT(struct cache_sample, samples) < LEAST_WITNESSES)
		return;
	for (int trial = 0; trial <= SHARING_TRIALS; trial++) {
		double distinct = (double)trial / SHARING_TRIALS,
		       spread = size_cache(samples, distinct, &tokens);

		if (spread >= least_spread || !(tokens >= scheduler->block_tokens))
			continue;
		least_spread = spread;
		scheduler->distinct_prefixes = distinct;
		scheduler->cache_tokens = fabs(tokens / given - 1) < SAME_CACHE ? given : tokens;
	}
	if (scheduler->cache_tokens / scheduler->block_tokens < NO_LIMIT - 1)
		note_observed(limits, LIMIT_BLOCKS,
			      (int32_t)lround(scheduler->cache_tokens / scheduler->block_tokens) +
				      1);
}

void observations_finish(struct observations *observations, struct limits *limits,
			 struct scheduler *scheduler)
{
	int witnesses = 0;

	observe_cache(&observations->cache_samples, limits, scheduler);
	FOR_EACH_ITEM (const struct full_batch, batch, &observations->full_batches)
		witnesses += batch->usage + batch->prompt_tokens / scheduler->cache_tokens <
			     1 - SAME_CACHE;
	if (witnesses >= LEAST_WITNESSES)
		note_observed(limits, LIMIT_SEQUENCES, observations->largest_batch);
	scheduler->sequences = limit_or(limits, LIMIT_SEQUENCES, NO_LIMIT);
	buffer_free(&observations->cache_samples);
	buffer_free(&observations->full_batches);
}
