/* The model's parts: the limits in a server's options, the fit of a step's cost, and the scheduler.
 */
#include <math.h>

#include "engine/vllm/vllm.h"
#include "model/select.h"
#include "model/traffic.h"
#include "tests/unit/unit.h"

#define ARGV(...) ((char *const[]){ "vllm", "serve", __VA_ARGS__, NULL })

static struct limits limits_of(char *const *argv, const char *yaml)
{
	struct config *config = yaml ? config_parse(yaml, strlen(yaml)) : NULL;
	struct limits limits = limits_read(engine_named("vllm")->limits, argv, config);

	config_free(config);
	return limits;
}

TEST(limits_are_read_in_each_spelling)
{
	struct limits limits = limits_of(
		ARGV("--max_num_seqs=8", "--max-num-batched-tokens", "2K",
		     "--kv-cache-memory-bytes", "1.5g", "--no-enable-prefix-caching", "--api-key",
		     "1234"),
		"max-num-seqs: 99\nlong_prefill_token_threshold: 256\nblock-size: many\n");

	assert_int_equal(limit_value(&limits, LIMIT_SEQUENCES), 8);
	assert_int_equal(limit_value(&limits, LIMIT_TOKENS), 2048);
	assert_int_equal(limit_value(&limits, LIMIT_THRESHOLD), 256);
	assert_int_equal(limit_value(&limits, LIMIT_CACHE_BYTES), 1500000000);
	assert_int_equal(limit_value(&limits, LIMIT_PREFIX_CACHING), 0);
	assert_false(known(limit_value(&limits, LIMIT_BLOCK_TOKENS)));
	assert_false(known(limit_value(&limits, LIMIT_CHUNKED_PREFILL)));
}

TEST(a_limit_that_is_not_a_number_is_unknown)
{
	const char *const texts[] = { "", "-1", "1.5", "auto", "0x10", "1e3", "2kb", "1 2", "." };

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		assert_false(known(limit_parse(texts[i])));
}

TEST(vllms_habits_follow_its_release)
{
	assert_false(vllm_habits("0.18.1").reserves_prompt);
	assert_true(vllm_habits("0.19.0").reserves_prompt);
	assert_false(vllm_habits("0.30.0").lifts_threshold_when_alone);
	assert_true(vllm_habits("0.31.0").lifts_threshold_when_alone);
	assert_true(vllm_habits(NULL).lifts_threshold_when_alone);
}

TEST(a_selected_share_is_the_nearest_rank)
{
	for (int count = 1; count <= 60; count++) {
		for (int percent = 1; percent <= 100; percent++) {
			struct buffer values = {};

			/* Each of 1 to count / 2 comes twice, in a scrambled order. */
			for (int i = 0; i < count; i++)
				select_add(&values, floor((i * 61 % count) / 2.0));
			assert_int_equal(select_share(&values, percent / 100.0),
					 ((count * percent + 99) / 100 - 1) / 2);
			buffer_free(&values);
		}
	}
}

/* Bound by memory up to 128 tokens, with attention that grows as the square of a prompt. */
static double roofline_ns(const struct step_load *load)
{
	return MAX(8e6, 62500.0 * (load->prompt_tokens + load->decodes)) +
	       10 * load->prompt_context;
}

TEST(the_fit_finds_a_floor_and_attention_through_noise_and_stalls)
{
	unsigned short random[3] = { 1 };
	struct buffer steps = {};
	struct cost_model cost;

	for (int i = 0; i < 4000; i++) {
		struct timed_step step = { { .decodes = 1 + i % 30 }, .end_ns = i, .weight = 1 };

		if (i % 8 == 0)
			step_load_add_chunk(&step.load, (int32_t)(nrand48(random) % 8000),
					    (int32_t)pow(2, 4 + 7 * erand48(random)));
		step.ns = (int64_t)(roofline_ns(&step.load) * (0.9 + 0.2 * erand48(random)));
		step.ns += i % 1000 == 501 ? i * NS_PER_MS : 0;
		buffer_append(&steps, &step, sizeof(step));
	}
	assert_true(cost_fit(&cost, &steps));
	for (int32_t tokens = 16; tokens <= 8192; tokens *= 2) {
		struct step_load load = { .decodes = 4 };

		step_load_add_chunk(&load, 1000, tokens);
		assert_true(fabs(cost_of(&cost, &load) / roofline_ns(&load) - 1) < 0.05);
	}
	assert_true(fabs(cost.error - 0.05) < 0.005);
	assert_int_equal(cost.stall_end_ns, 3501);
	assert_int_equal(cost.steps, 3996);
	buffer_free(&steps);
}

