/* The vLLM adapter, on bytes recorded from vLLM 0.10.2 and on its command lines. */
#include "engine/vllm/vllm.h"
#include "tests/unit/unit.h"
#include "wire/codec/json.h"

#define SAMPLES "tests/data/vllm-0.10.2/"

/* What a channel showed: a line for each step that gave tokens, with its members' ids. */
struct seen {
	struct buffer members;
	int counts[EVENT_KINDS];
	int64_t prompt_tokens, cached_tokens;
};

static void watch(void *context, const struct event *event)
{
	struct seen *seen = context;

	seen->counts[event->kind]++;
	if (event->kind == EVENT_SUBMIT && !strcmp(event->submit.id, "chatcmpl-mine-1"))
		seen->prompt_tokens = event->submit.prompt_tokens;
	if (event->kind == EVENT_STEP && event->step.outputs)
		buffer_append_byte(&seen->members, '\n');
	if (event->kind == EVENT_OUTPUT) {
		buffer_append(&seen->members, event->output.id, strlen(event->output.id));
		seen->cached_tokens = MAX(seen->cached_tokens, event->output.cached_tokens);
	}
}

static struct seen decode(bool write, const char *data, size_t size, size_t piece_bytes)
{
	struct seen seen = {};
	struct event_sink sink = { watch, &seen };
	struct lru_map remembered = {};
	struct channel_reader channels = engine_channels(&remembered);
	void *channel = channels.open(channels.context, &sink, 1, NULL);

	for (size_t at = 0; at < size; at += piece_bytes)
		channels.feed(channel, write, data + at, MIN(piece_bytes, size - at), 1);
	channels.close(channel);
	lru_map_free(&remembered);
	buffer_append_byte(&seen.members, '\0');
	return seen;
}

/* The same lines, from the worker's log. Its first three steps precede the recording. */
static struct buffer true_members(void)
{
	struct buffer log = unit_read_file(SAMPLES "steps.jsonl"), members = {};
	char *rest = log.data, id[JSON_STRING_BYTES];

	for (char *line; (line = strsep(&rest, "\n")) && *line;) {
		struct json step = json_parse(&(struct buffer){ line, strlen(line) }), member;
		bool any = false;

		if (json_count(json_get(step, "step")) <= 3)
			continue;
		for (int i = 0; (member = json_item(json_get(step, "batch"), i)).token; i++) {
			if (json_flag(json_get(member, "sampled")) != 1)
				continue;
			if (!any)
				buffer_append_byte(&members, '\n');
			any = true;
			json_string(json_get(member, "id"), id);
			buffer_append(&members, id, strlen(id));
		}
	}
	buffer_append_byte(&members, '\0');
	buffer_free(&log);
	return members;
}

TEST(recorded_outputs_give_the_members_of_each_true_step)
{
	static const size_t pieces[] = { 1, 7, 8192, 1 << 20 };
	struct buffer bytes = unit_read_file(SAMPLES "outputs.zmtp"), truth = true_members();

	assert_true(truth.size > 2000);
	for (size_t i = 0; i < ARRAY_SIZE(pieces); i++) {
		struct seen seen = decode(false, bytes.data, bytes.size, pieces[i]);

		assert_string_equal(seen.members.data, truth.data);
		assert_int_equal(seen.counts[EVENT_STEP], 142 - 3);
		assert_int_equal(seen.counts[EVENT_CHANNEL_LOST], 0);
		assert_true(seen.cached_tokens > 0);
		buffer_free(&seen.members);
	}
	buffer_free(&bytes);
	buffer_free(&truth);
}

TEST(a_channel_joined_at_any_byte_gives_the_steps_that_follow)
{
	struct buffer bytes = unit_read_file(SAMPLES "outputs.zmtp"), truth = true_members();
	int steps = 142 - 3;

	for (size_t from = 0; from < bytes.size; from += from < 1500 ? 1 : 97) {
		struct seen seen = decode(false, bytes.data + from, bytes.size - from, 300);

		assert_string_equal(seen.members.data, truth.data + truth.size - seen.members.size);
		assert_in_range(steps - seen.counts[EVENT_STEP], 0, 1);
		assert_int_equal(seen.counts[EVENT_CHANNEL_LOST], 0);
		steps = seen.counts[EVENT_STEP];
		buffer_free(&seen.members);
	}
	buffer_free(&bytes);
	buffer_free(&truth);
}

