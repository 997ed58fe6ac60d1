/* The workload of 'ttft bench --replay': which records it holds, and what its prompts share. */
#include <errno.h>

#include "base/log.h"
#include "client/replay/captured.h"
#include "client/replay/symbols.h"
#include "tests/unit/unit.h"

static struct captured captured;
static struct replay_workload workload;
static char logged[2048];

static struct record served(int64_t at_ms, int64_t prompt_tokens, int64_t cached_tokens)
{
	struct record record;

	record_clear(&record);
	record.outcome = OUTCOME_OK;
	record.side = SIDE_SERVER;
	record.number[F_START_TIME] = at_ms * NS_PER_MS;
	record.number[F_TTFT] = 10000;
	record.number[F_PROMPT_TOKENS] = prompt_tokens;
	record.number[F_CACHED_TOKENS] = cached_tokens;
	record.number[F_OUTPUT_TOKENS] = 7;
	return record;
}

static void take(struct record record)
{
	assert_true(captured_take(&captured, &record, NULL));
}

static void end_capture(int64_t from_ms, int64_t until_ms)
{
	captured_end_run(&captured,
			 &(struct run){ .start_unix_ns = from_ms * NS_PER_MS,
					.duration_ns = (until_ms - from_ms) * NS_PER_MS });
}

static void keep_line(void *context, const char *line)
{
	(void)context;
	snprintf(logged + strlen(logged), sizeof(logged) - strlen(logged), "%s\n", line);
}

static int finish(void)
{
	if (!captured.periods.size)
		end_capture(0, 0);
	free(workload.requests);
	workload = (struct replay_workload){};
	*logged = '\0';
	log_redirect(keep_line, NULL);

	int error = captured_finish(&captured, "it", &workload) ?: replay_set_pace(&workload, 1);

	log_redirect(NULL, NULL);
	captured_free(&captured);
	captured = (struct captured){};
	return error;
}

static size_t common_prefix(const struct buffer *a, const struct buffer *b)
{
	size_t size = 0;

	while (size < MIN(a->size, b->size) && a->data[size] == b->data[size])
		size++;
	return size / sizeof(uint32_t);
}

TEST(each_replayed_prompt_shares_exactly_its_cached_tokens)
{
	enum { COUNT = 300 };
	const struct alphabet alphabet = { 5, 30000, 0, 1 };
	struct buffer prompts[1 + COUNT] = {};
	int64_t lengths[COUNT], cached[COUNT];
	unsigned short random[3] = { 1, 2, 3 };

	for (int64_t i = 0; i < COUNT; i++) {
		lengths[i] = 1 + nrand48(random) % (20 + 3 * i);
		cached[i] = i % 3 == 2 ? 0 : 1 + nrand48(random) % lengths[i];
		take(served(4 * i, lengths[i], cached[i]));
	}
	assert_int_equal(finish(), 0);
	symbols_of_primer(&alphabet, replay_primer_tokens(&workload), &prompts[0]);
	for (size_t i = 0; i < COUNT; i++) {
		size_t longest = 0;

		symbols_of_request(&alphabet, &workload, i, &prompts[1 + i]);
		for (size_t earlier = 0; earlier <= i; earlier++)
			longest = MAX(longest, common_prefix(&prompts[earlier], &prompts[1 + i]));
		assert_int_equal(ITEM_COUNT(uint32_t, &prompts[1 + i]), lengths[i]);
		assert_int_equal(longest, cached[i]);
	}
	for (size_t i = 0; i <= COUNT; i++)
		buffer_free(&prompts[i]);
}

TEST(a_replayed_turn_continues_a_conversation_that_has_no_next_turn_yet)
{
	take(served(0, 330, 0));
	take(served(100, 325, 0));
	take(served(200, 5000, 0));
	take(served(300, 400, 320));
	take(served(400, 400, 320));
	take(served(500, 900, 100));
	assert_int_equal(finish(), 0);
	assert_int_equal(workload.requests[3].parent, 1);
	assert_int_equal(workload.requests[4].parent, 0);
	assert_int_equal(workload.requests[5].parent, 0); /* through the latest */
	assert_int_equal(replay_primer_tokens(&workload), 0);
}

TEST(a_replayed_prefix_comes_from_a_prompt_that_was_computed_in_time)
{
	struct record slow = served(50, 2000, 0);

	slow.number[F_TTFT] = 900000;
	take(served(0, 500, 0));
	take(slow);
	take(served(100, 600, 400));
	take(served(200, 1500, 1400));
	assert_int_equal(finish(), 0);
	assert_int_equal(workload.requests[2].parent, 0);
	assert_int_equal(workload.requests[3].parent, PARENT_PRIMER);
	assert_int_equal(replay_primer_tokens(&workload), 1400);
}

