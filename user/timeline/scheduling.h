/*
 * Observes the engine's scheduling mode. A sync engine schedules each step after the one before has
 * ended. An async engine does so while the one before still runs, and a deep one has more than two
 * steps in flight. The server's options are only a hint, because some releases ignore them, or turn
 * async off by themselves.
 *
 * The evidence comes from jobs that were scheduled while the engine was busy:
 *
 * - If the job's first token comes with the very next step, that is a sign of sync. An async engine
 *   would have had another step to finish first.
 * - A later token is a sign of async, unless the prompt may have been cut into chunks. So it counts
 *   only if the prompt fits in one step.
 * - For a prompt that prefills alone, the steps' lengths show which one held it: the next step if
 *   the engine is sync, and the one after if it is async.
 * - Two schedulings with no step ending between them are a sign of async.
 *
 * One sign confirms the hint, and three overrule it. Until the mode is confirmed, any start that
 * depends on it is an estimate.
 */
#pragma once

#include "timeline/steps.h"

/* As outputs spell them. */
extern const char *const scheduling_names[SCHEDULING_DEEP + 1];

/* A job that has had its first token. Stamps are on the engine's clock. */
struct first_token {
	int64_t rank, scheduled_ns, sampled_ns;
	int64_t uncached_tokens; /* or UNKNOWN */
};

/*
 * hint is an enum scheduling, or UNKNOWN. It is trusted only in a capture from a release of ttft
 * that went by the options alone, so that such a capture still gives the same records.
 */
void scheduling_set_hint(struct steps *steps, int64_t hint, bool is_trusted);
/* Takes one job's evidence. Call this once all the steps up to its token have been added. */
void scheduling_learn(struct steps *steps, const struct first_token *job);
/* Whether the engine has shown that steps->scheduling is right. */
bool scheduling_is_observed(const struct steps *steps);
/* Whether the mode is observed, or the hint is trusted and nothing has contradicted it. */
bool scheduling_is_sure(const struct steps *steps);