TEST(recorded_requests_give_submissions_and_aborts)
{
	struct buffer bytes = unit_read_file(SAMPLES "requests.zmtp");

	for (size_t piece = 1; piece < 10000; piece *= 20) {
		struct seen seen = decode(true, bytes.data, bytes.size, piece);

		assert_int_equal(seen.counts[EVENT_SUBMIT], 23);
		assert_int_equal(seen.counts[EVENT_ABORT], 4);
		assert_int_equal(seen.prompt_tokens, 38);
		buffer_free(&seen.members);
	}
	buffer_free(&bytes);
}

TEST(a_damaged_channel_costs_only_the_messages_near_the_damage)
{
	struct buffer bytes = unit_read_file(SAMPLES "outputs.zmtp");
	unsigned int seed = 1;
	int steps = 0, rounds = 300;

	for (int round = 0; round < rounds; round++) {
		char *place = bytes.data + rand_r(&seed) % bytes.size, original = *place;

		*place = (char)rand_r(&seed);

		struct seen seen = decode(false, bytes.data, bytes.size, 1000);

		steps += seen.counts[EVENT_STEP];
		buffer_free(&seen.members);
		*place = original;
	}
	assert_in_range(steps, rounds * 135, rounds * 139 - 1);
	buffer_free(&bytes);
}

TEST(engine_ids_lead_back_to_their_replies)
{
	static const struct {
		const char *id, *external_id, *response_id;
		int prompt, sample;
	} cases[] = {
		{ "chatcmpl-mine-1", NULL, "chatcmpl-mine-1" },
		{ "cmpl-mine-2-0", NULL, "cmpl-mine-2" },
		{ "1_cmpl-ab-3", NULL, "cmpl-ab", 3, 1 },
		{ "resp_1234", NULL, "resp_1234" },
		{ "chatcmpl-x-12345678", "chatcmpl-x", "chatcmpl-x" },
		{ "2_cmpl-x-1-0badf00d", "cmpl-x-1", "cmpl-x", 1, 2 },
		{ "resp_ab_0-0badf00d", "resp_ab_0", "resp_ab" },
		{ "7_own-0badf00d", "7_own", "7_own" },
		{ "chatcmpl-ab_2-0badf00d", "chatcmpl-ab_2", "chatcmpl-ab", 2 },
	};
	struct job_name name;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		engine_name_job(&vllm_engine, cases[i].id, cases[i].external_id, &name);
		assert_string_equal(name.key, vllm_key_of_response(cases[i].response_id));
		assert_int_equal(name.prompt, cases[i].prompt);
		assert_int_equal(name.sample, cases[i].sample);
	}
}

#define ARGV(...) ((char *const[]){ __VA_ARGS__, NULL })
#define SERVE(...) ARGV("/v/bin/python3.12", "/v/bin/vllm", "serve", __VA_ARGS__)

TEST(processes_are_known_by_their_command_lines)
{
	assert_int_equal(vllm_process_kind((char *[]){ "python3", "-m", "dynamo.vllm", NULL }),
			 PROCESS_LAUNCHER);
	assert_int_equal(vllm_process_kind(SERVE("m")), PROCESS_LAUNCHER);
	assert_int_equal(
		vllm_process_kind(ARGV("python", "-u", "-m", "vllm.entrypoints.openai.api_server")),
		PROCESS_LAUNCHER);
	assert_int_equal(vllm_process_kind(ARGV("VLLM::APIServer_1")), PROCESS_FRONT_END);
	assert_int_equal(vllm_process_kind(ARGV("VLLM::Worker_TP0")), PROCESS_BACK_END);
	assert_int_equal(vllm_process_kind(ARGV("mine::EngineCore_DP1")), PROCESS_BACK_END);
	assert_int_equal(vllm_process_kind(ARGV("python", "/bin/vllm", "bench", "serve")),
			 PROCESS_NONE);
	assert_int_equal(vllm_process_kind(ARGV("sudo", "vllm", "serve")), PROCESS_NONE);
	assert_int_equal(vllm_process_kind(ARGV("python")), PROCESS_NONE);
	assert_int_equal(vllm_process_kind(ARGV(NULL)), PROCESS_NONE);
}

