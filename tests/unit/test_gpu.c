/* GPU attribution, on agent events made by hand. */
#include "capture/gpu_work.h"
#include "tests/unit/rig_events.h"

#define CUPTI_AHEAD_NS (1700000000 * NS_PER_S)
#define END_MS 9000

enum { PLAIN = 1, PRODUCT, SAMPLER, BATCH, TAIL };
static const char *const names[] = { NULL,
				     "norm",
				     "a_gemm",
				     "_gumbel_sample_kernel",
				     "_prepare_pos_seq_lens_kernel",
				     "_post_update_kernel" };

/* What the next work is. */
static struct {
	int pid;
	uint32_t correlation, thread, device, stream, amount;
	double late_ms; /* of its record */
	bool unseen_launch, no_record;
} next;

static void agent_event(double ms, struct event event)
{
	event.pid = next.pid;
	rig_event(ms, event);
}

static void set_state(double ms, enum gpu_state state)
{
	agent_event(ms, (struct event){ EVENT_GPU_STATE, .gpu_state = { state, AT(ms), UNKNOWN } });
}

static void start_agent(int pid, double ms)
{
	next = (typeof(next)){ pid, UINT32_MAX - 3, .thread = 1, .late_ms = 90 };
	set_state(0, GPU_BLIND);
	set_state(ms, GPU_TRACING);
	for (size_t id = 1; id < ARRAY_SIZE(names); id++)
		agent_event(ms, (struct event){ EVENT_GPU_NAME, .gpu_name = { id, names[id] } });
	for (int at = (int)ms; at < END_MS; at += 100)
		agent_event(at, (struct event){ EVENT_GPU_CLOCK,
						.gpu_clock = { AT(at) + CUPTI_AHEAD_NS, AT(at) } });
}

static void start_with_gpu(int64_t scheduling)
{
	start(scheduling);
	start_agent(20, 0);
}

static void send_work(double ms, struct gpu_work work)
{
	struct buffer batch = {};

	work_pack(&batch, &(struct work_base){}, &work);
	agent_event(ms, (struct event){ EVENT_GPU_WORK, .gpu_work = { batch.data, batch.size } });
	buffer_free(&batch);
}

/* name is 0 for a copy to the host. */
static void run(double launch_ms, int name, double from_ms, double until_ms)
{
	next.correlation++;
	if (!next.unseen_launch)
		send_work(launch_ms, (struct gpu_work){ name ? WORK_LAUNCH : WORK_LAUNCH_COPY,
							next.correlation, next.thread,
							.start_ns = AT(launch_ms) });
	if (!next.no_record)
		send_work(until_ms + next.late_ms,
			  (struct gpu_work){ name ? WORK_KERNEL : WORK_COPY_TO_HOST,
					     next.correlation, 0, next.device, next.stream, name,
					     next.amount, AT(from_ms) + CUPTI_AHEAD_NS,
					     AT(until_ms) + CUPTI_AHEAD_NS });
}

/* Sampling takes half a millisecond after that. */
static void sample(double launch_ms, double from_ms)
{
	run(launch_ms, SAMPLER, from_ms, from_ms + 0.4);
	run(launch_ms, 0, from_ms + 0.4, from_ms + 0.5);
}

static void pass(double launch_ms, double from_ms, double until_ms)
{
	run(launch_ms, PRODUCT, from_ms, until_ms);
	sample(launch_ms, until_ms);
}

/* As Model Runner V2 runs it. */
static void counted_pass(double launch_ms, double from_ms, double until_ms, uint32_t rows)
{
	next.amount = rows + 1;
	run(launch_ms, BATCH, from_ms, from_ms + 0.1);
	pass(launch_ms, from_ms + 0.1, until_ms);
}

static void submit_prompt(double ms, const char *id, int64_t tokens)
{
	request(ms, "");
	rig_event(ms, (struct event){ EVENT_SUBMIT, .submit = { id, NULL, tokens } });
}

static void last_output(double ms, const char *id)
{
	rig_event(ms, (struct event){ EVENT_OUTPUT, .output = { id, "length", 0, AT(ms), 1, 0 } });
}

