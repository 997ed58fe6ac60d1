/* Recognises TensorRT-LLM's processes, and reads its options. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "engine/options.h"
#include "engine/trtllm/trtllm.h"

#define DEFAULT_PORT "8000"
#define MAX_NAME_BYTES 64

static bool is_serve(char *const *argv)
{
	argv = skip_python(argv);
	if (!is_program(argv[0], "trtllm-serve") &&
	    (!argv[0] || strcmp(argv[0], "tensorrt_llm.commands.serve") != 0))
		return false;
	/* 'trtllm-serve disaggregated' is only a proxy in front of other servers. */
	return !argv[1] || strcmp(argv[1], "disaggregated") != 0;
}

enum process_kind trtllm_process_kind(char *const *argv)
{
	const char *program = *skip_python(argv);

	if (!program)
		return PROCESS_NONE;
	if (!strcmp(program, "mpi4py.futures.server") ||
	    starts_with(program, "tensorrt_llm.llmapi.mgmn_"))
		return PROCESS_BACK_END;
	/* Triton's LLM API backend runs the engine in the process of a Python model. */
	if (is_program(program, "triton_python_backend_stub"))
		return PROCESS_FRONT_END;
	return is_serve(argv) || !strcmp(program, "dynamo.trtllm") ? PROCESS_LAUNCHER :
								     PROCESS_NONE;
}

int64_t trtllm_port(char *const *argv)
{
	if (!is_serve(argv))
		return UNKNOWN;
	return strtol(flag_value(argv, "--port") ?: DEFAULT_PORT, NULL, 10) ?: UNKNOWN;
}

const char *trtllm_config_path(char *const *argv)
{
	char *const *flag = find_flag(
		argv, FLAGS("--config", "--extra-llm-api-options", "--extra-engine-args"));

	return flag ? value_of_flag(flag) : NULL;
}

/* Like is_switched_on(), but '--set NAME=VALUE' counts too, and overrides the rest. */
static bool is_on(char *const *argv, const struct config *config, const char *flag)
{
	bool answer = is_switched_on(argv, config, flag);

	for (char *const *argument = argv; *argument; argument++) {
		const char *setting = !strcmp(*argument, "--set")      ? argument[1] :
				      starts_with(*argument, "--set=") ? value_of_flag(argument) :
									 NULL;
		const char *equals = setting ? strchr(setting, '=') : NULL;
		char name[MAX_NAME_BYTES];

		if (equals && is_same_name(text_copy(name, sizeof(name), setting, equals - setting),
					   flag + strlen("--")))
			answer = !strcasecmp(equals + 1, "true");
	}
	return answer;
}

bool trtllm_reports_times(char *const *argv, const struct config *config)
{
	/* A postprocess worker does not pass the times on. */
	return is_on(argv, config, "--return-perf-metrics") &&
	       !number_option(argv, config, FLAGS("--num-postprocess-workers"), 0);
}

int64_t trtllm_scheduling(char *const *argv, const struct config *config, const char *version)
{
	(void)version;
	/*
	 * With these options, the first worker's calls do not show which step gave each response.
	 */
	if (parallel_sizes(argv, config).pipeline > 1 ||
	    is_on(argv, config, "--enable-attention-dp") ||
	    is_on(argv, config, "--enable-early-first-token-response"))
		return SCHEDULING_DEEP;
	if (trtllm_process_kind(argv) != PROCESS_LAUNCHER ||
	    (trtllm_config_path(argv) && !config) || flag_value(argv, "--override-engine-args"))
		return UNKNOWN;
	return is_on(argv, config, "--disable-overlap-scheduler") ? SCHEDULING_SYNC :
								    SCHEDULING_ASYNC;
}