#define API_SERVER ARGV("python3", "-m", "vllm.entrypoints.openai.api_server")

TEST(scheduling_comes_from_flags_then_the_config_then_the_version)
{
	const struct {
		char *const *argv;
		const char *config, *version;
		int64_t expected;
	} cases[] = {
		{ SERVE("m"), NULL, "0.10.2", SCHEDULING_SYNC },
		{ SERVE("m"), NULL, "0.35.0", SCHEDULING_ASYNC },
		{ SERVE("m"), NULL, "1.0.0", SCHEDULING_ASYNC },
		{ SERVE("m"), NULL, "0.35.0+cpu", SCHEDULING_SYNC },
		{ SERVE("m"), NULL, NULL, UNKNOWN },
		{ SERVE("--async_scheduling"), NULL, "0.10.2", SCHEDULING_ASYNC },
		{ SERVE("--no-async-scheduling"), "async-scheduling: true", "0.35.0",
		  SCHEDULING_SYNC },
		{ SERVE("--no-async-scheduling", "--async-scheduling"), NULL, "0.35.0",
		  SCHEDULING_ASYNC },
		{ SERVE("m"), "a: 1\r\n\"async_scheduling\" : True\r\n", "0.10.2",
		  SCHEDULING_ASYNC },
		/* Only the api_server module reads a false key, and only in this spelling. */
		{ SERVE("m"), "async-scheduling: false", "0.36.0", SCHEDULING_ASYNC },
		{ SERVE("m"), "async-scheduling: false", "0.10.2", SCHEDULING_SYNC },
		{ SERVE("m"), "async-scheduling: false", "0.37.0", UNKNOWN },
		{ API_SERVER, "async-scheduling: false", "0.36.0", SCHEDULING_SYNC },
		{ API_SERVER, "async_scheduling: false", "0.36.0", SCHEDULING_ASYNC },
		{ API_SERVER, "async-scheduling: false", "0.27.1", SCHEDULING_ASYNC },
		{ SERVE("m"), "no-async-scheduling: false", "0.36.0", SCHEDULING_ASYNC },
		{ SERVE("m"), "distributed-executor-backend: ray", "0.36.0", UNKNOWN },
		{ SERVE("--distributed-executor-backend=mp"), NULL, "0.36.0", SCHEDULING_ASYNC },
		{ SERVE("--speculative-config.method", "ngram"), NULL, "0.32.0", UNKNOWN },
		{ SERVE("m"), "speculative-config: {method: ngram}", "0.32.0", UNKNOWN },
		{ SERVE("m"), "speculative-config: {method: ngram}", "0.33.0", SCHEDULING_ASYNC },
		{ SERVE("m"), "\xef\xbb\xbfno-async-scheduling: yes", "0.35.0", SCHEDULING_SYNC },
		{ SERVE("m"), "# async-scheduling: false\n", "0.35.0", SCHEDULING_ASYNC },
		{ SERVE("--config", "gone.yaml"), NULL, "0.35.0", UNKNOWN },
		{ SERVE("--config=never-read.yaml"), NULL, "0.35.0", SCHEDULING_ASYNC },
		{ SERVE("-pp", "2"), NULL, "0.35.0", SCHEDULING_DEEP },
		{ SERVE("--async-scheduling-depth=3"), NULL, "0.35.0", SCHEDULING_DEEP },
		{ ARGV("python", "embeds.py"), NULL, "0.35.0", UNKNOWN },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *text = cases[i].config;
		struct config *config = text ? config_parse(text, strlen(text)) : NULL;

		if (vllm_scheduling(cases[i].argv, config, cases[i].version) != cases[i].expected)
			fail_msg("case %zu", i);
		config_free(config);
	}
}