/* What the fit gives each token of context, in a run whose KV cache held only 3,000. */
static double fitted_context_ns(double true_ns)
{
	unsigned short random[3] = { 3 };
	struct buffer steps = {};
	struct cost_model cost;

	for (int i = 0; i < 3000; i++) {
		struct timed_step step = {
			{ 0, 4 + i % 5, 1500 + 1500 * erand48(random) }, i, 0, 1
		};

		if (i % 10 == 0)
			step_load_add_chunk(&step.load, 0,
					    (int32_t)pow(2, 6 + 4 * erand48(random)));
		step.ns = (int64_t)((roofline_ns(&step.load) + true_ns * step.load.decode_context) *
				    (0.9 + 0.2 * erand48(random)));
		buffer_append(&steps, &step, sizeof(step));
	}
	assert_true(cost_fit(&cost, &steps));
	buffer_free(&steps);
	return (cost_of(&cost, &(struct step_load){ 0, 6, 6000 }) -
		cost_of(&cost, &(struct step_load){ 0, 6, 3000 })) /
	       3000;
}

TEST(the_small_cost_of_a_decodes_context_is_found_and_not_made_up)
{
	assert_float_equal(fitted_context_ns(150), 150, 50);
	assert_float_equal(fitted_context_ns(0), 0, 1);
}

/* What a fit to steps of up to that many decodes adds for a fourth, beside a prompt token. */
static double fourth_decode_ms(double floor_ms, double token_ms, int32_t most_decodes)
{
	struct buffer steps = {};
	struct cost_model cost;

	for (int32_t i = 0; i < 400; i++) {
		struct step_load load = { i % 2 ? 4 + i % 13 : 0,
					  i % 2 ? 0 : 1 + i / 2 % most_decodes };
		double ms = floor_ms + token_ms * (load.prompt_tokens + load.decodes);

		buffer_append(&steps, &(struct timed_step){ load, i, (int64_t)(ms * 1e6), 1 },
			      sizeof(struct timed_step));
	}
	assert_true(cost_fit(&cost, &steps));
	buffer_free(&steps);
	return (cost_of(&cost, &(struct step_load){ 0, 4 }) -
		cost_of(&cost, &(struct step_load){ 0, 3 })) /
		       1e6 -
	       token_ms;
}

TEST(a_second_sequence_has_an_assumed_cost_only_if_no_step_had_one)
{
	assert_float_equal(fourth_decode_ms(14, 18, 1), 7, 0.1);
	assert_float_equal(fourth_decode_ms(8, 0.05, 1), 0.025, 0.001);
	assert_float_equal(fourth_decode_ms(14, 18, 2), 0, 0.1);
}

/* In floors: what a step costs after a run whose steps had at most that many tokens. */
static double floors_after(int32_t most_tokens, int32_t tokens, double slowness)
{
	struct buffer steps = {};
	struct cost_model cost;

	for (int32_t i = 0; i < 400; i++) {
		struct step_load load = { i * (most_tokens - 2) / 399, 2 };

		buffer_append(&steps,
			      &(struct timed_step){ load, i, (int64_t)roofline_ns(&load), 1 },
			      sizeof(struct timed_step));
	}
	assert_true(cost_fit(&cost, &steps));
	buffer_free(&steps);
	cost = cost_varied(&cost, slowness);
	return cost_of(&cost, &(struct step_load){ tokens }) / roofline_ns(&(struct step_load){});
}

TEST(the_cost_of_unseen_large_steps_spans_those_of_real_gpus)
{
	/* The medians of the published profiles in docs/reference/model.md. */
	const struct {
		int32_t tokens;
		double h100, a40, a100;
	} real[] = { { 256, 1.4, 1.7, 2.0 }, { 512, 2.2, 2.9, 3.6 }, { 2048, 7.8, 10.5, 13.4 } };

	for (size_t i = 0; i < ARRAY_SIZE(real); i++) {
		assert_true(floors_after(48, real[i].tokens, -1) <= real[i].h100);
		assert_float_equal(floors_after(48, real[i].tokens, 0) / real[i].a40, 1, 0.05);
		assert_true(floors_after(48, real[i].tokens, 1) >= real[i].a100);
	}
}

