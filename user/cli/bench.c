/* ttft bench: sends load to a server, and times it as a client. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/options/inputs.h"
#include "cli/options/parse.h"
#include "cli/options/values.h"
#include "client/load.h"
#include "session/bench_input.h"
#include "session/bench_session.h"

#define DEFAULT_REQUESTS 20
#define DEFAULT_WARM_UP 2
#define DEFAULT_TIMEOUT_NS (600 * NS_PER_S)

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
	KEY_REPLAY,
	KEY_LOAD,
};

/* clang-format off */
static const struct option_spec own_options[] = {
	OPTION_TITLE("Server"),
	{ KEY_API, "api", "NAME",
		"use this API: {choices} (default: the one that ends the URL, or else chat; with "
		"--replay, completions)",
		VALUE_CHOICE, .choices = API_NAMES },
	{ KEY_MODEL, "model", "NAME",
		"ask for this model (default: the first that the server lists)" },
	{ 'H', "header", "'NAME: VALUE'", "add this HTTP header; can be repeated" },
	{ KEY_EXTRA_BODY, "extra-body", "JSON",
		"set these fields in each request; a null value removes its field" },
	{ KEY_TIMEOUT, "timeout", "TIME", "give up on a request after this long (default: 10m)" },
	{ KEY_CACERT, "cacert", "FILE", "trust the certificate authority in FILE", VALUE_FILE },
	{ 'k', "insecure", NULL, "do not verify the server's certificate" },

	OPTION_TITLE("Prompts and replies"),
	{ KEY_PROMPT_TOKENS, "prompt-tokens", "N,...",
		"send random prompts of each of these lengths (default: 512,2048,8192)" },
	{ KEY_SHARED_PREFIX, "shared-prefix", "N",
		"begin every random prompt with the same N tokens" },
	{ KEY_PROMPTS, "prompts", "FILE",
		"send the prompts in this JSON Lines file, not random ones", VALUE_FILE },
	{ KEY_MAX_TOKENS, "max-tokens", "N", "limit each reply to N tokens (default: 1)" },

	OPTION_TITLE("Load"),
	{ KEY_REQUESTS, "requests", "N",
		"send N requests of each prompt length (default: 20, or one for each prompt in the "
		"file)" },
	{ KEY_CONCURRENCY, "concurrency", "N",
		"closed loop: keep N requests in flight (default: 1)" },
	{ KEY_RATE, "rate", "R",
		"open loop: start R requests a second at random times, without waiting for replies" },
	{ KEY_WARM_UP, "warmup", "N",
		"send N unmeasured requests before each prompt length (default: 2)" },
	{ KEY_SEED, "seed", "N",
		"repeat the prompts and start times of the run with this seed; the server may have "
		"cached those prompts" },

	OPTION_TITLE("Replay"),
	{ KEY_REPLAY, "replay", "FILE",
		"send the workload of a capture or a Mooncake trace again, with made-up prompts: its "
		"arrival times, lengths and shared prefixes; more captures can follow, and "
		"--requests N sends only the first N requests", VALUE_FILE },
	{ KEY_LOAD, "load", "FACTOR",
		"with --replay, divide the gaps between arrivals by FACTOR (default: 1)" },
	{},
};
/* clang-format on */

struct bench {
	struct endpoint_options server;
	struct plan plan;
	const char *prompts_path;
	struct buffer replay_paths; /* char * */
	double load_factor;	    /* 0 if not given */
	const char *shaping_option; /* one that was given, and sets what a replay would set */
};

static int64_t number_or_zero(const char *option, const char *text, int64_t max)
{
	return strcmp(text, "0") ? option_number(option, text, max) : 0;
}

/* A comma separates lengths, but between these two it may be meant as a thousands separator. */
static void check_comma(const char *left, const char *right, bool are_whole_list)
{
	if (strlen(left) > 3 || strlen(right) != 3 || strspn(right, "0123456789") != 3)
		return;

	int64_t first = strtoll(left, NULL, 10), second = strtoll(right, NULL, 10);
	int64_t joined = first * 1000 + second;
	bool is_power_of_2 = !(joined & (joined - 1));

	/* Refuse 2,048 and 16,384. Only warn of 8,128 and 1,500, which could be either. */
	if (second < 100 || is_power_of_2)
		USAGE_ERROR("--prompt-tokens takes a list, so '%s,%s' is unclear; write %" PRId64
			    " for one length, or '%" PRId64 ", %" PRId64 "' for two",
			    left, right, joined, first, second);
	if (first < 100 || are_whole_list)
		log_line("--prompt-tokens %s,%s is taken as two lengths; for one, write %" PRId64,
			 left, right, joined);
}

