/*
 * Works out what each recorded step of one replica computed.
 *
 * An engine says when each job started and had its first and last token, but not how it cut prompts
 * into chunks. So the chunks are replayed: in each step the decodes take one token of the budget
 * each, and the prompts share the rest in the order in which they started. If the budget and the
 * threshold are right, each prompt then ends in the step that gave its first token.
 */
#pragma once

#include "model/cost.h"
#include "model/recording.h"

#define NO_LIMIT INT32_MAX

struct placed_job {
	const struct recorded_job *job;
	uint32_t start, first, last; /* indexes of steps */
};

/* The recorded jobs and steps of one data-parallel rank. */
struct replica {
	struct buffer steps;	    /* struct recorded_step, in order */
	struct buffer jobs;	    /* struct placed_job, in the order in which they started */
	struct buffer jobs_by_last; /* the same, in the order in which they ended */
	uint32_t *first_tokens;	    /* for each step: how many jobs had their first token in it */
};

struct chunking {
	int32_t budget, threshold; /* or NO_LIMIT */
	bool lifts_threshold_when_alone;
};

/* How many prompts a replay ends in the wrong step. */
struct misfits {
	int64_t late, early;
	int64_t chunked; /* prompts that were seen to take several steps */
};

struct past_step {
	const struct recorded_step *recorded;
	struct timed_step timed;
	bool is_explained;	 /* the known jobs account for all that it did */
	int32_t unknown_outputs; /* tokens of jobs that were not recorded */
	int32_t running;	 /* known jobs that had started, and did not end in this step */
	int32_t sharing;	 /* those of them that had a cached prefix */
	double cached_tokens;	 /* in those prefixes */
	const struct placed_job *passed_over; /* the next job to start, if it was waiting by then */
};

typedef void past_step_handler(void *context, const struct past_step *step);

void replica_init(struct replica *replica, const struct recorded_stretch *stretch, int32_t rank);
void replica_free(struct replica *replica);
/* Adds to `misfits`. To bound its cost, it replays only the first few thousand prompts. */
void replica_count_misfits(const struct replica *replica, const struct chunking *chunking,
			   struct misfits *misfits);
/* Passes on every step that computed anything. */
void replica_reconstruct(const struct replica *replica, const struct chunking *chunking,
			 past_step_handler *handler, void *context);