TEST(nothing_is_assumed_of_large_steps_once_the_run_has_had_some)
{
	assert_float_equal(floors_after(1024, 2048, 0), 16, 0.1);
	assert_float_equal(floors_after(1024, 2048, -1), 0.97 * 16, 0.1);
}

static struct scheduler roomy(void)
{
	return (struct scheduler){ NO_LIMIT,
				   { NO_LIMIT, NO_LIMIT },
				   .chunks_prompts = true,
				   .block_tokens = 10,
				   .cache_tokens = INFINITY };
}

#define JOB(at_ms, prompt, count) \
	((struct demand){ MS(at_ms), 0, INT64_MAX, prompt, 0, count, count })

static struct service served[4];

/* A step costs 10 ms, and 1 ms for each token. */
static struct step_totals serve(struct scheduler scheduler, const struct demand *jobs, size_t count,
				size_t clients)
{
	const struct cost_model cost = {
		2, { { TERM_FLOOR, 0, 1e7 }, { TERM_TOKENS_ABOVE, 0, 1e6 } }
	};
	struct simulation simulation = { &scheduler, &cost, NULL, clients, 1000 };

	assert_true(simulate(&simulation, jobs, served, count));
	return simulation.totals;
}

TEST(decodes_come_first_and_a_prompt_takes_the_rest_of_the_budget)
{
	struct scheduler scheduler = roomy();

	scheduler.chunking.budget = 20;
	serve(scheduler, (struct demand[]){ JOB(0, 10, 4), JOB(5, 30, 1) }, 2, 0);
	/* The steps hold 10, 1 + 19, 1 + 11 and 1 tokens. */
	assert_int_equal(served[0].first_ns, MS(20));
	assert_int_equal(served[1].first_ns, MS(72));
	assert_int_equal(served[0].last_ns, MS(83));
	assert_int_equal(served[0].longest_gap_ns, MS(30));
}

TEST(an_async_scheduler_sees_an_arrival_and_a_free_slot_a_step_later)
{
	const struct demand jobs[] = { JOB(0, 10, 3), JOB(5, 10, 1) };
	struct scheduler scheduler = roomy();

	serve(scheduler, jobs, 2, 0);
	assert_int_equal(served[1].first_ns, MS(20 + 21));
	scheduler.is_async = true;
	serve(scheduler, jobs, 2, 0);
	assert_int_equal(served[1].first_ns, MS(20 + 11 + 21));

	/* The third job waits for the first's slot, while the second decodes. */
	const struct demand three[] = { JOB(0, 1, 1), JOB(0, 1, 9), JOB(0, 1, 1) };

	scheduler.sequences = 2;
	serve(scheduler, three, 3, 0);
	assert_int_equal(served[2].first_ns, MS(12 + 11 + 12));
	scheduler.is_async = false;
	serve(scheduler, three, 3, 0);
	assert_int_equal(served[2].first_ns, MS(12 + 12));
}

TEST(a_threshold_lets_a_short_prompt_pass_and_may_be_lifted_for_a_lone_one)
{
	const struct demand jobs[] = { JOB(0, 100, 1), JOB(0, 5, 1) };
	struct scheduler scheduler = roomy();

	scheduler.chunking.threshold = 10;
	serve(scheduler, jobs, 2, 0);
	assert_int_equal(served[1].first_ns, MS(25));
	assert_int_equal(served[0].first_ns, MS(25 + 9 * 20));
	scheduler.chunking.lifts_threshold_when_alone = true;
	serve(scheduler, jobs, 2, 0);
	assert_int_equal(served[0].first_ns, MS(25 + 100));
}

TEST(a_full_cache_preempts_the_last_job_which_then_recomputes_what_was_evicted)
{
	const struct demand jobs[] = { JOB(0, 20, 3), JOB(0, 20, 2) };
	struct scheduler scheduler = roomy();

	scheduler.cache_tokens = 40;
	assert_int_equal(serve(scheduler, jobs, 2, 0).preemptions, 1);
	assert_int_equal(served[0].last_ns, MS(50 + 11 + 11));
	assert_int_equal(served[1].last_ns, MS(72 + 10 + 21));
	/* The first job took only one of its two blocks. */
	scheduler.caches_prefixes = true;
	serve(scheduler, jobs, 2, 0);
	assert_int_equal(served[1].last_ns, MS(72 + 10 + 11));
}

