/*
 * What the model needs of one server's run: every job, and every step. All times are on the host's
 * clock.
 *
 * To bound its memory, a recording takes a long run in stretches, and keeps only the stretch whose
 * requests waited longest in all.
 */
#pragma once

#include "base/buffer.h"
#include "model/sharing.h"
#include "timeline/record.h"
#include "timeline/run.h"

/* No model has a longer context, so a larger count is from a damaged capture. */
#define MOST_TOKENS (1 << 24)

/* The figures that are predicted for each request. */
enum metric { METRIC_TTFT, METRIC_TPOT, METRIC_MAX_ITL, METRICS };
extern const enum field metric_fields[METRICS];

struct recorded_job {
	int64_t submitted_ns;	   /* UNKNOWN if the request was not seen to reach an engine */
	int64_t started_ns;	   /* when its first step began, or UNKNOWN */
	int64_t first_ns, last_ns; /* in the steps that gave its first and last token, or UNKNOWN */
	int64_t aborted_ns;	   /* UNKNOWN unless it was aborted before its first token */
	struct shared_prompt prompt; /* all zeros unless its tokens were compared */
	/* From its request's record. All are UNKNOWN if the request is only load on the engine. */
	int64_t observed_us[METRICS];
	int32_t prompt_tokens; /* 0 if it is not known */
	int32_t cached_tokens, output_tokens;
	int32_t repeated_tokens; /* about how many began an earlier prompt too, cached or not */
	int32_t outputs;	 /* the steps that gave it a token */
	int32_t rank;
	bool was_preempted, passed_filter;
	bool is_compared; /* its prompt was, so its reuses are known */
	struct reuse reuses[MAX_REUSES];
};

struct recorded_step {
	int64_t end_ns;
	int32_t rank, outputs, running;
	int32_t kv_usage_ppm; /* -1 if it is not known */
};

struct recorded_stretch {
	struct buffer jobs, steps;
	double waited_us; /* the summed TTFT of its requests */
};

struct recording {
	const struct run *run;
	uint32_t run_id;
	struct recorded_stretch worst, current;
	bool is_partial;	 /* the run had more than one stretch */
	bool has_other_waits;	 /* jobs were prefilled elsewhere, or may have been deferred */
	int64_t wall_offset_ns;	 /* add it to a time to get Unix time */
	struct buffer copied_ns; /* int64_t for each rank: the stamp of the last step copied */
};

/* A recording of each server. Set the first two members, and zero the rest. */
struct recordings {
	size_t most_servers, most_jobs; /* the jobs are those of one stretch */
	struct buffer all;		/* struct recording */
	bool has_too_many_servers;	/* the recordings have then been freed */
};

/* Takes every record of each run. A request that is not counted still loads the engine. */
void recordings_add(struct recordings *recordings, const struct record *record,
		    const struct run *run, bool is_counted);
void recordings_free(struct recordings *recordings);
/* The stretch to model. */
const struct recorded_stretch *recording_stretch(const struct recording *recording);
