/* Recognises SGLang's processes, and reads its options. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "engine/options.h"
#include "engine/sglang/sglang.h"

#define RANKED_TITLE "sglang::scheduler_DP"

enum process_kind sglang_process_kind(char *const *argv)
{
	if (!argv[0])
		return PROCESS_NONE;
	if (starts_with(argv[0], "sglang::tokenizer_worker"))
		return PROCESS_FRONT_END;
	/*
	 * Outputs are read here, because the scheduler's own sockets also carry heavy traffic
	 * between ranks and KV caches.
	 */
	if (!strcmp(argv[0], "sglang::detokenizer"))
		return PROCESS_RELAY;
	if (starts_with(argv[0], "sglang::scheduler") ||
	    starts_with(argv[0], "sglang::data_parallel_controller"))
		return PROCESS_BACK_END;
	argv = skip_python(argv);
	if (argv[0] && !strcmp(argv[0], "sglang.launch_server"))
		return PROCESS_LAUNCHER;
	return is_program(argv[0], "sglang") && argv[1] && !strcmp(argv[1], "serve") ?
		       PROCESS_LAUNCHER :
		       PROCESS_NONE;
}

int64_t sglang_rank(char *const *argv)
{
	return argv[0] && starts_with(argv[0], RANKED_TITLE) ?
		       strtol(argv[0] + strlen(RANKED_TITLE), NULL, 10) :
		       UNKNOWN;
}

const char *sglang_config_path(char *const *argv)
{
	return word_after(argv, "--config");
}

int64_t sglang_scheduling(char *const *argv, const struct config *config, const char *version)
{
	(void)version;
	if (parallel_sizes(argv, config).pipeline > 1)
		return SCHEDULING_DEEP;
	if (is_switched_on(argv, config, "--disable-overlap-schedule"))
		return SCHEDULING_SYNC;
	if (sglang_process_kind(argv) != PROCESS_LAUNCHER || (sglang_config_path(argv) && !config))
		return UNKNOWN;
	return SCHEDULING_ASYNC;
}