TEST(a_job_starts_only_if_its_whole_prompt_fits_where_that_is_the_habit)
{
	const struct demand jobs[] = { JOB(0, 5, 5), JOB(0, 40, 1) };
	struct scheduler scheduler = roomy();

	scheduler.cache_tokens = 40;
	scheduler.chunking.threshold = 10;
	assert_true(serve(scheduler, jobs, 2, 0).preemptions > 0);
	scheduler.reserves_prompt = true;
	assert_int_equal(serve(scheduler, jobs, 2, 0).preemptions, 0);
	assert_int_equal(served[1].first_ns, MS(15 + 4 * 11 + 4 * 20));
}

TEST(running_jobs_take_up_the_union_of_their_prompts)
{
	struct sharing sharing = {};
	/* One system prompt of 25 tokens, then two documents; the third prompt is on the first. */
	uint32_t first = sharing_add(&sharing, &(struct shared_prompt){ 1 }, 105, 10);
	uint32_t second = sharing_add(&sharing, &(struct shared_prompt){ 2, 1, 0, 25 }, 80, 10);
	uint32_t third = sharing_add(&sharing, &(struct shared_prompt){ 3, 1, 0, 90 }, 120, 10);
	/* These two follow a prompt from before the recording, on another server. */
	uint32_t fourth = sharing_add(&sharing, &(struct shared_prompt){ 2, 1, 7, 60 }, 70, 10);
	uint32_t fifth = sharing_add(&sharing, &(struct shared_prompt){ 3, 1, 7, 40 }, 70, 10);
	struct prefix_node *nodes = (struct prefix_node *)sharing.nodes.data;

	sharing_finish(&sharing);
	assert_int_equal(sharing_hold(nodes, first, 1), 0);
	assert_int_equal(sharing_hold(nodes, second, 1), 20);
	assert_int_equal(sharing_hold(nodes, third, 1), 90);
	assert_int_equal(sharing_hold(nodes, fourth, 1), 0);
	assert_int_equal(sharing_hold(nodes, fifth, 1), 40);
	assert_int_equal(sharing_hold(nodes, first, -1), 90);
	assert_int_equal(sharing_hold(nodes, third, -1), 20);
	assert_int_equal(sharing_hold(nodes, second, -1), 0);
	sharing_free(&sharing);
}

TEST(a_client_in_a_closed_loop_sends_when_its_reply_has_ended)
{
	struct demand jobs[] = { JOB(0, 10, 2), JOB(9000, 10, 1) };

	jobs[1].lag_ns = MS(3);
	serve(roomy(), jobs, 2, 1);
	assert_int_equal(served[1].arrival_ns, MS(31 + 3));
	assert_int_equal(served[1].first_ns, MS(54));
}

/* Each client pauses for pause_ms, or with no clients, arrivals are pause_ms apart on average. */
static size_t clients_found(size_t clients, double pause_ms, bool is_paced)
{
	unsigned short random[3] = { 2 };
	struct traffic traffic = {};
	double free_ms[16] = {};

	for (size_t i = 0; i < 400; i++) {
		double *client_ms = free_ms;

		for (size_t other = 1; other < clients; other++)
			client_ms = free_ms[other] < *client_ms ? &free_ms[other] : client_ms;

		double end_ms = *client_ms + 700 + (is_paced ? 20 : 800) * (erand48(random) - 0.5);
		struct traffic_job job = { JOB(*client_ms, 1, 1), MS(end_ms) };

		buffer_append(&traffic.jobs, &job, sizeof(job));
		if (clients)
			*client_ms = end_ms + pause_ms + 4 * erand48(random);
		else
			*client_ms += pause_ms * (is_paced ? 1 : -log(erand48(random)));
	}
	traffic_finish(&traffic, &(struct scheduler){});
	traffic_free(&traffic);
	return traffic.clients;
}

TEST(closed_loops_are_told_from_open_ones)
{
	assert_int_equal(clients_found(1, 0, false), 1);
	assert_int_equal(clients_found(12, 0, false), 12);
	assert_int_equal(clients_found(12, 2000, false), 12);
	for (int gap_ms = 10; gap_ms < 5000; gap_ms *= 2) {
		assert_int_equal(clients_found(0, gap_ms, false), 0);
		assert_int_equal(clients_found(0, gap_ms, true), 0);
	}
}