/* A request that is scheduled as it comes, and has one token. */
static void lone_request(double ms, const char *id, double sampled_ms)
{
	submit_prompt(ms, id, 10);
	step(sampled_ms, 1, 0);
	mark(sampled_ms, id, MARK_SCHEDULED, ms);
	last_output(sampled_ms, id);
	answer(sampled_ms + 1, id);
}

static void finish(void)
{
	rig_play(END_MS);
	rig_finish(END_MS);
}

static void assert_no_gpu_time(size_t index)
{
	for (enum field field = F_PREFILL_OWN; field <= F_GPU_DECODE; field++)
		assert_unknown(index, field);
	assert_unknown(index, F_FIRST_SAMPLE);
	assert_int_equal(rig.records[index].estimated[F_PREFILL],
			 known(rig.records[index].number[F_PREFILL]));
}

TEST(a_token_that_the_engine_holds_is_first_sample)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 140);
	pass(10, 10, 60);
	finish();
	assert_ms(0, F_PREFILL, 50);
	assert_ms(0, F_FIRST_SAMPLE, 80);
	assert_ms(0, F_GPU_PREFILL, 50);
	assert_ms(0, F_GPU_SAMPLE, 0.5);
	assert_ms(0, F_GPU_DECODE, 0);
	for (enum field field = F_PREFILL; field <= F_GPU_DECODE; field++)
		assert_int_equal(rig.records[0].estimated[field], field == F_RTT);
}

TEST(a_compile_inside_a_step_is_a_gap_in_prefill)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 2031);
	run(10, PLAIN, 10, 20);
	pass(2020, 2020, 2030);
	finish();
	assert_ms(0, F_ENGINE_WAIT, 0);
	assert_ms(0, F_PREFILL, 2020);
	assert_ms(0, F_PREFILL_IDLE, 2000);
	assert_ms(0, F_PREFILL_OWN, 20);
	assert_ms(0, F_GPU_PREFILL, 20);
}

TEST(prefill_ends_on_the_device_and_not_with_its_launch)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 112.5);
	pass(12, 12, 112);
	finish();
	assert_ms(0, F_PREFILL, 102);
	assert_ms(0, F_PREFILL_IDLE, 2);
	assert_ms(0, F_FIRST_SAMPLE, 0.5);
}

TEST(overlaps_count_once_and_other_copies_neither_cut_nor_are_charged)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 60);
	pass(1, 1, 2); /* a warm-up, which is no step's */
	run(10, PLAIN, 10, 30);
	run(10, PLAIN, 20, 35);
	run(11, 0, 35, 36); /* the model reads a value */
	run(36, PRODUCT, 40, 50);
	run(36, PLAIN, 50, 51); /* the temperature */
	run(36, SAMPLER, 51, 52);
	next.thread = 2;
	run(36, 0, 37, 39); /* KV blocks leave */
	next.thread = 1;
	run(36, 0, 52, 53);
	run(36, TAIL, 53, 54);
	next.amount = 1 << 24;
	run(37, 0, 54, 56); /* more of them, by the model's own thread */
	next.amount = next.stream = 9;
	run(37, 0, 56, 58);
	finish();
	assert_ms(0, F_GPU_PREFILL, 36);
	assert_ms(0, F_GPU_SAMPLE, 4);
	assert_ms(0, F_PREFILL_OTHERS, 2);
	assert_ms(0, F_PREFILL_IDLE, 2);
	assert_int_equal(rig.devices[0].busy_ns, MS(36 + 4 + 2 + 4 + 1.5));
}

/* "a" decodes while "b" has 18 tokens in two chunks. */
static void mixed_steps(bool b_is_aborted)
{
	start_with_gpu(SCHEDULING_SYNC);
	submit_prompt(10, "a", 10);
	first_output(21, "a", 10);
	pass(10, 10, 20);
	step(32, 1, 1);
	output(32, "a");
	pass(21, 21, 22);
	step(133, 1, 2);
	output(133, "a");
	pass(32, 32, 132);
	step(234, 2, 0);
	last_output(234, "a");
	answer(235, "a");
	pass(133, 133, b_is_aborted ? 134 : 233);
	submit_prompt(25, "b", 18);
	if (b_is_aborted) {
		abort_job(100, "b");
	} else {
		mark(234, "b", MARK_SCHEDULED, 32);
		last_output(234, "b");
		answer(236, "b");
	}
	finish();
}