/* The older one may have been evicted, while the newer one must have been in the cache. */
TEST(a_replayed_turn_continues_the_latest_that_fits_even_if_that_was_still_waiting)
{
	take(served(0, 1880, 0));
	take(served(5000, 1880, 0));
	take(served(5002, 1920, 0));
	take(served(5005, 2020, 1872));
	assert_int_equal(finish(), 0);
	assert_int_equal(workload.requests[3].parent, 1);
}

TEST(a_replayed_prefix_can_come_from_long_ago)
{
	take(served(0, 500, 0));
	for (int i = 1; i <= 2000; i++)
		take(served(i, 20, 0));
	take(served(3000, 600, 400));
	assert_int_equal(finish(), 0);
	assert_int_equal(workload.requests[2001].parent, 0);
}

static struct record ended(enum outcome outcome, int64_t output_tokens)
{
	struct record record = served(0, 100, 0);

	record.outcome = outcome;
	record.number[F_OUTPUT_TOKENS] = output_tokens;
	if (output_tokens <= 0)
		record.number[F_TTFT] = UNKNOWN;
	return record;
}

TEST(a_replay_says_which_records_it_leaves_out)
{
	struct record client = served(0, 100, 0), proxied = client;

	client.side = SIDE_CLIENT;
	proxied.unsplit_reason = UNSPLIT_PROXIED;
	take(client);
	take(proxied);
	take(ended(OUTCOME_ERROR, UNKNOWN));
	take(ended(OUTCOME_ABANDONED, 0));
	take(ended(OUTCOME_UNFINISHED, 0));
	take(ended(OUTCOME_LOST, UNKNOWN));
	take(served(0, UNKNOWN, 0));
	take(ended(OUTCOME_ABANDONED, 3));
	take(ended(OUTCOME_NO_TOKEN, 0));
	take(served(0, 100, UNKNOWN));
	assert_int_equal(finish(), 0);
	assert_string_equal(
		logged,
		"left out 7 of 10 records: 1 from the client's side, 1 that another record also covers, 1 that failed before a token, 1 abandoned before a token, 1 still waiting for a token at the end, 2 of unknown length or time\n"
		"for 1 request, the reply was cut short; the replay asks for as much as was made\n"
		"for 1 request, the cached tokens are unknown, so no prefix is shared\n");
	assert_int_equal(workload.count, 3);
	assert_int_equal(workload.requests[0].output_tokens, 3);
	assert_int_equal(workload.requests[1].output_tokens, 1);

	take(client);
	assert_int_equal(finish(), 0);
	assert_int_equal(workload.count, 1);

	take(ended(OUTCOME_ERROR, UNKNOWN));
	assert_int_equal(finish(), -ENODATA);
}

TEST(a_request_with_two_records_is_replayed_once)
{
	struct record prefill = served(0, 100, 0), decode = served(20, 100, 100), engine = decode;
	struct run run = {};

	prefill.role = JOB_PREFILL;
	decode.role = JOB_DECODE;
	decode.number[F_EXTERNAL_CACHED_TOKENS] = 84;
	take(prefill);
	take(decode);
	assert_int_equal(finish(), 0);
	assert_int_equal(workload.count, 1);
	assert_int_equal(workload.requests[0].shared_tokens, 16);

	engine.has_no_http = true;
	take(served(0, 99, 0));
	take(engine);
	warnings_add_about(&run.warnings, WARNING_TWO_RECORDS, "1");
	captured_end_run(&captured, &run);
	run_free(&run);
	assert_int_equal(finish(), 0);
	assert_int_equal(workload.count, 1);
	assert_int_equal(workload.requests[0].prompt_tokens, 100);
}

TEST(replayed_captures_interleave_and_the_time_between_them_is_skipped)
{
	static const int64_t arrivals_ms[] = { 0, 500, 1000, 2400 };

	take(served(90500, 4, 0));
	end_capture(90000, 91000);
	take(served(2100, 3, 0));
	take(served(1100, 1, 0));
	end_capture(1000, 3000);
	take(served(1600, 2, 0));
	end_capture(1500, 2000);
	assert_int_equal(finish(), 0);
	assert_non_null(strstr(logged, "no capture covers 87.0 s"));
	for (size_t i = 0; i < ARRAY_SIZE(arrivals_ms); i++) {
		assert_int_equal(workload.requests[i].prompt_tokens, i + 1);
		assert_int_equal(workload.requests[i].arrival_ns, arrivals_ms[i] * NS_PER_MS);
	}
}
