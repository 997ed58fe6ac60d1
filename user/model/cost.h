/*
 * What a step costs, fitted from a run's own steps.
 *
 * The cost is a sum of terms, none of them negative. A real GPU is not linear in a step's tokens:
 * it has a floor while it is bound by memory, and a CPU gets cheaper per token as the batch grows.
 * So the fit may bend the line at any power of two. It adds one term at a time, the most useful
 * first, and stops when no term helps much. Few terms make the fit safer beyond the steps it saw.
 *
 * Each step's squared error is divided by its cost. Then long steps count for the time that they
 * take, and the fitted costs add up to the time that was observed. Stalls are left out.
 */
#pragma once

#include "base/buffer.h"

#define MAX_COST_TERMS 7
#define STEP_SIZES 36

/* What one step computes. */
struct step_load {
	int32_t prompt_tokens, decodes;
	double decode_context; /* the tokens that the decodes attend to, summed */
	double prompt_context; /* the same for each prompt token */
};

struct timed_step {
	struct step_load load;
	int64_t end_ns, ns;
	double weight; /* how many steps it stands for */
	int32_t replica;
};

enum term_kind {
	TERM_FLOOR,
	TERM_PREFILL, /* for a step with any prompt in it, which may run outside a CUDA graph */
	TERM_DECODES,
	TERM_DECODE_CONTEXT,
	TERM_PROMPT_CONTEXT,
	TERM_TOKENS_ABOVE, /* the tokens past the knee */
	TERM_TOKENS_BELOW,
	TERM_MORE_SEQUENCES, /* those of a step after its first; this is only ever assumed */
};

struct cost_term {
	enum term_kind kind;
	int32_t knee;
	double ns; /* for each unit */
};

struct cost_model {
	size_t term_count;
	struct cost_term terms[MAX_COST_TERMS + 2]; /* two more may be added after the fit */
	/* What each token past the knee is assumed to add, in a step larger than any fitted one. */
	int32_t assumed_knee;
	double assumed_token_ns;
	int32_t samples[STEP_SIZES];	/* how many steps of each size it was given */
	double corrections[STEP_SIZES]; /* as shares of what the terms give */
	double steps;			/* how many were fitted */
	double error;			/* the summed absolute error, over the summed time */
	double noise; /* the same, but mostly of long steps, in which a late stamp matters little */
	int32_t most_tokens, most_decodes;	   /* in a fitted step */
	double most_prompt_work, most_decode_work; /* the same, with attention counted as tokens */
	/* The prompt tokens a second that the fitted steps added to their floor, or NAN. */
	double prompt_tokens_per_s;
	int64_t stall_ns, stall_end_ns; /* of the longest stall; stall_ns is 0 if there was none */
};

/* Takes a buffer of struct timed_step. Returns false if there is nothing to fit. */
bool cost_fit(struct cost_model *cost, const struct buffer *steps);
double cost_of(const struct cost_model *cost, const struct step_load *load);
/*
 * A cost that the run does not rule out. A slowness of -1 gives the cheapest, 0 the fit, and 1 the
 * costliest. They differ most in steps whose cost is assumed.
 */
struct cost_model cost_varied(const struct cost_model *cost, double slowness);
/* Whether the step took so much longer than its cost that it says nothing of the usual step. */
bool step_is_stall(const struct timed_step *step, double cost_ns);
/* A class of steps, by their tokens. Each power of two is the largest of every second class. */
size_t step_size_of(const struct step_load *load);
/*
 * The same, but safe for a step that is larger than any fitted one: twice the work takes at most
 * twice the time.
 */
double cost_at_most(const struct cost_model *cost, const struct step_load *load);
/* What the smallest step costs: one decode with no context. */
double cost_floor_ns(const struct cost_model *cost);

/* Adds a chunk of a prompt, which follows `computed` tokens of it. */
static inline void step_load_add_chunk(struct step_load *load, int32_t computed, int32_t tokens)
{
	load->prompt_tokens += tokens;
	load->prompt_context += tokens * (computed + tokens / 2.0);
}
