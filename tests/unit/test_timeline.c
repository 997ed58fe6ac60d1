/* Joins and corrections, on engine events made by hand. */
#include "tests/unit/rig_events.h"

/* A job is scheduled at 10.5 on a busy engine. A step ends at 30, and the job's token is at 50. */
static void spans_two_steps(double from_ms, const char *id)
{
	request(from_ms, "");
	submit(from_ms + 2, id);
	step(from_ms + 10, 1, 1);
	step(from_ms + 30, 1, 2);
	first_output(from_ms + 50, id, from_ms + 10.5);
	answer(from_ms + 53, id);
}

TEST(a_sync_engine_starts_a_request_when_it_schedules_it)
{
	start(SCHEDULING_SYNC);
	spans_two_steps(0, "a");
	rig_finish(100);
	assert_text(0, F_JOIN, "exact");
	assert_ms(0, F_PREPROCESS, 2);
	assert_ms(0, F_ENGINE_WAIT, 8.5);
	assert_ms(0, F_PREFILL, 39.5);
	assert_ms(0, F_POSTPROCESS, 3);
	assert_ms(0, F_UNATTRIBUTED, 0);
	assert_true(rig.records[0].estimated[F_PREFILL]);
	assert_unknown(0, F_FIRST_SAMPLE);
}

TEST(a_dispatch_lies_between_its_stamp_and_the_last_outputs_arrival)
{
	static const double arrivals_ms[] = { 10.2, 11.7, 16, 28 },
			    starts_ms[] = { 10.5, 11.1, 11.5, 10.5 };

	for (size_t i = 0; i < ARRAY_SIZE(arrivals_ms); i++) {
		start(SCHEDULING_SYNC);
		request(0, "");
		submit(0, "a");
		rig_event(arrivals_ms[i],
			  (struct event){ EVENT_STEP, .step = { 0, AT(10), 1, 1 } });
		first_output(30, "a", 10.5);
		answer(31, "a");
		rig_finish(100);
		assert_ms(0, F_ENGINE_WAIT, starts_ms[i]);
	}
}

TEST(an_async_engine_starts_it_when_the_step_in_flight_ends)
{
	for (int is_known = 0; is_known < 2; is_known++) {
		start(is_known ? SCHEDULING_ASYNC : UNKNOWN);
		spans_two_steps(0, "a");
		rig_finish(100);
		assert_ms(0, F_ENGINE_WAIT, 28);
		assert_ms(0, F_PREFILL, 20);
		assert_int_equal(rig.records[0].estimated[F_ENGINE_WAIT], !is_known);
	}
}

TEST(an_idle_async_engine_starts_one_request_at_once_and_the_next_a_step_later)
{
	start(SCHEDULING_ASYNC);
	request(0, "");
	submit(1, "chunked");
	step(20, 0, 2);
	step(40, 0, 2);
	first_output(60, "chunked", 2);
	answer(61, "chunked");
	request(0, "");
	submit(1, "second");
	mark(60, "second", MARK_SCHEDULED, 3);
	output(60, "second");
	answer(62, "second");
	rig_finish(100);
	assert_ms(0, F_PREFILL, 58);
	assert_ms(1, F_PREFILL, 40);
}

TEST(the_engines_steps_overrule_options_that_wrongly_say_async)
{
	static const char *const ids[] = { "a", "b", "c" };

	start(SCHEDULING_ASYNC);
	for (int i = 0; i < 3; i++) {
		request(100 * i, "");
		submit(100 * i + 1, ids[i]);
		step(100 * i + 10, 1, 1);
		first_output(100 * i + 30, ids[i], 100 * i + 11);
		answer(100 * i + 31, ids[i]);
	}
	spans_two_steps(300, "d");
	rig_finish(400);
	assert_ms(3, F_PREFILL, 39.5);
}