TEST(a_mixed_step_is_shared_by_tokens_and_is_an_estimate)
{
	mixed_steps(false);
	assert_ms(0, F_GPU_PREFILL, 10);
	assert_false(rig.records[0].estimated[F_GPU_PREFILL]);
	assert_ms(0, F_GPU_DECODE, 1.5 + 2 * 10.25);
	assert_true(rig.records[0].estimated[F_GPU_DECODE]);
	assert_ms(1, F_GPU_PREFILL, 2 * 90 + 0.25);
	assert_ms(1, F_GPU_SAMPLE, 0.25);
	assert_ms(1, F_PREFILL_OWN, 180.25);
	assert_ms(1, F_PREFILL_OTHERS, 20.25);
	assert_ms(1, F_PREFILL_IDLE, 0.5);
	assert_true(rig.records[1].estimated[F_GPU_PREFILL]);
	assert_false(rig.records[1].estimated[F_PREFILL]);
}

TEST(nobody_pays_for_a_prompt_that_was_aborted_unseen)
{
	mixed_steps(true);
	assert_ms(0, F_GPU_DECODE, 1.5 + 1.25 + 1.5);
	assert_true(rig.records[0].estimated[F_GPU_DECODE]);
}

TEST(a_step_waits_for_the_first_token_of_a_long_prompt_in_it)
{
	start_with_gpu(SCHEDULING_SYNC);
	submit_prompt(10, "short", 10);
	step(111, 1, 1);
	mark(111, "short", MARK_SCHEDULED, 10);
	last_output(111, "short");
	answer(112, "short");
	submit_prompt(10, "long", 180);
	pass(10, 10, 110);
	pass(111, 111, 6000);
	step(6001, 1, 0);
	mark(6001, "long", MARK_SCHEDULED, 10);
	last_output(6001, "long");
	answer(6002, "long");
	finish();
	assert_ms(0, F_GPU_PREFILL, 10);
	assert_ms(1, F_GPU_PREFILL, 90.25 + 5889);
}

/* The engine's own thread launches, so pass N+1 is over before step N is reported. */
static void launch_bound_steps(double agent_ms)
{
	start(SCHEDULING_ASYNC);
	start_agent(20, agent_ms);
	submit_prompt(10, "a", 10);
	if (!agent_ms)
		pass(10, 10, 19);
	for (int i = 1; i <= 9; i++) {
		double ms = 10 + 10 * i;

		if (ms > agent_ms && i < 9)
			pass(ms + 0.1, ms + 0.1, ms + 0.1 + i);
		step(ms + 10, 1, i < 9);
		if (i == 1)
			mark(ms + 10, "a", MARK_SCHEDULED, 10);
		(i < 9 ? output : last_output)(ms + 10, "a");
	}
	answer(111, "a");
	finish();
}

TEST(passes_pair_in_order_when_an_async_engine_reports_late)
{
	launch_bound_steps(0);
	assert_ms(0, F_PREFILL, 9);
	assert_ms(0, F_FIRST_SAMPLE, 11);
	assert_ms(0, F_GPU_DECODE, 36 + 8 * 0.5);
	assert_int_equal(rig.steps_attributed, 9);
}

TEST(where_the_order_cannot_be_told_nothing_is_paired)
{
	launch_bound_steps(25);
	assert_no_gpu_time(0);
	assert_int_equal(rig.steps_attributed, 1); /* the last, which has one candidate */
}

