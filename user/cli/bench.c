#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/commands.h"
#include "session/bench_session.h"
#include "client/load.h"
#include "cli/options/parse.h"

#define DEFAULT_REQUESTS 20
#define DEFAULT_WARM_UP 2
#define DEFAULT_TIMEOUT_NS (600 * NS_PER_S)
#define MAX_PROMPT_TOKENS 10000000

enum {
	KEY_API = FIRST_OWN_KEY,
	KEY_MODEL,
	KEY_PROMPT_TOKENS,
	KEY_PROMPTS,
	KEY_SHARED_PREFIX,
	KEY_MAX_TOKENS,
	KEY_REQUESTS,
	KEY_CONCURRENCY,
	KEY_RATE,
	KEY_WARM_UP,
	KEY_SEED,
	KEY_EXTRA_BODY,
	KEY_TIMEOUT,
	KEY_CACERT,
};

/* clang-format off */
static const struct argp_option own_options[] = {
	{ NULL, 0, NULL, 0, "The server (its key is read from TTFT_API_KEY, or else from OPENAI_API_KEY "
		"or ANTHROPIC_API_KEY):" },
	{ "api", KEY_API, "NAME", 0, API_NAMES " (as the URL ends, or chat)" },
	{ "model", KEY_MODEL, "NAME", 0, "the model to ask for (the first that it lists)" },
	{ "header", 'H', "'NAME: VALUE'", 0, "send this header too; repeat it to add more" },
	{ "extra-body", KEY_EXTRA_BODY, "JSON", 0, "set these fields in each request; null drops one" },
	{ "timeout", KEY_TIMEOUT, "TIME", 0, "give a request up after this long (10m)" },
	{ "cacert", KEY_CACERT, "FILE", 0, "trust this certificate authority" },
	{ "insecure", 'k', NULL, 0, "trust any certificate" },
	{ NULL, 0, NULL, 0, "The load:" },
	{ "prompt-tokens", KEY_PROMPT_TOKENS, "N,...", 0, "the lengths to try (512,2048,8192)" },
	{ "prompts", KEY_PROMPTS, "FILE", 0, "send the prompts of a JSON lines file instead" },
	{ "shared-prefix", KEY_SHARED_PREFIX, "N", 0, "begin every prompt with the same N tokens" },
	{ "max-tokens", KEY_MAX_TOKENS, "N", 0, "the longest reply (1)" },
	{ "requests", KEY_REQUESTS, "N", 0, "how many, of each length (20, or the file's)" },
	{ "concurrency", KEY_CONCURRENCY, "N", 0, "keep N in flight (1)" },
	{ "rate", KEY_RATE, "R", 0, "instead start R a second, at random, whatever the server does" },
	{ "warmup", KEY_WARM_UP, "N", 0, "first send N of each length, and do not count them (2)" },
	{ "seed", KEY_SEED, "N", 0, "repeat a run's prompts and times, which a cache may remember" },
	{},
};
/* clang-format on */

struct bench {
	struct endpoint_options server;
	struct plan plan;
	const char *prompts_path;
};

static int64_t count_from_0(const char *option, const char *text, int64_t most)
{
	return strcmp(text, "0") ? options_number(option, text, most) : 0;
}

/* A comma parts two lengths, but between these two it could also be a thousands separator. */
static void check_comma(const char *left, const char *right, bool are_whole_list)
{
	if (strlen(left) > 3 || strlen(right) != 3 || strspn(right, "0123456789") != 3)
		return;

	int64_t first = strtoll(left, NULL, 10), second = strtoll(right, NULL, 10);
	int64_t joined = first * 1000 + second;
	bool is_power_of_2 = !(joined & (joined - 1));

	/* As in 2,048 and 16,384. Lists like 8,128 are as common as numbers like 1,500. */
	if (second < 100 || is_power_of_2)
		exit(log_error(EXIT_USAGE,
			       "--prompt-tokens takes a list, so '%s,%s' is unclear; write %" PRId64
			       " for one length, or '%" PRId64 ", %" PRId64 "' for two",
			       left, right, joined, first, second));
	if (first < 100 || are_whole_list)
		log_line("--prompt-tokens %s,%s is taken as two lengths; for one, write %" PRId64,
			 left, right, joined);
}

static void take_lengths(struct plan *plan, char *list)
{
	plan->length_count = 0;
	for (const char *item, *previous = NULL; (item = strsep(&list, ",")); previous = item) {
		if (plan->length_count == MAX_PLANNED_LENGTHS)
			exit(log_error(EXIT_USAGE, "too many lengths; give at most %d",
				       MAX_PLANNED_LENGTHS));
		if (previous)
			check_comma(previous, item, plan->length_count == 1 && !list);
		plan->lengths[plan->length_count++] =
			options_number("--prompt-tokens", item, MAX_PROMPT_TOKENS);
	}
}

static int64_t mean_gap_ns(const char *text)
{
	char *rest;
	double rate = strtod(text, &rest);

	if ((*rest && strcmp(rest, "/s") != 0) || !(rate >= 0.001 && rate <= 1e6))
		exit(log_error(
			EXIT_USAGE,
			"--rate cannot be '%s'; give requests a second, from 0.001 to 1000000",
			text));
	return (int64_t)(NS_PER_S / rate + 0.5);
}

static void add_header(struct endpoint_options *server, const char *header)
{
	size_t count = 0;

	while (server->headers[count])
		count++;
	if (count == MAX_HEADERS)
		exit(log_error(EXIT_USAGE, "too many headers; give at most %d", MAX_HEADERS));
	server->headers[count] = header;
}

