/*
 * Which jobs were in each step's batch, so that the GPU stage can share the step's time among them.
 * An engine reports only the jobs that got a token from a step. The steps in which a job's prompt
 * was computed are therefore added later, from its marks, as spans. Stamps are on the engine's
 * clock.
 */
#pragma once

#include "base/buffer.h"
#include "timeline/steps.h"

#define MAX_BATCH_OUTPUTS (1024 * 1024) /* kept for each rank */

enum phase { PHASE_PREFILL, PHASE_SAMPLE, PHASE_DECODE, PHASES };

/*
 * One job's GPU time. It is freed when the job has gone, and so has every step of its whose GPU
 * time is not yet attributed. batches.c writes references and the count of expected steps. All the
 * rest is the GPU stage's output, which split/gpu.c reads.
 */
struct gpu_time {
	int references;
	double gpu_ns[PHASES]; /* summed over devices */
	bool estimated[PHASES];
	bool is_by_engine[PHASES]; /* some step has only the engine's own time, and no agent's */
	double timed_tokens;	   /* the job's tokens in such steps */
	int64_t steps_expected[PHASES], steps_attributed[PHASES];

	/* The job's prefill, on the host's clock. Each step counts by its slowest device. */
	int64_t started_ns, prefilled_ns, counted_until_ns;
	bool start_is_guess, prefilled_is_guess;
	bool has_sample; /* the sampling of its first token was told from the forward pass */
	double own_ns;	 /* the GPU ran this job's work */
	int64_t busy_ns; /* it ran any work */

	/* Where the engine hides steps, the job's passes are counted in their place. */
	bool is_by_passes; /* those of its prefill have been found */
	bool may_lack_passes;
	int64_t decode_passes;
};

struct gpu_time *gpu_time_new(void);
void gpu_time_release(struct gpu_time *gpu_time);

/* Consecutive steps in which a job's prompt was computed. */
struct span {
	struct gpu_time *gpu_time;
	int64_t rank, scheduled_ns;
	int64_t from_ns, until_ns; /* they ended after from_ns, and up to until_ns */
	int64_t steps, skipped_ns; /* their count; the stamp of one that turned out empty */
	double tokens;
	enum phase phase; /* decode, if it is computed again after a preemption */
	bool is_first;	  /* of its job's spans */
	bool gives_token; /* its last step does; if not, the job was preempted */
	bool was_sought;  /* the GPU stage has looked for its passes */
	struct span *prev, *next;
};

struct batch_member {
	struct gpu_time *gpu_time; /* NULL for a job that ttft does not know */
	struct span *span;	   /* NULL for a plain decode */
	double tokens;
	bool opens_span, gets_token;
};

struct batch {
	struct buffer members;	       /* of struct batch_member */
	int64_t outputs, last_outputs; /* all of them, and those that ended their job */
	int64_t hidden;		       /* running jobs that have not yet shown they were in it */
	int64_t scheduled_ns;	       /* when its latest span was scheduled, or UNKNOWN */
};

#define FOR_EACH_MEMBER(member, batch) \
	FOR_EACH_ITEM (const struct batch_member, member, &(batch)->members)

/* All zeros is empty. Nothing is kept until batches_enable(). */
struct batches {
	bool enabled;
	struct span *spans;
	struct buffer outputs[MAX_RANKS];
	uint64_t abort_count;
	int64_t aborts_ns[1024]; /* a ring of the latest, on the host's clock */
};

void batches_enable(struct batches *batches);
void batches_free(struct batches *batches);
/* Takes an EVENT_OUTPUT that holds a token. gpu_time may be NULL. */
void batches_add_output(struct batches *batches, const struct event *output,
			struct gpu_time *gpu_time, bool is_first);
void batches_add_abort(struct batches *batches, int64_t time_ns);
/*
 * Whether a job was aborted between these times. An engine drops an aborted job before it reports
 * the job's last step, so that step's count of running jobs is too low.
 */
bool batches_any_abort(const struct batches *batches, int64_t from_ns, int64_t until_ns);
/* The span's tokens are taken to be spread evenly over its steps. */
void batches_add_span(struct batches *batches, const struct steps *steps, struct span span);

/* Fills in what is known of a step's batch. The members are valid until batches_forget(). */
void batches_gather(const struct batches *batches, const struct steps *steps, int64_t rank,
		    const struct step *step, struct batch *batch);
/* Removes a step that ran nothing from the spans that seemed to begin with it. */
void batches_skip(const struct batch *batch, const struct step *step);
/* Gives a span the start and the count of steps that the GPU's passes have shown. */
void batches_place_span(struct span *span, int64_t from_ns, int64_t steps);
/* Drops the rank's spans and outputs that no step after this stamp needs. */
void batches_forget(struct batches *batches, const struct steps *steps, int64_t rank,
		    int64_t stamp_ns);