TEST(an_async_start_is_the_end_of_the_step_before_on_the_device)
{
	start_with_gpu(SCHEDULING_ASYNC);
	submit_prompt(10, "a", 10);
	pass(10, 10, 30);
	step(45, 1, 1); /* reported 14.5 ms late */
	mark(45, "a", MARK_SCHEDULED, 10);
	last_output(45, "a");
	answer(46, "a");
	submit_prompt(12, "b", 10);
	pass(12, 30.5, 50);
	step(51, 1, 0);
	mark(51, "b", MARK_SCHEDULED, 12);
	last_output(51, "b");
	answer(52, "b");
	finish();
	assert_ms(1, F_ENGINE_WAIT, 18.5);
	assert_ms(1, F_PREFILL, 19.5);
	assert_ms(1, F_PREFILL_OWN, 19.5);
}

TEST(a_step_run_for_a_job_that_had_stopped_is_not_the_next_jobs)
{
	start_with_gpu(SCHEDULING_ASYNC);
	lone_request(10, "a", 21);
	pass(10, 10, 20);
	pass(11, 20.5, 25);
	step(26, 0, 0);
	lone_request(40, "b", 71);
	pass(40, 40, 70);
	finish();
	assert_ms(0, F_GPU_DECODE, 0);
	assert_ms(1, F_GPU_PREFILL, 30);
}

TEST(the_clean_up_after_that_step_is_not_a_first_chunk)
{
	/* The second time, the engine's own thread launches, and so reports the clean-up late. */
	for (int clean_up_ms = 27; clean_up_ms < 60; clean_up_ms += 30) {
		start_with_gpu(SCHEDULING_ASYNC);
		lone_request(10, "a", 21);
		pass(10, 10, 20);
		pass(11, 20.5, 25);
		step(26, 0, 0);
		submit_prompt(24, "b", 10);
		pass(26.5, 26.5, 56);
		step(clean_up_ms, 0, 1);
		pass(57.5, 57.5, 60);
		first_output(61, "b", 26.1);
		step(62, 1, 0);
		last_output(62, "b");
		answer(63, "b");
		finish();
		assert_ms(1, F_GPU_PREFILL, 29.5);
		assert_ms(1, F_PREFILL, 29.9);
		assert_ms(1, F_GPU_DECODE, 3);
	}
}

TEST(a_start_is_never_after_the_steps_own_work)
{
	/* The step before it is reported only once this one has been launched. */
	for (int was_seen = 0; was_seen < 2; was_seen++) {
		start_with_gpu(SCHEDULING_ASYNC);
		lone_request(10, "a", 21);
		if (was_seen) {
			pass(10, 10, 20);
			pass(11, 20.5, 23);
		}
		submit_prompt(15, "b", 10);
		pass(21.2, 24, 36);
		step(was_seen ? 37 : 35, 0, 1);
		step(38, 1, 0);
		mark(38, "b", MARK_SCHEDULED, 21.1);
		last_output(38, "b");
		answer(39, "b");
		finish();
		assert_ms(1, F_PREFILL, was_seen ? 12.5 : 12);
		assert_int_equal(rig.records[1].estimated[F_PREFILL], !was_seen);
		assert_int_equal(rig.records[1].estimated[F_ENGINE_WAIT], !was_seen);
	}
}

TEST(a_draft_model_is_no_step_and_no_part_of_the_next)
{
	for (int is_counted = 0; is_counted < 2; is_counted++) {
		start_with_gpu(SCHEDULING_ASYNC);
		submit_prompt(10, "a", 10);
		for (int layer = 0; layer < 10; layer++)
			run(10, PLAIN, 10, 10);
		is_counted ? counted_pass(10, 10, 20, 1) : pass(10, 10, 20);
		pass(13, 20.5, 23);
		step(21, 1, 1);
		mark(21, "a", MARK_SCHEDULED, 10);
		last_output(21, "a");
		answer(22, "a");
		submit_prompt(10.2, "b", 10);
		for (int layer = 0; layer < 10; layer++)
			run(14, PLAIN, 23.5, 23.5);
		is_counted ? counted_pass(14, 23.5, 123, 1) : pass(14, 23.5, 123);
		step(124, 1, 0);
		mark(124, "b", MARK_SCHEDULED, 10.5);
		last_output(124, "b");
		answer(125, "b");
		finish();
		assert_ms(1, F_FIRST_SAMPLE, 1);
		assert_ms(1, F_GPU_PREFILL, 99.5);
		assert_true(rig.records[1].estimated[F_GPU_PREFILL]);
	}
}

