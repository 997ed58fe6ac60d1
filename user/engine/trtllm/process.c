/* Recognises TensorRT-LLM's processes, and reads its options. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "engine/options.h"
#include "engine/trtllm/trtllm.h"

#define DEFAULT_PORT "8000"

enum process_kind trtllm_process_kind(char *const *argv)
{
	argv = skip_python(argv);
	if (!argv[0])
		return PROCESS_NONE;
	if (!strcmp(argv[0], "mpi4py.futures.server") ||
	    starts_with(argv[0], "tensorrt_llm.llmapi.mgmn_"))
		return PROCESS_BACK_END;
	if (!is_program(argv[0], "trtllm-serve") &&
	    strcmp(argv[0], "tensorrt_llm.commands.serve") != 0)
		return PROCESS_NONE;
	/* 'trtllm-serve disaggregated' is only a proxy in front of other servers. */
	return argv[1] && !strcmp(argv[1], "disaggregated") ? PROCESS_NONE : PROCESS_LAUNCHER;
}

int64_t trtllm_port(char *const *argv)
{
	if (trtllm_process_kind(argv) != PROCESS_LAUNCHER)
		return UNKNOWN;
	return strtol(flag_value(argv, "--port") ?: DEFAULT_PORT, NULL, 10) ?: UNKNOWN;
}

const char *trtllm_config_path(char *const *argv)
{
	return flag_value(argv, "--config") ?: flag_value(argv, "--extra-llm-api-options");
}

int64_t trtllm_scheduling(char *const *argv, const struct config *config, const char *version)
{
	(void)version;
	/*
	 * With these options, the first worker's calls do not show which step gave each response.
	 */
	if (parallel_sizes(argv, config).pipeline > 1 ||
	    is_switched_on(argv, config, "--enable-attention-dp") ||
	    is_switched_on(argv, config, "--enable-early-first-token-response"))
		return SCHEDULING_DEEP;
	if (trtllm_process_kind(argv) != PROCESS_LAUNCHER || (trtllm_config_path(argv) && !config))
		return UNKNOWN;
	return is_switched_on(argv, config, "--disable-overlap-scheduler") ? SCHEDULING_SYNC :
									     SCHEDULING_ASYNC;
}
