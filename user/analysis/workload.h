/* The load during a run, as one side's records show it: models, lengths and rates. */
#pragma once

#include "base/buffer.h"
#include "timeline/record.h"

#define MAX_MODELS 4
#define MAX_LENGTHS 32 /* of a sweep */

/* The count, range and sum of some values. */
struct extent {
	int64_t count, least, most;
	double sum;
};

/* One prompt length of a sweep. */
struct length {
	int64_t asked_tokens, requests, median_ttft_us;
	struct extent prompts;
	struct buffer ttfts_us;
};

/* All zeros is empty. */
struct workload {
	char *models[MAX_MODELS];
	bool has_more_models;
	bool is_scattered; /* its runs did not overlap in time, so it has no rate */
	struct extent prompts, outputs, starts_us, totals_us;
	int64_t last_end_us;
	double cached_tokens, cacheable_tokens; /* of the records that have both counts */
	struct length lengths[MAX_LENGTHS];
	size_t length_count;
};

void workload_add(struct workload *workload, const struct record *record);
/* Works out the medians, and puts the lengths in order. */
void workload_finish(struct workload *workload);
void workload_free(struct workload *workload);

/* These give NAN for what is unknown. */
double extent_mean(const struct extent *extent);
double workload_arrivals_per_s(const struct workload *workload);
/* From the first arrival to the last end. */
double workload_span_s(const struct workload *workload);
double workload_mean_in_flight(const struct workload *workload);
double workload_cache_hit_share(const struct workload *workload);
/* The median TTFT at that length of a sweep, divided by that at the length before. */
double workload_growth(const struct workload *workload, size_t length);
