/* Which stack is shown for a stall, on made-up samples of a front end, a scheduler and a worker. */
#include "analysis/profile/hot.h"
#include "diagnose/cause_table.h"
#include "tests/unit/unit.h"

enum { FRONT_END = 1, SCHEDULER, WORKER, OTHER_RANK, SIDE_THREAD = 9 };

static struct profile *profile;
static int64_t ids;

static void take(struct event event)
{
	event.pid = FRONT_END;
	profile_take_event(&profile, &event);
}

static void start(void)
{
	ids = 0;
	take((struct event){ EVENT_PROFILE_START, .profile_start = { 1 } });
	for (int64_t pid = FRONT_END; pid <= OTHER_RANK; pid++)
		take((struct event){
			EVENT_PROFILE_PROCESS,
			.process = { pid, pid == FRONT_END ? DUTY_OWN_REQUESTS : DUTY_ENGINE,
				     pid == OTHER_RANK } });
}

/* The calls are like "main:3,spin:7,memcpy", the outermost first. One with a line is Python. */
static int64_t frame_of(const char *calls)
{
	char text[128], *rest = text;
	int64_t caller = UNKNOWN;

	snprintf(text, sizeof(text), "process,thread,%s", calls);
	for (char *line; (line = strsep(&rest, ",")); caller = ids++) {
		const char *function = strsep(&line, ":");

		take((struct event){ EVENT_PROFILE_NAME,
				     .name = { ids, function, line ? "a.py" : NULL,
					       line ? strtol(line, NULL, 10) : UNKNOWN } });
		take((struct event){ EVENT_PROFILE_FRAME, .frame = { ids, caller, ids } });
	}
	return caller;
}

static void blocked(int64_t pid, int64_t thread, const char *calls, int from_ms, int until_ms)
{
	take((struct event){
		EVENT_PROFILE_BLOCKED, MS(until_ms),
		.sample = { pid, thread, frame_of(calls), 0, MS(until_ms - from_ms) } });
}

static void running(int64_t pid, int64_t thread, const char *calls, int from_ms, int until_ms)
{
	int64_t frame = frame_of(calls);

	for (int at_ms = from_ms + 10; at_ms <= until_ms; at_ms += 10)
		take((struct event){ EVENT_PROFILE_SAMPLE, MS(at_ms),
				     .sample = { pid, thread, frame, 0, MS(10) } });
}

static void request(enum field part, int from_ms, int until_ms, const struct blame *blame)
{
	struct record record;

	record_clear(&record);
	record.number[F_PREPROCESS] = record.number[F_ENGINE_WAIT] = record.number[F_PREFILL] = 0;
	record.number[part] = record.number[F_TTFT] = MS(until_ms - from_ms) / NS_PER_US;
	record.number[F_PID] = FRONT_END;
	record.number[F_DP_RANK] = 0;
	record.text[F_ENGINE] = "vllm";
	record.text[F_ID] = "id";
	record.side = SIDE_SERVER;
	record.start_ns = MS(from_ms);
	record.blame = blame;
	if (blame)
		profile_want_stack(profile, &record);
	profile_take_record(profile, &record, true);
}

static void stall(enum cause cause, enum field part, int from_ms, int until_ms)
{
	request(part, from_ms, until_ms, &(struct blame){ cause, .from_ns = UNKNOWN });
}

static void expect(const char *expected)
{
	char text[64] = "none";

	profile_finish(profile);
	FOR_EACH_ITEM (const struct stall, found, profile_stalls(profile))
		if (found->frame)
			snprintf(text, sizeof(text), "%s:%d for %d", found->frame->name->text,
				 (int)MAX(found->frame->name->line, 0),
				 (int)((found->ns[RUNNING] + found->ns[RUNNABLE] +
					found->ns[BLOCKED]) /
				       NS_PER_MS));
	profile_free(profile);
	profile = NULL;
	assert_string_equal(text, expected);
}

TEST(a_stuck_worker_is_shown_and_not_the_scheduler_that_waits_longer_for_it)
{
	start();
	blocked(SCHEDULER, SCHEDULER, "loop:1,get:2", 0, 1000);
	blocked(WORKER, WORKER, "loop:1,dequeue:2", 0, 1000);
	blocked(SCHEDULER, SCHEDULER, "loop:1,result:3", 1000, 1700);
	blocked(WORKER, WORKER, "loop:1,forward:3", 1000, 1300);
	blocked(WORKER, WORKER, "loop:1,fetch:4", 1300, 1670);
	blocked(OTHER_RANK, OTHER_RANK, "loop:1,other:5", 1300, 1700);
	running(FRONT_END, FRONT_END, "loop:1,parse:6", 1300, 1700);
	request(F_PREFILL, 1000, 1300, NULL);
	stall(CAUSE_ENGINE_STALL, F_PREFILL, 1300, 1700);
	expect("fetch:4 for 370");
}

TEST(a_request_that_queued_behind_a_stall_gets_the_stack_of_the_stall)
{
	start();
	blocked(SCHEDULER, SCHEDULER, "loop:1,get:2", 0, 1000);
	running(SCHEDULER, SCHEDULER, "loop:1,stuck:3", 1000, 1500);
	running(SCHEDULER, SCHEDULER, "loop:1,catch_up:4", 1500, 2500);
	request(F_ENGINE_WAIT, 1600, 2500,
		&(struct blame){ CAUSE_ENGINE_STALL, .from_ns = MS(1000), .until_ns = MS(1500) });
	expect("stuck:3 for 500");
}

