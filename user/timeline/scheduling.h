/*
 * Whether an engine schedules each step after the last has ended (sync), or while it still runs
 * (async). The server's options are only a hint: releases ignore some of them, and turn async off
 * by themselves. The evidence is a job that was scheduled while the engine was busy.
 *
 * If its first token comes with the very next step, the engine is sync: an async one would have had
 * another step in flight, to end first. A later token is async's sign, but also that of a prompt
 * that was cut into chunks. So it counts only if the prompt cannot have been cut, or if the length
 * of the next step shows whether the prompt was in it.
 */
#pragma once

#include "timeline/steps.h"

/* These are public. */
extern const char *const scheduling_names[SCHEDULING_DEEP + 1];

/* A job that has had its first token. Stamps are on the engine's clock. */
struct first_token {
	int64_t rank, scheduled_ns, sampled_ns;
	int64_t uncached_tokens; /* or UNKNOWN */
};

/*
 * Each of these two sets steps->scheduling. hint is an enum scheduling, or UNKNOWN. It is trusted
 * in a capture whose live run went by the options alone, so that the capture gives the same
 * records.
 */
void scheduling_set_hint(struct steps *steps, int64_t hint, bool is_trusted);
/* Call it once all the steps up to that token have been added. */
void scheduling_learn(struct steps *steps, const struct first_token *job);
/* Whether the engine has shown that steps->scheduling is right. */
bool scheduling_is_observed(const struct steps *steps);
/* That, or the hint is trusted and the engine has shown nothing against it. */
bool scheduling_is_sure(const struct steps *steps);