TEST(steps_whose_sampling_waits_for_a_grammar_pair_from_the_middle)
{
	start(SCHEDULING_ASYNC);
	start_agent(20, 25);
	for (int ms = 10; ms < 300; ms += 10) {
		next.amount = 2;
		if (ms > 35)
			run(ms - 9, BATCH, ms, ms + 8);
		if (ms > 25)
			pass(ms + 0.3, ms + 8, ms + 9);
		step(ms + 9.8, 1, 1);
		output(ms + 9.8, "from before the trace");
	}
	finish();
	assert_int_equal(rig.steps_attributed, 25);
}

TEST(a_prompt_that_is_aborted_in_its_only_step_is_not_charged_to_others)
{
	start_with_gpu(SCHEDULING_SYNC);
	submit_prompt(10, "a", 1);
	pass(10, 10, 20);
	first_output(21, "a", 10);
	pass(21, 21, 221);
	step(222, 1, 0);
	last_output(222, "a");
	answer(223, "a");
	submit_prompt(15, "b", 8000);
	abort_job(100, "b");
	finish();
	assert_ms(0, F_GPU_DECODE, 10.25);
	assert_true(rig.records[0].estimated[F_GPU_DECODE]);
}

TEST(a_record_waits_for_the_step_that_follows_a_stop_string)
{
	for (int from_ms = 10; from_ms < 110; from_ms += 10) {
		start_with_gpu(SCHEDULING_SYNC);
		submit_prompt(from_ms, "a", 10);
		pass(from_ms, from_ms, from_ms + 24);
		first_output(from_ms + 25, "a", from_ms);
		answer(from_ms + 26, "a");
		abort_job(from_ms + 26, "a");
		pass(from_ms + 25.1, from_ms + 26, from_ms + 76);
		step(from_ms + 77, 1, 1);
		output(from_ms + 77, "a");
		finish();
		assert_true(known(rig.records[0].number[F_GPU_DECODE]));
	}
}

TEST(a_rank_whose_first_records_were_lost_leaves_no_half_sum)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	pass(10, 10, 30);
	start_agent(21, 0);
	agent_event(90, (struct event){ EVENT_GPU_LOST, .lost = { 6 } });
	finish();
	assert_no_gpu_time(0);
}

TEST(ranks_add_up_and_the_slowest_sets_the_marks)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	pass(10, 10, 30);
	start_agent(21, 0);
	run(10, PRODUCT, 12, 34);
	sample(36, 36); /* only the first rank's tokens are waited for */
	finish();
	assert_ms(0, F_GPU_PREFILL, 42);
	assert_ms(0, F_PREFILL, 24);
	assert_ms(0, F_PREFILL_OWN, 22);
	assert_ms(0, F_GPU_SAMPLE, 1);
}

TEST(one_process_can_use_several_devices)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	run(10, PLAIN, 10, 25);
	next.device = 1;
	pass(10, 20, 30);
	finish();
	assert_ms(0, F_GPU_PREFILL, 25);
	assert_int_equal(rig.devices[0].phase_ns[PHASE_PREFILL], MS(15));
	assert_int_equal(rig.devices[1].phase_ns[PHASE_PREFILL], MS(10));
}

TEST(a_rank_that_is_not_traced_leaves_no_half_sum)
{
	for (enum gpu_state other = GPU_BLIND; other <= GPU_WAITING; other++) {
		start_with_gpu(SCHEDULING_SYNC);
		lone_request(10, "a", 35);
		pass(10, 10, 30);
		next.pid = 21;
		set_state(0, other);
		finish();
		if (other == GPU_BLIND)
			assert_no_gpu_time(0);
		else
			assert_ms(0, F_GPU_PREFILL, 20);
	}
}

TEST(a_model_that_matches_no_rule_has_its_step_times)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	run(10, PLAIN, 10, 20);
	run(10, 0, 20, 21);
	run(21, PLAIN, 21, 30);
	run(21, 0, 30, 31);
	finish();
	assert_ms(0, F_GPU_PREFILL, 21);
	assert_ms(0, F_PREFILL, 20);
	assert_unknown(0, F_GPU_SAMPLE);
	assert_true(rig.records[0].estimated[F_GPU_PREFILL]);
	assert_true(rig.records[0].estimated[F_FIRST_SAMPLE]);
}

