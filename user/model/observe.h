/*
 * Finds the limits that a server's options do not give. Their defaults depend on the GPU and the
 * release, so a limit is known only if the steps show it:
 *
 * - The budget and the threshold are the values with which the replayed prompts end in the steps
 *   that gave their first tokens. Of several that do, the roundest is taken.
 * - The KV cache is the tokens that the running jobs hold, divided by the share of it in use.
 * - The cap on sequences is the largest batch, if jobs waited beside it with tokens and cache to
 *   spare.
 */
#pragma once

#include "model/simulate.h"

/* What the reconstructed steps show. Set the first member, and zero the rest. */
struct observations {
	const struct scheduler *scheduler;
	struct buffer cache_samples;
	int32_t largest_batch;
	struct buffer full_batches; /* a sample of the waits beside a batch of that size */
	const struct placed_job *last_passed_over;
};

/* Sets the budget and the threshold, in both `limits` and `chunking`. */
void observe_chunking(const struct buffer *replicas, struct limits *limits,
		      struct chunking *chunking);
/* Takes each reconstructed step. Only those with `samples_cache` count towards the cache's size. */
void observations_add(struct observations *observations, const struct past_step *step,
		      bool samples_cache);
/* Sets the KV cache and the cap on sequences, in both `limits` and `scheduler`. */
void observations_finish(struct observations *observations, struct limits *limits,
			 struct scheduler *scheduler);