TEST(time_preempted_before_the_first_token_is_queue)
{
	start(SCHEDULING_SYNC);
	request(0, "");
	submit(1, "a");
	mark(100, "a", MARK_SCHEDULED, 5);
	mark(100, "a", MARK_PREEMPTED, 20);
	first_output(100, "a", 70);
	mark(110, "a", MARK_PREEMPTED, 105);
	output(110, "a");
	answer(111, "a");
	rig_finish(200);
	assert_ms(0, F_ENGINE_WAIT, 4 + 50);
	assert_ms(0, F_PREFILL, 15 + 30);
	assert_number(0, F_PREEMPTIONS, 2);
}

TEST(each_of_many_preemptions_counts)
{
	start(SCHEDULING_SYNC);
	request(0, "");
	submit(1, "a");
	for (int i = 0; i < 20; i++) {
		mark(220, "a", MARK_SCHEDULED, 10 * i + 2);
		mark(220, "a", MARK_PREEMPTED, 10 * i + 5);
	}
	first_output(220, "a", 202);
	answer(221, "a");
	rig_finish(300);
	assert_ms(0, F_PREFILL, 20 * 3 + 18);
	assert_false(rig.records[0].estimated[F_ENGINE_WAIT]);
}

TEST(the_marks_follow_the_choice_that_was_written_first)
{
	static const char *const ids[] = { "0_cmpl-x-0", "1_cmpl-x-0", "0_cmpl-x-1", "1_cmpl-x-1" };

	start(SCHEDULING_SYNC);
	request(0, "");
	for (int i = 0; i < 4; i++) {
		submit(1, ids[i]);
		first_output(i == 2 ? 20 : 50, ids[i], 5);
	}
	write_choice(21, "cmpl-x", 2, "a");
	answer(51, "cmpl-x");
	rig_finish(100);
	assert_text(0, F_ENGINE_REQUEST_ID, "0_cmpl-x-1");
	assert_ms(0, F_PREFILL, 15);
	assert_number(0, F_PROMPT_TOKENS, 20);
	assert_number(0, F_OUTPUT_TOKENS, 4);
}

TEST(steps_before_the_first_write_are_withheld_only_with_evidence)
{
	for (int role_ms = 21; role_ms < 100; role_ms += 40) {
		start(SCHEDULING_SYNC);
		request(0, "");
		submit(1, "a");
		first_output(20, "a", 5);
		output(40, "a");
		output(60, "a");
		write_choice(role_ms, "a", 0, "");
		answer(62, "a");
		rig_finish(100);
		assert_ms(0, F_WITHHELD, role_ms == 21 ? 39 : 0);
		assert_ms(0, F_POSTPROCESS, role_ms == 21 ? 3 : 42);
	}
}

/* A request to the Responses API, up to the engine's first output at 20. */
static void begin_response(void)
{
	start(SCHEDULING_SYNC);
	rig_connect(0);
	rig_post(0, "/v1/responses", "", STREAM);
	rig_write(0, STREAM_HEAD);
	rig_chunk(0, "data: {\"type\":\"response.created\",\"response\":{\"id\":\"resp_a\"}}\n\n");
	submit(1, "resp_a");
	first_output(20, "resp_a", 5);
}

TEST(silence_on_the_responses_api_is_not_taken_for_a_stall)
{
	for (int has_event = 0; has_event < 2; has_event++) {
		begin_response();
		output(40, "resp_a");
		if (has_event)
			rig_chunk(41, "data: {\"type\":\"response.output_item.added\"}\n\n");
		output(60, "resp_a");
		rig_chunk(62,
			  "data: {\"type\":\"response.output_text.delta\",\"delta\":\"a\"}\n\n");
		rig_finish(100);
		assert_ms(0, F_WITHHELD, has_event ? 40 : 0);
		assert_true(rig.records[0].estimated[F_POSTPROCESS]);
	}
}

TEST(a_slow_front_ends_pause_between_two_events_is_not_withheld)
{
	for (int is_slow = 0; is_slow < 2; is_slow++) {
		begin_response();
		rig_chunk(is_slow ? 38 : 22, "data: {\"type\":\"response.output_item.added\"}\n\n");
		output(40, "resp_a");
		rig_chunk(41,
			  "data: {\"type\":\"response.output_text.delta\",\"delta\":\"a\"}\n\n");
		rig_finish(100);
		assert_ms(0, F_WITHHELD, is_slow ? 0 : 20);
		assert_true(rig.records[0].estimated[F_POSTPROCESS]);
	}
}

