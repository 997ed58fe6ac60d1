/* Links, paces and describes the requests of a replay. */
#include "client/replay/workload.h"

#include <errno.h>

#include "base/log.h"
#include "base/text.h"

#define MAX_DAYS 30
#define NS_PER_DAY (86400 * NS_PER_S)

/* Skips parents that only pass the prefix on, so that a prompt is made from few others. */
void replay_share(struct replay_workload *workload, size_t index, int32_t parent, int32_t tokens)
{
	struct replayed_request *requests = workload->requests;

	while (parent != PARENT_PRIMER && requests[parent].shared_tokens >= tokens)
		parent = requests[parent].parent;
	requests[index].parent = parent;
	requests[index].shared_tokens = tokens;
}

static int64_t span_ns(const struct replay_workload *workload)
{
	return workload->requests[workload->count - 1].arrival_ns -
	       workload->requests[0].arrival_ns;
}

int replay_set_pace(struct replay_workload *workload, double load)
{
	int64_t first_ns = workload->requests[0].arrival_ns;
	double days = (double)span_ns(workload) / load / NS_PER_DAY;

	if (days > MAX_DAYS)
		return log_error(
			-E2BIG,
			"the replay would take %.0f days, and the limit is %d; check that a trace's timestamps are in milliseconds, or raise --load",
			days, MAX_DAYS);
	for (size_t i = 0; i < workload->count; i++) {
		int64_t *arrival_ns = &workload->requests[i].arrival_ns;

		*arrival_ns = (int64_t)((double)(*arrival_ns - first_ns) / load);
	}
	return 0;
}

int64_t replay_mean_gap_ns(const struct replay_workload *workload)
{
	return span_ns(workload) ? MAX(span_ns(workload) / (int64_t)(workload->count - 1), 1) :
				   UNKNOWN;
}

void replay_log_outline(const struct replay_workload *workload)
{
	double prompt_tokens = 0, shared_tokens = 0, output_tokens = 0;

	for (size_t i = 0; i < workload->count; i++) {
		prompt_tokens += workload->requests[i].prompt_tokens;
		shared_tokens += workload->requests[i].shared_tokens;
		output_tokens += workload->requests[i].output_tokens;
	}
	log_line(
		"replaying %zu request%s over %.1f s: %.0f prompt tokens, %.0f of them in shared prefixes, and %.0f output tokens",
		workload->count, plural((int64_t)workload->count),
		(double)span_ns(workload) / NS_PER_S, prompt_tokens, shared_tokens, output_tokens);
}

int32_t replay_primer_tokens(const struct replay_workload *workload)
{
	int32_t tokens = 0;

	for (size_t i = 0; i < workload->count; i++)
		if (workload->requests[i].parent == PARENT_PRIMER)
			tokens = MAX(tokens, workload->requests[i].shared_tokens);
	return tokens;
}

int32_t replay_longest_prompt(const struct replay_workload *workload)
{
	int32_t tokens = 0;

	for (size_t i = 0; i < workload->count; i++)
		tokens = MAX(tokens, workload->requests[i].prompt_tokens);
	return tokens;
}
