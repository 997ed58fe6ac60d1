/* Tying samples to components, where a test server cannot go: ranks, several servers, limits. */
#include "analysis/profile/hot.h"
#include "tests/unit/unit.h"

#define TICK_NS MS(10)

static struct profile *profile;

static void take(struct event event)
{
	profile_take_event(&profile, &event);
}

/* Frame 1 is its thread, and frame 2 that function. */
static void start(int64_t server, const char *function)
{
	const char *names[] = { "process", "thread", function };

	take((struct event){ EVENT_RUN, .run = { .host = "host" } });
	take((struct event){ EVENT_PROFILE_START, .pid = server });
	for (int64_t id = 0; id < 3; id++) {
		take((struct event){ EVENT_PROFILE_NAME, .pid = server,
				     .name = { id, names[id] } });
		take((struct event){ EVENT_PROFILE_FRAME, .pid = server,
				     .frame = { id, id ? id - 1 : UNKNOWN, id } });
	}
}

static void process(int64_t server, int64_t pid, enum duty duty, int64_t rank)
{
	take((struct event){ EVENT_PROFILE_PROCESS, .pid = server,
			     .process = { pid, duty, rank } });
}

static void sample(int64_t server, int64_t pid, int64_t time_ns)
{
	take((struct event){ EVENT_PROFILE_SAMPLE, time_ns + MS(20), .pid = server,
			     .sample = { pid, pid, 2, MS(20), TICK_NS } });
}

/* It spends 10 ms in each of preprocess, engine wait, prefill and postprocess. */
static void request(const char *engine, int64_t pid, int64_t rank, int64_t start_ns)
{
	static const enum field parts[] = { F_PREPROCESS, F_ENGINE_WAIT, F_PREFILL, F_POSTPROCESS };
	struct record record;

	record_clear(&record);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		record.number[parts[i]] = 10000;
	record.number[F_TTFT] = 40000;
	record.number[F_PID] = pid;
	record.number[F_DP_RANK] = rank;
	record.text[F_ENGINE] = engine;
	record.side = SIDE_SERVER;
	record.start_ns = start_ns;
	profile_take_record(profile, &record, true);
}

/* Finishes the profile, and compares each place's top function and its milliseconds. */
static void expect(const char *expected)
{
	char text[512] = "", name[32];
	struct hot_list lists[2];

	profile_finish(profile);
	for (size_t place = 0; place < PLACES; place++) {
		hot_functions(profile_results(profile), place, &lists[0]);
		hot_threads(profile_results(profile), place, &lists[1]);
		for (const struct hot_list *list = lists; list < lists + 2; list++)
			if (list->count)
				snprintf(text + strlen(text), sizeof(text) - strlen(text),
					 "%s %s %g, ", place_name(name, place),
					 list->spots[0].frame->name->text,
					 (double)list->total_ns / NS_PER_MS);
	}
	profile_free(profile);
	profile = NULL;
	assert_string_equal(text, expected);
}

TEST(a_process_is_charged_only_with_what_it_could_hold_up)
{
	static const struct {
		const char *engine;
		int64_t pid, duty, rank;
		const char *expected;
	} cases[] = {
		{ "vllm", 1, DUTY_OWN_REQUESTS, UNKNOWN,
		  "preprocess f 10, postprocess f 10, other f 20, " },
		{ "vllm", 2, DUTY_OWN_REQUESTS, UNKNOWN, "other f 40, " },
		{ "vllm", 2, DUTY_ENGINE, 1, "engine_wait f 10, prefill f 10, other f 20, " },
		{ "vllm", 2, DUTY_ENGINE, UNKNOWN, "engine_wait f 10, prefill f 10, other f 20, " },
		{ "vllm", 2, DUTY_ENGINE, 0, "other f 40, " },
		{ "sglang", 2, DUTY_RELAY, UNKNOWN, "postprocess f 10, other f 30, " },
		{ "llama.cpp", 1, DUTY_OWN_REQUESTS, UNKNOWN,
		  "preprocess f 10, engine_wait f 10, prefill f 10, postprocess f 10, " },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		start(1, "f");
		process(1, 1, DUTY_OWN_REQUESTS, UNKNOWN);
		process(1, cases[i].pid, cases[i].duty, cases[i].rank);
		for (int64_t at_ns = MS(105); at_ns < MS(140); at_ns += TICK_NS)
			sample(1, cases[i].pid, at_ns);
		request(cases[i].engine, 1, 1, MS(100));
		expect(cases[i].expected);
	}
}

TEST(a_wait_is_divided_among_components_and_counts_once_in_each)
{
	start(1, "f");
	process(1, 1, DUTY_OWN_REQUESTS, UNKNOWN);
	process(1, 2, DUTY_ENGINE, 0);
	take((struct event){ EVENT_PROFILE_WAIT, MS(150), .pid = 1,
			     .sample = { 2, 7, 1, MS(18), MS(25) } });
	request("vllm", 1, 0, MS(104));
	request("vllm", 1, 0, MS(100));
	expect("engine_wait tid 7 14, prefill tid 7 12, other tid 7 3, ");
}

TEST(servers_that_are_profiled_together_keep_their_own_ids_and_requests)
{
	start(1, "first");
	process(1, 1, DUTY_OWN_REQUESTS, UNKNOWN);
	process(1, 2, DUTY_ENGINE, 0);
	sample(1, 2, MS(125));
	start(11, "second");
	process(11, 12, DUTY_ENGINE, 0);
	sample(11, 12, MS(125));
	sample(1, 2, MS(126));
	request("vllm", 1, 0, MS(100));
	expect("prefill first 20, other second 10, ");
}

TEST(a_request_that_outlasts_the_waiting_samples_is_counted)
{
	const int64_t last_ns = MAX_WAITING_SAMPLES * TICK_NS;

	start(1, "f");
	process(1, 1, DUTY_OWN_REQUESTS, UNKNOWN);
	for (int64_t at_ns = 0; at_ns <= last_ns; at_ns += TICK_NS)
		sample(1, 1, at_ns);
	request("vllm", 1, 0, MS(100));
	request("vllm", 1, 0, last_ns - MS(100));
	assert_int_equal(profile_results(profile)->late_requests, 1);
	expect("preprocess f 10, postprocess f 10, other f 5.24287e+06, ");
}
