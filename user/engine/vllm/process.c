/* Recognises vLLM's processes, and reads its options. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "engine/options.h"
#include "engine/vllm/vllm.h"

/* Each is the N of a release 0.N. */
#define ASYNC_BY_DEFAULT_SINCE 14
#define MODULE_READS_FALSE_SINCE 28
#define ASYNC_WITH_ANY_DRAFTER_SINCE 33
#define SERVE_IGNORES_FALSE_UNTIL 36 /* the newest that was checked */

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
		return ends_with(*argv, "api_server") || ends_with(*argv, "grpc_server") ||
		       is_serve(argv + 1);
	return is_program(*argv, "vllm") && is_serve(argv + 1);
}

enum process_kind vllm_process_kind(char *const *argv)
{
	/* A title is PREFIX::NAME, and users can change the prefix. */
	const char *title = argv[0] ? strstr(argv[0], "::") : NULL;

	if (title && starts_with(title, "::APIServer"))
		return PROCESS_FRONT_END;
	if (title && (starts_with(argv[0], "VLLM::") || starts_with(title, "::EngineCore") ||
		      starts_with(title, "::DPCoordinator")))
		return PROCESS_BACK_END;
	if (argv[0] && is_launcher(argv))
		return PROCESS_LAUNCHER;
	return is_program(argv[0], "vllm-rs") ? PROCESS_FRONT_END : PROCESS_NONE;
}

/* As in VLLM::EngineCore_DP1 and VLLM::Worker_DP1_TP0. */
int64_t vllm_rank(char *const *argv)
{
	const char *title = argv[0] ? strstr(argv[0], "::") : NULL;
	const char *rank = title ? strstr(title, "_DP") : NULL;

	return rank && isdigit((unsigned char)rank[3]) ? strtol(rank + 3, NULL, 10) : UNKNOWN;
}

/* A headless vLLM runs engines for the front end of another vLLM. */
bool vllm_is_dependent(char *const *argv, char *const *outer)
{
	(void)outer;
	return flag_value(argv, "--headless");
}

const char *vllm_config_path(char *const *argv)
{
	return word_after(argv, "--config");
}

/* The N of release 0.N, INT64_MAX from 1.0 on, or UNKNOWN. */
static int64_t release_of(const char *version)
{
	char *rest;

	/* A build with no tag calls itself 0.1.devN. */
	if (!version || starts_with(version, "0.1.dev"))
		return UNKNOWN;
	if (strtol(version, &rest, 10) > 0)
		return INT64_MAX;
	return *rest == '.' ? strtol(rest + 1, NULL, 10) : UNKNOWN;
}

static bool has_drafter(char *const *argv, const struct config *config)
{
	const char *const *flags =
		FLAGS("--speculative-config", "-sc", "--spec-method", "--spec-model");

	for (char *const *argument = argv; *argument; argument++)
		if (starts_with(*argument, "--speculative") || starts_with(*argument, "-sc."))
			return true;
	return find_flag(argv, flags) || known(find_key(config, flags));
}

static bool has_other_executor(char *const *argv, const struct config *config)
{
	static const char flag[] = "--distributed-executor-backend";
	int64_t key = find_key(config, FLAGS(flag));
	const char *name = flag_value(argv, flag) ?: known(key) ? config_text(config, key) : NULL;

	return name && strcmp(name, "mp") != 0 && strcmp(name, "uni") != 0;
}

/* vLLM falls back to sync for some executors and drafters, and each release has its own list. */
static int64_t is_async_by_default(char *const *argv, const struct config *config, int64_t release)
{
	if (!known(release))
		return UNKNOWN;
	if (release < ASYNC_BY_DEFAULT_SINCE)
		return false;
	if (has_other_executor(argv, config) ||
	    (release < ASYNC_WITH_ANY_DRAFTER_SINCE && has_drafter(argv, config)))
		return UNKNOWN;
	return true;
}

/*
 * Whether "async-scheduling: false" in a config file has any effect, or UNKNOWN. vLLM turns a false
 * key into --no-KEY only if the parser that loads the file has that flag. The parser of api_server
 * has it. That of 'vllm serve' does not, because the flags belong to its subcommand.
 */
static int64_t reads_false(char *const *argv, int64_t release)
{
	char *const *program = skip_python(argv);

	if (!known(release) || !*program)
		return UNKNOWN;
	if (release < MODULE_READS_FALSE_SINCE)
		return false;
	if (is_serve(program + 1))
		return release <= SERVE_IGNORES_FALSE_UNTIL ? false : UNKNOWN;
	return ends_with(*program, "api_server") ? true : UNKNOWN;
}

static int64_t is_async(char *const *argv, const struct config *config, const char *version)
{
	char *const *flag = find_flag(argv, FLAGS("--async-scheduling", "--no-async-scheduling"));
	int64_t release = release_of(version), async = is_async_by_default(argv, config, release);
	const char *key;

	if (version && strstr(version, "+cpu"))
		return false;
	if (flag)
		return !starts_with(*flag, "--no");
	if (vllm_config_path(argv) && !config)
		return UNKNOWN;
	for (size_t i = 0; (key = config_key(config, i)); i++) {
		int64_t value = config_boolean(config, i);

		if (value == true && is_same_name(key, "async-scheduling"))
			async = true;
		else if (value == true && is_same_name(key, "no-async-scheduling"))
			async = false;
		else if (!value && async && !strcmp(key, "async-scheduling") &&
			 reads_false(argv, release))
			async = known(reads_false(argv, release)) ? false : UNKNOWN;
	}
	return async;
}

int64_t vllm_scheduling(char *const *argv, const struct config *config, const char *version)
{
	/*
	 * A program that embeds vLLM sets options in code, so the release's default says nothing.
	 */
	if (vllm_process_kind(argv) != PROCESS_LAUNCHER)
		version = NULL;

	int64_t async = is_async(argv, config, version);

	if (parallel_sizes(argv, config).pipeline > 1 ||
	    (async && number_option(argv, config, FLAGS("--async-scheduling-depth"), 2) > 2))
		return SCHEDULING_DEEP;
	return !known(async) ? UNKNOWN : async ? SCHEDULING_ASYNC : SCHEDULING_SYNC;
}

/* A release that is not known is taken to be a recent one. */
struct scheduler_habits vllm_habits(const char *version)
{
	int64_t release = known(release_of(version)) ? release_of(version) : INT64_MAX;

	return (struct scheduler_habits){ .reserves_prompt = release >= 19,
					  .lifts_threshold_when_alone = release >= 31 };
}
