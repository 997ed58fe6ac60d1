/* Fuzzes the readers of a load generator's results, of files of prompts, and of traces. */
#include <stdlib.h>

#include "client/prompts.h"
#include "client/replay/mooncake.h"
#include "client/tools.h"
#include "tests/fuzz/fuzz.h"

static void take(void *context, const struct record *record, int run, int64_t start_us)
{
	(void)run, (void)start_us;
	record_keep(context, record);
}

#define MAX_SPELLED_TOKENS 100000

/* Aborts if a request shares more than it or its parent has, or its parent is not an earlier one.
 */
static void replay_trace(const char *path)
{
	struct replay_workload workload = {};
	struct buffer symbols = {};

	if (!mooncake_read(path, "the input", &workload) && !replay_set_pace(&workload, 1))
		replay_log_outline(&workload);
	for (size_t i = 0, spelled = 0; i < workload.count; i++) {
		const struct replayed_request *request = &workload.requests[i];

		if (request->shared_tokens &&
		    ((size_t)request->parent >= i ||
		     request->shared_tokens >
			     MIN(request->prompt_tokens,
				 workload.requests[request->parent].prompt_tokens)))
			abort();
		if ((spelled += request->prompt_tokens) <= MAX_SPELLED_TOKENS)
			symbols_of_request(&(struct alphabet){ 1, 94, 0, 1 }, &workload, i,
					   &symbols);
	}
	buffer_free(&symbols);
	free(workload.requests);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *path = fuzz_file(data, size);
	struct prompts prompts = { .takes_messages = size % 2 };
	const struct tool *tool = NULL;
	struct record last = {};

	tools_read(path, "the input", take, &last, &tool);
	record_keep(&last, NULL);
	prompts_read(&prompts, path);
	prompts_free(&prompts);
	replay_trace(path);
	return 0;
}