TEST(serving_others_is_evidence_only_if_they_are_up_to_date)
{
	for (int lagging = 0; lagging < 2; lagging++) {
		start(SCHEDULING_SYNC);
		request(0, "");
		submit(1, "other");
		first_output(20, "other", 5);
		output(40, "other");
		write_choice(lagging ? 41 : 21, "other", 0, "a");
		if (!lagging)
			write_choice(41, "other", 0, "a");
		request(0, "");
		submit(1, "a");
		first_output(20, "a", 5);
		output(40, "a");
		answer(42, "a");
		rig_finish(100);
		assert_ms(0, F_WITHHELD, lagging ? 0 : 20);
	}
}

TEST(an_engine_on_another_clock_gives_estimates)
{
	for (int sign = -1; sign < 2; sign += 2) {
		start(SCHEDULING_SYNC);
		skew_ns = sign * MS(400);
		spans_two_steps(0, "a");
		rig_finish(100);
		assert_ms(0, F_PREFILL, 39.5);
		assert_ms(0, F_ENGINE_WAIT, 8.5);
		assert_true(rig.records[0].estimated[F_QUEUE]);
	}
}

TEST(stamps_that_cannot_be_true_are_not_used)
{
	start(SCHEDULING_SYNC);
	request(100, "");
	submit(101, "a");
	first_output(150, "a", 20);
	answer(151, "a");
	rig_finish(200);
	assert_unknown(0, F_PREFILL);
	assert_ms(0, F_UNATTRIBUTED, 50);
}

TEST(after_a_gap_in_the_channel_an_output_may_not_be_the_first)
{
	start(SCHEDULING_SYNC);
	request(0, "");
	submit(1, "a");
	rig_event(30, (struct event){ EVENT_CHANNEL_LOST });
	output(30, "a");
	answer(31, "a");
	rig_finish(100);
	assert_unknown(0, F_POSTPROCESS);
	assert_number(0, F_EVENTS_LOST, true);
	assert_true(rig.records[0].estimated[F_OUTPUT_TOKENS]);
	assert_int_equal(rig.warnings, 0);
}

TEST(clients_that_leave_are_joined_by_order_when_that_is_sure)
{
	start(SCHEDULING_SYNC);
	request(0, "");
	submit(1, "first");
	leave(50);
	request(2, "");
	submit(3, "second");
	leave(40);
	request(4, "");
	leave(45); /* never submitted */
	rig_finish(2000);
	assert_text(0, F_ENGINE_REQUEST_ID, "second");
	assert_text(0, F_JOIN, "inferred");
	assert_unknown(1, F_JOIN);
	assert_text(2, F_ENGINE_REQUEST_ID, "first");
}

TEST(clients_that_came_together_are_told_apart_by_their_aborts_or_not_at_all)
{
	for (int together = 0; together < 2; together++) {
		start(SCHEDULING_SYNC);
		request(0, "");
		leave(together ? 80 : 40);
		request(1, "");
		leave(80);
		submit(5, "x");
		submit(6, "y");
		abort_job(together ? 81 : 41, "y");
		abort_job(81, "x");
		rig_finish(2000);
		for (int i = 0; i < 2; i++) {
			assert_text(i, F_JOIN, together ? "ambiguous" : "inferred");
			assert_text(i, F_ENGINE_REQUEST_ID, together ? "(null)" : i ? "x" : "y");
		}
	}
}

TEST(a_client_id_that_ends_like_a_batchs_index_still_joins)
{
	start(SCHEDULING_SYNC);
	request(0, "X-Request-Id: job_1\r\n");
	submit(1, "chatcmpl-job_1");
	first_output(20, "chatcmpl-job_1", 5);
	answer(21, "chatcmpl-job_1");
	rig_finish(100);
	assert_text(0, F_JOIN, "exact");
	assert_ms(0, F_PREFILL, 15);
}