TEST(the_batch_kernel_shows_a_rider_that_the_link_does_not)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	counted_pass(10, 10, 32, 2);
	finish();
	assert_ms(0, F_GPU_PREFILL, 20);
	assert_true(rig.records[0].estimated[F_GPU_PREFILL]);
}

TEST(time_preempted_is_in_no_part_of_prefill_and_recomputing_later_is_decode)
{
	start_with_gpu(SCHEDULING_SYNC);
	submit_prompt(10, "a", 10);
	pass(10, 10, 20);
	step(21, 0, 1);
	step(50, 0, 0);
	pass(50, 50, 70);
	step(71, 1, 1);
	mark(71, "a", MARK_SCHEDULED, 10);
	mark(71, "a", MARK_PREEMPTED, 21);
	mark(71, "a", MARK_SCHEDULED, 50);
	output(71, "a");
	step(90, 0, 0);
	pass(90, 90, 100);
	step(101, 0, 1);
	pass(101, 101, 111);
	step(112, 1, 0);
	mark(112, "a", MARK_PREEMPTED, 71);
	mark(112, "a", MARK_SCHEDULED, 90);
	last_output(112, "a");
	answer(113, "a");
	finish();
	assert_ms(0, F_PREFILL, 31);
	assert_ms(0, F_PREFILL_OWN, 30.5);
	assert_ms(0, F_GPU_PREFILL, 30.5);
	assert_ms(0, F_GPU_DECODE, 21);
}

TEST(a_phase_that_is_not_wholly_in_the_window_is_null)
{
	start(SCHEDULING_SYNC);
	start_agent(20, 15);
	submit_prompt(10, "a", 10);
	pass(16, 16, 20);
	step(21, 0, 1);
	pass(21, 21, 30);
	first_output(31, "a", 10);
	pass(31, 31, 40);
	set_state(35, GPU_STOPPED);
	step(41, 1, 0);
	last_output(41, "a");
	answer(42, "a");
	finish();
	assert_unknown(0, F_GPU_PREFILL);
	assert_unknown(0, F_PREFILL_OWN);
	assert_unknown(0, F_GPU_DECODE);
}

enum mishap { MISSING, NO_TIMES, BACKWARDS, DROPPED, CHANNEL_LOST, VERY_LATE, MISHAPS };

TEST(a_step_with_anything_missing_is_null_and_the_next_is_whole)
{
	for (enum mishap mishap = 0; mishap < MISHAPS; mishap++) {
		start_with_gpu(SCHEDULING_ASYNC);
		lone_request(10, "a", 35);
		next.no_record = mishap == MISSING || mishap == NO_TIMES;
		next.late_ms = mishap == VERY_LATE ? 4000 : 90;
		run(10, PLAIN, 12, mishap == BACKWARDS ? 11 : 15);
		next.no_record = false;
		next.late_ms = 90;
		if (mishap == NO_TIMES)
			send_work(100, (struct gpu_work){ WORK_KERNEL, next.correlation });
		if (mishap == DROPPED)
			agent_event(100, (struct event){ EVENT_GPU_LOST, .lost = { 1 } });
		if (mishap == CHANNEL_LOST)
			rig_event(20, (struct event){ EVENT_CHANNEL_LOST });
		pass(10, 15, 30);
		lone_request(200, "b", 231);
		pass(200, 200, 230);
		finish();
		assert_no_gpu_time(0);
		assert_ms(1, F_GPU_PREFILL, 30);
		assert_int_equal(rig.gpu_lost > 0, mishap != CHANNEL_LOST);
	}
}

TEST(work_whose_launch_was_not_seen_keeps_its_place)
{
	start_with_gpu(SCHEDULING_SYNC);
	lone_request(10, "a", 35);
	next.unseen_launch = true;
	next.late_ms = 150;
	run(10, PRODUCT, 10, 30);
	next.unseen_launch = false;
	next.late_ms = 10;
	sample(10, 30);
	finish();
	assert_ms(0, F_GPU_PREFILL, 20);
}

