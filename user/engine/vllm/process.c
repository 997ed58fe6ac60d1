/* What a vLLM's command lines say. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "engine/options.h"
#include "engine/vllm/vllm.h"

/* The release 0.N from which async scheduling is the default. */
#define ASYNC_BY_DEFAULT_MINOR 14

static bool is_serve(char *const *argv)
{
	return argv[0] && !strcmp(argv[0], "serve");
}

static bool is_launcher(char *const *argv)
{
	if (is_program(argv[0], "vllm") || is_program(argv[0], "vllm-rs"))
		return is_serve(argv + 1);
	argv = skip_python(argv);
	if (*argv && !strcmp(*argv, "dynamo.vllm"))
		return true;
	if (*argv && starts_with(*argv, "vllm.entrypoints."))
		return ends_with(*argv, "api_server") || is_serve(argv + 1);
	return is_program(*argv, "vllm") && is_serve(argv + 1);
}

enum process_role vllm_role(char *const *argv)
{
	/* A title is PREFIX::NAME, and users can change the prefix. */
	const char *title = argv[0] ? strstr(argv[0], "::") : NULL;

	if (title && starts_with(title, "::APIServer"))
		return ROLE_FRONT_END;
	if (title && (starts_with(argv[0], "VLLM::") || starts_with(title, "::EngineCore") ||
		      starts_with(title, "::DPCoordinator")))
		return ROLE_BACK_END;
	if (argv[0] && is_launcher(argv))
		return ROLE_LAUNCHER;
	return is_program(argv[0], "vllm-rs") ? ROLE_FRONT_END : ROLE_NONE;
}

/* As in VLLM::EngineCore_DP1 and VLLM::Worker_DP1_TP0. */
int64_t vllm_rank(char *const *argv)
{
	const char *title = argv[0] ? strstr(argv[0], "::") : NULL;
	const char *rank = title ? strstr(title, "_DP") : NULL;

	return rank && isdigit((unsigned char)rank[3]) ? strtol(rank + 3, NULL, 10) : UNKNOWN;
}

const char *vllm_config_path(char *const *argv)
{
	return flag_value(argv, "--config");
}

static int64_t is_async(char *const *argv, const char *config, const char *version)
{
	const char *on = config_value(config, "async-scheduling");
	const char *off = config_value(config, "no-async-scheduling");
	char *rest;

	if (flag_value(argv, "--no-async-scheduling") || (version && strstr(version, "+cpu")))
		return false;
	if (flag_value(argv, "--async-scheduling"))
		return true;
	if (on || yaml_is_true(off))
		return yaml_is_true(on);
	/* A build with no tag calls itself 0.1.devN. */
	if (!version || starts_with(version, "0.1.dev") || (vllm_config_path(argv) && !config))
		return UNKNOWN;
	return strtol(version, &rest, 10) > 0 ||
	       (*rest == '.' && strtol(rest + 1, NULL, 10) >= ASYNC_BY_DEFAULT_MINOR);
}

int64_t vllm_scheduling(char *const *argv, const char *config, const char *version)
{
	/* A program that embeds the engine sets its options where they cannot be seen. */
	if (vllm_role(argv) != ROLE_LAUNCHER)
		version = NULL;

	int64_t async = is_async(argv, config, version);

	if (parallel_sizes(argv, config).pipeline > 1 ||
	    (async && number_option(argv, config, "--async-scheduling-depth") > 2))
		return SCHEDULING_DEEP;
	return !known(async) ? UNKNOWN : async ? SCHEDULING_ASYNC : SCHEDULING_SYNC;
}
