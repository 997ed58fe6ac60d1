/*
 * The requests that 'ttft bench --replay' sends: when each arrives, its lengths, and the prefix
 * that its prompt shares with an earlier one. mooncake.h and captured.h make a workload, and
 * symbols.h makes up its prompts.
 */
#pragma once

#include "base/buffer.h"

#define MAX_REPLAYED_REQUESTS 1048576
#define MAX_PROMPT_TOKENS 10000000
/* The parent of a request whose prefix no earlier request holds: see replay_primer_tokens(). */
#define PARENT_PRIMER (-1)

struct replayed_request {
	int64_t arrival_ns;
	int32_t prompt_tokens, output_tokens;
	/* Its first shared_tokens are those of the request at the index parent. */
	int32_t shared_tokens, parent;
};

/* All zeros is empty. */
struct replay_workload {
	struct replayed_request *requests; /* in order of arrival */
	size_t count;
};

/* Gives a request the first tokens of an earlier one. Call this in order of arrival. */
void replay_share(struct replay_workload *workload, size_t index, int32_t parent, int32_t tokens);
/*
 * Makes the first request arrive at 0, and divides the gaps by load. Returns a logged error if the
 * replay would be too long.
 */
int replay_set_pace(struct replay_workload *workload, double load);
/* Call the next two after replay_set_pace(). The mean gap is UNKNOWN if all arrive at once. */
int64_t replay_mean_gap_ns(const struct replay_workload *workload);
void replay_log_outline(const struct replay_workload *workload);

/*
 * The length of the primer, or 0 if none is needed. The primer is an unmeasured request that goes
 * first. It stands for whatever the server had cached before the capture began.
 */
int32_t replay_primer_tokens(const struct replay_workload *workload);
int32_t replay_longest_prompt(const struct replay_workload *workload);