static void take_lengths(struct plan *plan, char *list)
{
	plan->length_count = 0;
	for (const char *item, *previous = NULL; (item = strsep(&list, ",")); previous = item) {
		if (plan->length_count == MAX_PLANNED_LENGTHS)
			USAGE_ERROR("too many lengths; give at most %d", MAX_PLANNED_LENGTHS);
		if (previous)
			check_comma(previous, item, plan->length_count == 1 && !list);
		plan->lengths[plan->length_count++] =
			option_number("--prompt-tokens", item, MAX_PROMPT_TOKENS);
	}
}

static int64_t mean_gap_ns(const char *text)
{
	char *rest;
	double rate = strtod(text, &rest);

	if ((*rest && strcmp(rest, "/s") != 0) || !(rate >= 0.001 && rate <= 1e6))
		USAGE_ERROR("--rate cannot be '%s'; give requests a second, from 0.001 to 1000000",
			    text);
	return (int64_t)(NS_PER_S / rate + 0.5);
}

static void note_shaping_option(struct bench *bench, int key)
{
	bool is_shaping = key == KEY_PROMPT_TOKENS || key == KEY_SHARED_PREFIX ||
			  key == KEY_PROMPTS || key == KEY_MAX_TOKENS || key == KEY_CONCURRENCY ||
			  key == KEY_RATE;

	for (const struct option_spec *spec = own_options; is_shaping && spec->help; spec++)
		if (spec->key == key)
			bench->shaping_option = spec->name;
}

static void add_header(struct endpoint_options *server, const char *header)
{
	size_t count = 0;

	while (server->headers[count])
		count++;
	if (count == MAX_HEADERS)
		USAGE_ERROR("too many headers; give at most %d", MAX_HEADERS);
	server->headers[count] = header;
}

static void take_option(void *context, int key, char *value)
{
	struct bench *bench = context;
	struct endpoint_options *server = &bench->server;
	struct plan *plan = &bench->plan;

	note_shaping_option(bench, key);
	switch (key) {
	case KEY_REPLAY:
		server->is_replay = true;
		buffer_append(&bench->replay_paths, &value, sizeof(value));
		break;
	case KEY_LOAD:
		bench->load_factor = option_factor("--load", value);
		break;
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
		server->timeout_ns = option_duration("--timeout", value);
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
			number_or_zero("--shared-prefix", value, MAX_PROMPT_TOKENS);
		break;
	case KEY_MAX_TOKENS:
		plan->max_tokens = option_number("--max-tokens", value, INT32_MAX);
		break;
	case KEY_REQUESTS:
		plan->requests = option_number("--requests", value, INT32_MAX);
		break;
	case KEY_CONCURRENCY:
		plan->load.concurrency = option_number("--concurrency", value, MAX_TRANSFERS);
		break;
	case KEY_RATE:
		plan->load.mean_gap_ns = mean_gap_ns(value);
		break;
	case KEY_WARM_UP:
		plan->load.warm_up = number_or_zero("--warmup", value, INT32_MAX);
		break;
	default:
		plan->load.seed = number_or_zero("--seed", value, INT32_MAX);
	}
}

/* A pattern such as host-*.ttft gives --replay its first file, and the rest become arguments. */
static int sort_replay_arguments(struct bench *bench, const struct options *options)
{
	for (int i = 0; i < options->argument_count; i++) {
		char *argument = options->arguments[i];

		if (!access(argument, F_OK))
			buffer_append(&bench->replay_paths, &argument, sizeof(argument));
		else if (bench->server.url)
			return log_error(
				-EINVAL,
				"bench takes one URL, but two of its arguments are not files; check the names of the captures");
		else
			bench->server.url = argument;
	}
	if (bench->server.url)
		return 0;
	return log_error(
		-EINVAL,
		"bench takes one URL; try 'ttft bench http://localhost:8000 --replay FILE'");
}

static int check_replay(struct bench *bench, const struct options *options)
{
	if (bench->shaping_option)
		return log_error(
			-EINVAL,
			"--replay takes the prompts, lengths and times from its file; leave out --%s, and use --load to change the rate",
			bench->shaping_option);
	if (sort_replay_arguments(bench, options))
		return -EINVAL;
	FOR_EACH_ITEM (char *, path, &bench->replay_paths) {
		if (inputs_check_file(options, *path))
			return -EINVAL;
		for (char **earlier = (char **)bench->replay_paths.data; earlier < path; earlier++)
			if (file_is_same(*earlier, *path))
				return log_error(
					-EINVAL,
					"%s is given twice; for twice the rate, use --load 2",
					*path);
	}
	if (options->filter.count)
		log_line("--where, --since and --until filter the results, not what is replayed");
	return 0;
}

