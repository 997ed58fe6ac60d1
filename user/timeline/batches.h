/*
 * Who was in each step. A step's message names only the jobs that got a token, so a job's prefill
 * steps are filled in later, from its marks. All stamps are on the engine's clock.
 */
#pragma once

#include "base/buffer.h"
#include "timeline/steps.h"

#define MAX_BATCH_OUTPUTS (1024 * 1024) /* kept for each rank */

enum phase { PHASE_PREFILL, PHASE_SAMPLE, PHASE_DECODE, PHASES };

/* One job's part of the GPU. It lasts as long as the job, or any step that has yet to pay in. */
struct gpu_time {
	int references;
	double gpu_ns[PHASES]; /* summed over devices */
	bool estimated[PHASES];
	int64_t steps_due[PHASES], steps_paid[PHASES];

	/* On the host's clock, and of each step's slowest device. */
	int64_t started_ns, prefilled_ns, counted_until_ns;
	bool start_is_guess, prefilled_is_guess;
	bool is_dated_only; /* it has those two times, and no shares */
	double own_ns;
	int64_t busy_ns;
};

struct gpu_time *gpu_time_new(void);
void gpu_time_release(struct gpu_time *gpu_time);

/* Steps in a row in which a job's prompt was computed. */
struct span {
	struct gpu_time *gpu_time;
	int64_t rank, scheduled_ns;
	int64_t from_ns, until_ns; /* those steps ended after the one, and up to the other */
	int64_t steps, skipped_ns; /* the stamp of one that turned out to be empty */
	double tokens;
	enum phase phase; /* decode, if it is computed again after a preemption */
	bool is_first, gives_token;
	struct span *prev, *next;
};

struct batch_member {
	struct gpu_time *gpu_time; /* NULL for a job that ttft does not know */
	struct span *span;	   /* NULL for a plain decode */
	double tokens;
	bool opens_span, gets_token;
};

struct batch {
	struct buffer members; /* struct rider */
	int64_t outputs, last_outputs;
	int64_t hidden;	      /* jobs that the engine counted as running, and none has shown */
	int64_t scheduled_ns; /* the latest at which a rider was, or UNKNOWN */
};

#define FOR_EACH_MEMBER(member, batch) \
	FOR_EACH_ITEM (const struct batch_member, member, &(batch)->members)

/* All zeros. Nothing is kept until it is enabled. */
struct batches {
	bool enabled;
	struct span *spans;
	struct buffer outputs[MAX_RANKS];
	uint64_t abort_count;
	int64_t aborts_ns[1024]; /* the latest, on the host's clock */
};

void batches_enable(struct batches *batches);
void batches_free(struct batches *batches);
/* An output that holds a token. account may be NULL. */
void batches_add_output(struct batches *batches, const struct event *output,
			struct gpu_time *gpu_time, bool is_first);
void batches_add_abort(struct batches *batches, int64_t time_ns);
/* An aborted job is dropped before its last step is reported, so it is not counted as running. */
bool batches_any_abort(const struct batches *batches, int64_t from_ns, int64_t until_ns);
/* Its tokens are spread evenly over its steps. */
void batches_add_span(struct batches *batches, const struct steps *steps, struct span span);

/* What is known so far. The riders last until the next batches_forget(). */
void batches_gather(const struct batches *batches, const struct steps *steps, int64_t rank,
		    const struct step *step, struct batch *batch);
/* Takes a step that ran nothing out of the spans that open with it. */
void batches_skip(const struct batch *batch, const struct step *step);
/* Drops all of that rank's that no step after that stamp needs. */
void batches_forget(struct batches *batches, const struct steps *steps, int64_t rank,
		    int64_t stamp_ns);
