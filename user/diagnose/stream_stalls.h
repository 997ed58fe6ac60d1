/*
 * What stalled a stream after its first token.
 *
 * A stall is a gap between tokens that is far longer than the stream's usual: timeline/gaps.h. The
 * engine's steps of that length are the stalls that the engine caused. The excess of a slow step
 * goes to its own cause (slow_runs.h), and the rest of a step to the prompts that were in it.
 * Stalls that no step explains go to preemption if there was one, and are otherwise left out.
 */
#pragma once

#include "diagnose/cause_table.h"
#include "diagnose/slow_runs.h"

/* Another request's prompt. */
struct stalling_prompt {
	const struct interval *job;
	int64_t ns; /* of the stalled steps in which it was prefilled */
};

struct stream_stalls {
	struct buffer prompts;	   /* struct stalling_prompt */
	struct buffer slow_delays; /* struct slow_delay */
	int64_t prompts_ns;	   /* prompts that shared a step count once */
	int64_t preempted_ns;
};

/* The record must still have its context. */
struct stream_stalls stream_stalls_find(const struct record *record);
void stream_stalls_free(struct stream_stalls *stalls);
/* The costliest reason, as a blame for CAUSE_STREAMS_STALLED. Its cause is CAUSE_NONE if none. */
struct blame stream_blame_find(const struct record *record);
/* When the engine gave the request its last token, or UNKNOWN if its stream had no stall. */
int64_t stalled_stream_end_ns(const struct record *record);

void word_stream_stalls(char to[SENTENCE_BYTES], const struct blame *blame);
void advise_stream_stalls(struct advice *advice, const struct blame *blame);