static int read_replay(struct bench *bench)
{
	struct plan *plan = &bench->plan;
	struct replay_workload *workload = &plan->replay;
	int error = bench_input_read((char **)bench->replay_paths.data,
				     ITEM_COUNT(char *, &bench->replay_paths), workload);

	if (plan->requests)
		workload->count = MIN(workload->count, (size_t)plan->requests);
	if (error || (error = replay_set_pace(workload, bench->load_factor ?: 1)))
		return error;
	plan->load.mean_gap_ns = replay_mean_gap_ns(workload);
	plan->load.shared_prefix_tokens = UNKNOWN;
	plan->load.is_replay = 1;
	replay_log_outline(workload);
	return 0;
}

static int complete_plan(struct bench *bench, const struct options *options)
{
	static const int64_t sweep[] = { 512, 2048, 8192 };
	struct plan *plan = &bench->plan;

	if (bench->server.ca_path && inputs_check_file(options, bench->server.ca_path))
		return -EINVAL;
	if (bench->server.is_replay)
		return check_replay(bench, options);
	if (bench->load_factor)
		return log_error(
			-EINVAL,
			"--load changes the rate of a replay; add --replay FILE, or use --rate");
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
			"the prompts of --prompts are sent unchanged; leave out --prompt-tokens and --shared-prefix");
	if (bench->prompts_path && inputs_check_file(options, bench->prompts_path))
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
					 " tokens; give a shorter prefix",
					 plan->lengths[i]);
	return 0;
}

/* Returns the exit code. */
static int run_bench(struct bench *bench, const struct options *options)
{
	struct plan *plan = &bench->plan;
	struct endpoint endpoint;
	int code = endpoint_init(&endpoint, &bench->server) ? EXIT_USAGE : EXIT_DONE;
	struct prompts prompts = { plan->load.seed, !code && endpoint_takes_messages(&endpoint),
				   !code && endpoint_takes_completion_limit(&endpoint),
				   bench->server.model };

	if (bench->server.is_replay && !prompts.takes_messages)
		prompts.form = FORM_IDS;
	if (!code &&
	    ((bench->prompts_path && prompts_read(&prompts, bench->prompts_path)) ||
	     (bench->server.is_replay && read_replay(bench)) || endpoint_find_model(&endpoint)))
		code = EXIT_FAILED;
	if (!plan->requests)
		plan->requests =
			(int64_t)(prompts.lines.size / sizeof(struct prompt)) ?: DEFAULT_REQUESTS;
	if (!code && (code = bench_session_run(options, plan, &endpoint, &prompts)) < 0)
		code = EXIT_FAILED;
	prompts_free(&prompts);
	endpoint_free(&endpoint);
	return code;
}

int command_bench(int argc, char **argv)
{
	struct bench bench = {
		.server.timeout_ns = DEFAULT_TIMEOUT_NS,
		.plan = { { UNKNOWN, UNKNOWN, DEFAULT_WARM_UP, 0,
			    clock_now_ns() / NS_PER_US % 1000000000 },
			  .max_tokens = 1 },
	};
	struct options options;

	options_parse(&bench_command, argc, argv, &options, &bench);

	int code = complete_plan(&bench, &options) ? EXIT_USAGE :
		   curl_load()			   ? EXIT_FAILED :
						     run_bench(&bench, &options);

	buffer_free(&bench.replay_paths);
	free(bench.plan.replay.requests);
	return code;
}

static const struct example examples[] = {
	{ "Try three prompt lengths, one request at a time.", "ttft bench http://localhost:8000" },
	{ "Send 500 prompts of 1000 tokens, at 20 requests a second.",
	  "ttft bench localhost:8000 --prompt-tokens 1000 --requests 500 --rate 20" },
	{ "Keep 16 requests in flight, and save a capture for 'ttft compare'.",
	  "ttft bench localhost:8000 --concurrency 16 --max-tokens 100 -w client.ttft" },
	{ "Send your own prompts.", "ttft bench localhost:8000 --prompts prompts.jsonl" },
	{ "Send a capture's workload to a replica, at 1.5 times its rate.",
	  "ttft bench localhost:8000 --replay slow.ttft --load 1.5" },
	{ "Send the first 1000 requests of a Mooncake trace.",
	  "ttft bench localhost:8000 --replay trace.jsonl --requests 1000" },
	{},
};

const struct command bench_command = {
	.id = COMMAND_BENCH,
	.name = "bench",
	.run = command_bench,
	.summary = "send load to a server, and measure TTFT as a client",
	.arguments = "URL",
	.argument_kind = VALUE_OTHER,
	.description = "Send streaming requests to an OpenAI or Anthropic API, and measure each "
		       "request's time to first token (TTFT). The API key is read from "
		       "TTFT_API_KEY, or else from OPENAI_API_KEY or ANTHROPIC_API_KEY. This "
		       "command needs no privilege.",
	.formats = FORMAT_NAMES,
	.examples = examples,
	.own_options = own_options,
	.take_own_option = take_option,
};
