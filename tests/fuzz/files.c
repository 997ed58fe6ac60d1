/* Fuzzes the readers of a load generator's results, and of files of prompts. */
#include "client/prompts.h"
#include "client/tools.h"
#include "tests/fuzz/fuzz.h"

static void take(void *context, const struct record *record, int run, int64_t start_us)
{
	(void)run, (void)start_us;
	record_keep(context, record);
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
	return 0;
}