TEST(a_request_id_that_the_responses_api_ignores_costs_no_join)
{
	start(SCHEDULING_SYNC);
	rig_connect(0);
	rig_post(0, "/v1/responses", "X-Request-Id: mine\r\n", STREAM);
	submit(1, "resp_random");
	leave(50);
	abort_job(51, "resp_random");
	rig_finish(2000);
	assert_text(0, F_JOIN, "inferred");
	assert_text(0, F_REQUEST_ID, "mine");
}

TEST(a_request_id_joins_a_client_that_left_and_a_retry_keeps_its_own_job)
{
	start(SCHEDULING_SYNC);
	request(0, "X-Request-Id: r\r\n");
	submit(1, "chatcmpl-r");
	leave(20);
	abort_job(21, "chatcmpl-r");
	request(30, "X-Request-Id: r\r\n");
	submit(33, "chatcmpl-r");
	first_output(50, "chatcmpl-r", 35);
	answer(51, "chatcmpl-r");
	rig_finish(2000);
	assert_text(0, F_OUTCOME, "abandoned");
	assert_ms(0, F_PREPROCESS, 1);
	assert_ms(1, F_PREPROCESS, 3);
	assert_ms(1, F_PREFILL, 15);
}

TEST(a_request_that_was_never_submitted_does_not_take_its_retrys_job)
{
	for (int refused = 0; refused < 2; refused++) {
		start(SCHEDULING_SYNC);
		rig_connect(0);
		rig_post(0, CHAT, "X-Request-Id: r\r\n", STREAM);
		if (refused)
			rig_write(9, "HTTP/1.1 429 Busy\r\nContent-Length: 0\r\n\r\n");
		else
			leave(9);
		request(10, "X-Request-Id: r\r\n");
		submit(13, "chatcmpl-r");
		rig_event(1500, (struct event){ EVENT_WATERMARK });
		first_output(2000, "chatcmpl-r", 1900);
		answer(2001, "chatcmpl-r");
		rig_finish(3000);
		assert_unknown(0, F_ENGINE_REQUEST_ID);
		assert_ms(1, F_PREFILL, 100);
	}
}

TEST(a_job_with_no_request_is_not_given_to_a_client_that_left)
{
	start(SCHEDULING_SYNC);
	request(0, "");
	submit(1, "transcription");
	submit(5, "own");
	leave(50);
	abort_job(51, "own");
	rig_finish(2000);
	assert_text(0, F_ENGINE_REQUEST_ID, "own");
}

TEST(one_finished_choice_does_not_finish_the_others)
{
	for (int second_began = 0; second_began < 2; second_began++) {
		start(SCHEDULING_SYNC);
		request(0, "");
		for (int i = 0; i < 2 * !second_began; i++)
			submit(1, i ? "cmpl-x-1" : "cmpl-x-0");
		rig_chunk(20, "data: {\"id\":\"cmpl-x\",\"choices\":[{\"text\":\"a\","
			      "\"finish_reason\":\"stop\"}]}\n\n");
		if (second_began)
			write_choice(30, "cmpl-x", 1, "a");
		leave(40);
		rig_finish(2000);
		assert_text(0, F_OUTCOME, "abandoned");
	}
}

TEST(a_first_output_without_its_marks_is_a_later_one)
{
	start(SCHEDULING_SYNC);
	spans_two_steps(0, "a");
	request(100, "");
	submit(101, "b");
	output(150, "b");
	answer(151, "b");
	rig_finish(200);
	assert_unknown(1, F_POSTPROCESS);
	assert_int_equal(rig.warnings, 0);
}

TEST(an_unstreamed_request_has_a_ttft_if_the_engine_had_a_token_before_it_left)
{
	for (int left_ms = 30; left_ms < 100; left_ms += 50) {
		start(SCHEDULING_SYNC);
		rig_connect(0);
		rig_post(0, CHAT, "X-Request-Id: r\r\n", "{}");
		submit(1, "chatcmpl-r");
		first_output(50, "chatcmpl-r", 5);
		leave(left_ms);
		rig_finish(2000);
		assert_number(0, F_TTFT, left_ms > 50 ? 50000 : UNKNOWN);
		assert_number(0, F_WAITED, left_ms > 50 ? UNKNOWN : 30000);
	}
}