TEST(a_function_counts_with_all_of_its_lines_and_shows_its_busiest)
{
	start();
	blocked(FRONT_END, FRONT_END, "loop:1,epoll_wait", 0, 1000);
	for (int line = 0; line < 10; line++) {
		char calls[32];

		snprintf(calls, sizeof(calls), "loop:1,spin:%d,malloc", 20 + (line ?: 7));
		running(FRONT_END, FRONT_END, calls, 1000 + 40 * line, 1040 + 40 * line);
	}
	stall(CAUSE_FRONT_END_STALL, F_SOCKET_WAIT, 1000, 1400);
	expect("spin:27 for 400");
}

TEST(a_thread_that_was_starved_of_cpu_still_holds_the_stall)
{
	start();
	blocked(FRONT_END, FRONT_END, "loop:1,epoll_wait", 0, 1000);
	running(FRONT_END, FRONT_END, "loop:1,spin:2", 1000, 1040);
	take((struct event){ EVENT_PROFILE_WAIT, MS(1400),
			     .sample = { FRONT_END, FRONT_END, 1, 0, MS(360) } });
	stall(CAUSE_FRONT_END_STALL, F_SOCKET_WAIT, 1000, 1400);
	expect("spin:2 for 400");
}

TEST(one_cpu_sample_does_not_get_all_of_a_sleeping_threads_waits_for_a_cpu)
{
	start();
	blocked(FRONT_END, FRONT_END, "loop:1,epoll_wait", 0, 1000);
	running(FRONT_END, FRONT_END, "loop:1,parse:2", 1000, 1010);
	blocked(FRONT_END, FRONT_END, "loop:1,nap:3", 1010, 1100);
	take((struct event){ EVENT_PROFILE_WAIT, MS(1400),
			     .sample = { FRONT_END, FRONT_END, 1, 0, MS(300) } });
	stall(CAUSE_FRONT_END_STALL, F_SOCKET_WAIT, 1000, 1400);
	expect("nap:3 for 360");
}

TEST(of_threads_that_were_all_stopped_the_main_one_is_shown_though_it_stopped_first)
{
	start();
	blocked(FRONT_END, FRONT_END, "loop:1,epoll_wait", 0, 990);
	blocked(FRONT_END, SIDE_THREAD, "pool:1,get:2", 0, 1000);
	blocked(FRONT_END, FRONT_END, "loop:1," STOPPED_FRAME, 990, 1400);
	blocked(FRONT_END, SIDE_THREAD, "pool:1,get:2," STOPPED_FRAME, 1000, 1400);
	stall(CAUSE_FRONT_END_STALL, F_SOCKET_WAIT, 1000, 1400);
	profile_finish(profile);
	assert_int_equal(((const struct stall *)profile_stalls(profile)->data)->thread, FRONT_END);
	expect(STOPPED_FRAME ":0 for 400");
}

TEST(a_starved_thread_that_spins_for_the_stuck_one_is_not_shown_on_one_sample)
{
	start();
	blocked(SCHEDULER, SCHEDULER, "loop:1,get:2", 0, 1000);
	blocked(WORKER, WORKER, "loop:1,dequeue:2", 0, 1000);
	running(SCHEDULER, SCHEDULER, "loop:1,yield:3", 1000, 1010);
	take((struct event){ EVENT_PROFILE_WAIT, MS(1400),
			     .sample = { SCHEDULER, SCHEDULER, 1, 0, MS(390) } });
	running(WORKER, WORKER, "loop:1,spin:4", 1000, 1200);
	stall(CAUSE_ENGINE_STALL, F_PREFILL, 1000, 1400);
	expect("spin:4 for 200");
}

TEST(idle_threads_hold_no_stall_whether_or_not_the_server_was_ever_quiet)
{
	for (int is_busy = 0; is_busy < 2; is_busy++) {
		start();
		blocked(FRONT_END, FRONT_END, "loop:1,epoll_wait", 0, 300);
		running(FRONT_END, FRONT_END, "loop:1,parse:2", 300, 1000);
		blocked(FRONT_END, FRONT_END, "loop:1,epoll_wait", 1000, 1400);
		blocked(FRONT_END, SIDE_THREAD, "pool:1,get:2", 0, 1400);
		request(F_PREFILL, is_busy ? 0 : 300, 1000, NULL);
		stall(CAUSE_PREPROCESS, F_PREPROCESS, 1000, 1400);
		expect("none");
	}
}

TEST(the_only_sleep_of_a_thread_that_otherwise_spins_is_not_taken_for_idleness)
{
	start();
	running(SCHEDULER, SCHEDULER, "loop:1,poll:2", 0, 1000);
	blocked(SCHEDULER, SCHEDULER, "loop:1,fetch:3", 1000, 1400);
	request(F_PREFILL, 0, 1000, NULL);
	stall(CAUSE_ENGINE_STALL, F_PREFILL, 1000, 1400);
	expect("fetch:3 for 400");
}

TEST(a_queue_has_no_stack_to_blame)
{
	start();
	running(SCHEDULER, SCHEDULER, "loop:1,step:2", 1000, 1400);
	stall(CAUSE_SATURATED, F_ENGINE_WAIT, 1000, 1400);
	expect("none");
}

TEST(a_cause_whose_advice_asks_for_a_profile_has_other_advice_and_a_stack_when_there_is_one)
{
	int count = 0;

	for (const struct cause_row *row = cause_table + 1; row < cause_table + CAUSES; row++) {
		if (!strstr(row->advice.text, "--profile"))
			continue;
		count++;
		assert_true(row->held_by);
		assert_true(row->profiled_advice && !strstr(row->profiled_advice, "--profile"));
	}
	assert_true(count > 0);
}
