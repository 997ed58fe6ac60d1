/* Which cause is named for hand-made events, and above all which must not be named. */
#include "diagnose/cause_table.h"
#include "tests/unit/rig_events.h"
#include "timeline/history/intervals.h"

TEST(every_cause_has_a_complete_row_and_a_priority_of_its_own)
{
	for (enum cause cause = CAUSE_NONE + 1; cause < CAUSES; cause++) {
		const struct cause_row *row = &cause_table[cause];

		assert_true(row->id && row->title && row->advice.text && row->least_ns > 0);
		assert_true(!row->evidence != !row->word_evidence);
		for (enum cause other = CAUSE_NONE + 1; other < cause; other++) {
			assert_string_not_equal(row->id, cause_id(other));
			assert_true(cause_outranks(cause, 1, other, 1) !=
				    cause_outranks(other, 1, cause, 1));
		}
	}
}

static void other_call(double from_ms, double until_ms)
{
	rig_event(until_ms,
		  (struct event){ EVENT_OTHER_CALL, .stall = { AT(from_ms), "/embeddings" } });
}

static void compiler(double from_ms, double until_ms)
{
	rig_event(until_ms, (struct event){ EVENT_COMPILER, .stall = { AT(from_ms), "ptxas" } });
}

/* A request that arrives at 1000 ms, and lies unread for 300. */
static void unread_request(void)
{
	static const char post[] = "POST " CHAT " HTTP/1.1\r\nContent-Length: 15\r\n\r\n" STREAM;

	rig_connect(1000);
	rig_arrive(1000, strlen(post), 0);
	rig_read_bytes(1300, post, strlen(post));
	rig_write(1302, STREAM_HEAD);
	answer(1302, "a");
	rig_finish(2000);
}

TEST(a_call_that_only_waited_through_a_stall_is_not_blamed_for_it)
{
	for (int blocks = 0; blocks < 2; blocks++) {
		rig_start();
		other_call(880, 950);
		other_call(blocks ? 960 : 500, 1299);
		unread_request();
		assert_text(0, F_CAUSE, "frontend_stalled");
		assert_string_equal(rig.blames[0].name, blocks ? "/embeddings" : "");
	}
}

/* One prompt, whose prefill takes 400 ms in that many steps. */
static void prefill_in(int steps)
{
	request(0, "X-Request-Id: a\r\n");
	submit(1, "chatcmpl-a");
	for (int i = 1; i < steps; i++)
		step(2 + 400.0 * i / steps, 0, 1);
	first_output(402, "chatcmpl-a", 2);
	answer(403, "chatcmpl-a");
	rig_finish(1000);
}

TEST(a_compiler_is_blamed_only_for_a_step_that_waited_for_it)
{
	start(SCHEDULING_SYNC);
	compiler(300, 390);
	prefill_in(1);
	assert_text(0, F_CAUSE, "compiling");
	assert_int_equal(rig.blames[0].ns, MS(401));

	start(SCHEDULING_SYNC);
	compiler(10, 390);
	prefill_in(10);
	assert_unknown(0, F_CAUSE);

	start(SCHEDULING_SYNC);
	compiler(300, 310);
	prefill_in(1);
	assert_unknown(0, F_CAUSE);
}

/* Each 100 ms, that many CPUs share a quota and are stopped for the rest. */
static void throttle(double cpus, double quota_ms)
{
	start(SCHEDULING_SYNC);
	for (int ms = 100; ms <= 400; ms += 100)
		rig_event(ms,
			  (struct event){ EVENT_THROTTLED,
					  .throttled = { AT(ms - 100), 1, MS(cpus * 100 - quota_ms),
							 MS(quota_ms), MS(100) } });
	prefill_in(10);
}

TEST(throttled_time_is_not_counted_once_for_each_cpu)
{
	throttle(16, 1500);
	assert_unknown(0, F_CAUSE);
	throttle(16, 400);
	assert_text(0, F_CAUSE, "cpu_throttled");
	assert_int_equal(rig.blames[0].ns, MS(0.75 * 350));
	assert_int_equal(rig.blames[0].cpu_limit_percent, 400);
}

/* A request waits 300 ms, while the engine runs that many jobs in steps of 10 ms. */
static void wait_for_lora(int running, enum deferral deferral)
{
	start(SCHEDULING_SYNC);
	step(0, 8, 8);
	request(5, "X-Request-Id: a\r\n");
	rig_event(6, (struct event){ EVENT_SUBMIT,
				     .submit = { "chatcmpl-a", NULL, 10, UNKNOWN, deferral } });
	for (int ms = 10; ms <= 310; ms += 10)
		step(ms, running, running);
	first_output(320, "chatcmpl-a", 310);
	answer(321, "chatcmpl-a");
	rig_finish(1000);
}

TEST(a_deferral_needs_both_a_reason_and_an_engine_with_room)
{
	wait_for_lora(3, DEFERRAL_LORA);
	assert_ms(0, F_DEFERRED, 300);
	assert_ms(0, F_ENGINE_WAIT, 4);
	assert_text(0, F_DEFERRED_REASON, "lora");
	assert_text(0, F_CAUSE, "deferred");

	wait_for_lora(8, DEFERRAL_LORA);
	assert_unknown(0, F_DEFERRED);
	assert_text(0, F_CAUSE, "engine_saturated");

	wait_for_lora(3, DEFERRAL_NONE);
	assert_unknown(0, F_DEFERRED);
}

TEST(intervals_are_found_by_time_after_the_ring_has_wrapped)
{
	struct interval_log interval_log = {};
	int64_t count = 3 * MAX_INTERVALS / 2, found = 0;

	for (int64_t i = 1; i <= count; i++)
		interval_log_add(&interval_log,
				 (struct interval){ INTERVAL_JOB,
						    10 * i - (i == count ? 100000 : 5), 10 * i });
	FOR_EACH_INTERVAL (interval, &interval_log, 10 * (count - 9000), 10 * (count - 8990))
		found += overlap_ns(interval->from_ns, interval->until_ns, 10 * (count - 9000),
				    10 * (count - 8990)) > 0;
	assert_int_equal(found, 11);
	assert_null(interval_log_at(&interval_log, count - MAX_INTERVALS));
	assert_int_equal(interval_log_at(&interval_log, count - MAX_INTERVALS + 1)->until_ns,
			 10 * (count - MAX_INTERVALS + 1));
	buffer_free(&interval_log.ring);
}