TEST(damaged_batches_do_no_harm)
{
	unsigned short seed[3] = { 3 };

	for (int round = 0; round < 60; round++) {
		start_with_gpu(SCHEDULING_ASYNC);
		lone_request(10, "a", 35);
		pass(10, 10, 30);
		for (int i = 0; i < 200; i++) {
			char bytes[24];

			for (size_t at = 0; at < sizeof(bytes); at++)
				bytes[at] = (char)(nrand48(seed) % (nrand48(seed) % 3 ? 9 : 256));
			agent_event(i, (struct event){ EVENT_GPU_WORK,
						       .gpu_work = { bytes, sizeof(bytes) } });
		}
		finish();
		assert_no_gpu_time(0);
	}
}

#define RANDOM_JOBS 8

struct random_job {
	char id[2];
	int tokens, given;
};

/* Runs the jobs that are due, on kernels that overlap at random. Returns when it has ended. */
static int random_step(struct random_job *jobs, int count, int start_ms, bool *busy,
		       unsigned int *seed)
{
	int members = 0, until_ms = start_ms;

	for (int i = 0; i < count; i++)
		members += jobs[i].given < jobs[i].tokens;
	for (int kernels = 1 + rand_r(seed) % 4, from_ms = start_ms; members && kernels--;) {
		int end_ms = from_ms + 1 + rand_r(seed) % 5;

		run(start_ms, PRODUCT, from_ms, end_ms);
		memset(busy + from_ms, true, end_ms - from_ms);
		until_ms = MAX(until_ms, end_ms);
		from_ms += rand_r(seed) % 6;
	}
	if (!members)
		return start_ms;
	run(start_ms, SAMPLER, until_ms, until_ms + 0.5);
	run(start_ms, 0, until_ms + 0.5, until_ms + 1);
	busy[until_ms] = true;
	until_ms += 2;
	step(until_ms, members, 0);
	for (struct random_job *job = jobs; job < jobs + count; job++) {
		if (job->given == job->tokens)
			continue;
		if (!job->given++)
			mark(until_ms, job->id, MARK_SCHEDULED, start_ms);
		(job->given == job->tokens ? last_output : output)(until_ms, job->id);
	}
	return until_ms;
}

TEST(in_any_schedule_the_requests_gpu_times_add_up_to_the_devices)
{
	for (unsigned int round = 0; round < 60; round++) {
		struct random_job jobs[RANDOM_JOBS];
		bool busy[END_MS] = {};
		unsigned int seed = round;
		int now_ms = 10;
		int64_t busy_us = 0, attributed_us = 0;

		start_with_gpu(SCHEDULING_SYNC);
		for (int count = 0, steps = 0; steps < RANDOM_JOBS + 6; steps++) {
			for (int new = rand_r(&seed) % 2 + 1; new --&&count < RANDOM_JOBS;
			     count++) {
				jobs[count] = (struct random_job){ { (char)('a' + count) },
								   1 + rand_r(&seed) % 6 };
				submit_prompt(now_ms, jobs[count].id, 1 + rand_r(&seed) % 500);
				answer(1000, jobs[count].id);
			}
			now_ms = random_step(jobs, count, now_ms + 1, busy, &seed) +
				 rand_r(&seed) % 3;
		}
		finish();
		for (int ms = 0; ms < END_MS; ms++)
			busy_us += busy[ms] ? 1000 : 0;
		assert_int_equal(rig.count, RANDOM_JOBS);
		for (size_t i = 0; i < RANDOM_JOBS; i++)
			for (enum field field = F_GPU_PREFILL; field <= F_GPU_DECODE; field++)
				attributed_us += rig.records[i].number[field];
		assert_int_equal(rig.devices[0].busy_ns, busy_us * NS_PER_US);
		assert_in_range(attributed_us, busy_us - 3L * RANDOM_JOBS,
				busy_us + 3L * RANDOM_JOBS);
	}
}
