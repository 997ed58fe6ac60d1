/*
 * Gives jobs their GPU time with no agent, from the engine's own timing of each step. The engine
 * calls a timed step an iteration. Its record has the step's counts of requests and tokens, and the
 * time from the step's first work to its last on one GPU. That time includes sampling, and any wait
 * for the host in between, so every share of it is an estimate.
 *
 * A record does not name its step. It comes with that step's message or with one of the next few,
 * and records keep their order. So a step takes the oldest record whose counts fit its batch, and
 * the records before that one are dropped.
 *
 * An engine that goes idle keeps its last records until it has work again, and requests cannot wait
 * for that. Such a step is taken to be as long as the last timed one if both only decoded, and is
 * otherwise left unattributed.
 */
#pragma once

#include "gpu/pairing.h"

struct iteration {
	int64_t stamp_ns; /* of the message that carried it */
	int64_t prompts, prompt_tokens, decodes, decode_tokens;
	int64_t gpu_ns;
};

/* One rank's records. All zeros is empty. */
struct iterations {
	struct buffer waiting;	/* of struct iteration, oldest first */
	int64_t last_decode_ns; /* the time of the last one that only decoded, or 0 */
	int64_t overdue;	/* the next this many are of steps that could not wait for them */
};

/* Takes an event for which iteration_is_timed() holds. */
void iterations_add(struct iterations *iterations, const struct event *event);
/* Drops the records that no step after this stamp can take. */
void iterations_forget(struct iterations *iterations, int64_t stamp_ns);
/* Shares out the step's time. Returns false if the step has to wait for its record. */
bool iterations_attribute(struct iterations *iterations, struct pending_step *pending,
			  int64_t now_ns);
void iterations_free(struct iterations *iterations);