static void take_option(void *context, int key, char *value)
{
	struct bench *bench = context;
	struct endpoint_options *server = &bench->server;
	struct plan *plan = &bench->plan;

	switch (key) {
	case KEY_API:
		server->api = value;
		break;
	case KEY_MODEL:
		server->model = value;
		break;
	case 'H':
		add_header(server, value);
		break;
	case KEY_EXTRA_BODY:
		server->extra_body = value;
		break;
	case KEY_TIMEOUT:
		server->timeout_ns = options_length("--timeout", value);
		break;
	case KEY_CACERT:
		server->ca_path = value;
		break;
	case 'k':
		server->is_insecure = true;
		break;
	case KEY_PROMPT_TOKENS:
		take_lengths(plan, value);
		break;
	case KEY_PROMPTS:
		bench->prompts_path = value;
		break;
	case KEY_SHARED_PREFIX:
		plan->load.shared_prefix_tokens =
			count_from_0("--shared-prefix", value, MAX_PROMPT_TOKENS);
		break;
	case KEY_MAX_TOKENS:
		plan->max_tokens = options_number("--max-tokens", value, INT32_MAX);
		break;
	case KEY_REQUESTS:
		plan->requests = options_number("--requests", value, INT32_MAX);
		break;
	case KEY_CONCURRENCY:
		plan->load.concurrency = options_number("--concurrency", value, MAX_TRANSFERS);
		break;
	case KEY_RATE:
		plan->load.mean_gap_ns = mean_gap_ns(value);
		break;
	case KEY_WARM_UP:
		plan->load.warm_up = count_from_0("--warmup", value, INT32_MAX);
		break;
	default:
		plan->load.seed = count_from_0("--seed", value, INT32_MAX);
	}
}

static int complete_plan(struct bench *bench, const struct options *options)
{
	static const int64_t sweep[] = { 512, 2048, 8192 };
	struct plan *plan = &bench->plan;

	if (options->argument_count != 1)
		return log_error(-EINVAL,
				 "bench takes one URL; try 'ttft bench http://localhost:8000'");
	if (known(plan->load.concurrency) && known(plan->load.mean_gap_ns))
		return log_error(
			-EINVAL,
			"--rate does not wait for replies, and --concurrency does; give one of them");
	if (bench->prompts_path && (plan->length_count || plan->load.shared_prefix_tokens))
		return log_error(
			-EINVAL,
			"--prompts are sent as they are; leave out --prompt-tokens and --shared-prefix");
	if ((bench->prompts_path && options_check_input(options, bench->prompts_path)) ||
	    (bench->server.ca_path && options_check_input(options, bench->server.ca_path)))
		return -EINVAL;
	bench->server.url = options->arguments[0];
	if (!known(plan->load.mean_gap_ns))
		plan->load.concurrency = MAX(plan->load.concurrency, 1);
	if (bench->prompts_path)
		plan->lengths[plan->length_count++] = UNKNOWN;
	if (!plan->length_count) {
		memcpy(plan->lengths, sweep, sizeof(sweep));
		plan->length_count = ARRAY_SIZE(sweep);
	}
	for (size_t i = 0; i < plan->length_count && !bench->prompts_path; i++)
		if (plan->load.shared_prefix_tokens >= plan->lengths[i])
			return log_error(-EINVAL,
					 "--shared-prefix leaves nothing of a prompt of %" PRId64
					 " tokens; give a shorter one",
					 plan->lengths[i]);
	return 0;
}

int command_bench(int argc, char **argv)
{
	struct bench bench = {
		.server.timeout_ns = DEFAULT_TIMEOUT_NS,
		.plan = { { UNKNOWN, UNKNOWN, DEFAULT_WARM_UP, 0,
			    clock_now_ns() / NS_PER_US % 1000000000 },
			  .max_tokens = 1 },
	};
	const struct usage usage = {
		.arguments = "URL",
		.purpose =
			"Send streaming requests, and time each one's first token. By default it tries three prompt lengths, one request at a time. It needs no privilege.",
		.groups = OPTIONS_CAPTURE | OPTIONS_LIST,
		.failure_code = EXIT_USAGE,
		.own = { own_options, take_option, &bench },
	};
	struct options options;
	struct endpoint endpoint;

	options_parse(&usage, argc, argv, &options);
	if (complete_plan(&bench, &options))
		return EXIT_USAGE;
	if (curl_load())
		return EXIT_FAILED;

	int code = endpoint_init(&endpoint, &bench.server) ? EXIT_USAGE : EXIT_DONE;
	struct prompts prompts = { bench.plan.load.seed,
				   !code && endpoint_takes_messages(&endpoint),
				   !code && endpoint_takes_completion_limit(&endpoint),
				   bench.server.model };

	if (!code && ((bench.prompts_path && prompts_read(&prompts, bench.prompts_path)) ||
		      endpoint_find_model(&endpoint)))
		code = EXIT_FAILED;
	if (!bench.plan.requests)
		bench.plan.requests =
			(int64_t)(prompts.lines.size / sizeof(struct prompt)) ?: DEFAULT_REQUESTS;
	if (!code && (code = bench_session_run(&options, &bench.plan, &endpoint, &prompts)) < 0)
		code = EXIT_FAILED;
	prompts_free(&prompts);
	endpoint_free(&endpoint);
	return code;
}
