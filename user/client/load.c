/* Calibrates prompt lengths, and paces the requests of ttft bench. */
#include "client/load.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

#define TICK_NS (20 * NS_PER_MS)
#define SHORT_WORDS 8
#define LONGER_WORDS 40
#define MAX_REFINEMENTS 3
#define MAX_SAMPLE_TOKENS 2048
/*
 * ttft bench warns that it is the bottleneck if it uses more than BUSY_SHARE of a core in any
 * second, or sends more than one request in LATE_ONE_IN late.
 */
#define BUSY_SHARE 0.8
#define LATE_ONE_IN 20

struct generator {
	const struct plan *plan;
	const struct endpoint *endpoint;
	struct prompts *prompts;
	const struct load_hooks *hooks;
	struct transfers *transfers;
	struct transfer_counts *counts;
	struct progress progress;
	unsigned short random[3];
	bool is_stopped;
	/* word_tokens is 0 if the server does not report token counts. */
	double overhead_tokens, word_tokens;
	int64_t ticked_ns, sampled_ns, sampled_cpu_ns;
};

static void send_warning(const struct generator *generator, enum warning warning)
{
	event_send(&generator->hooks->sink,
		   &(struct event){ EVENT_WARNING, clock_now_ns(), .warning = { warning } });
}

static void watch_own_load(struct generator *generator, int64_t now_ns)
{
	if (now_ns - generator->sampled_ns < NS_PER_S)
		return;

	int64_t cpu_ns = clock_thread_cpu_ns();

	if ((double)(cpu_ns - generator->sampled_cpu_ns) >
	    BUSY_SHARE * (double)(now_ns - generator->sampled_ns))
		send_warning(generator, WARNING_BENCH_BUSY);
	generator->sampled_ns = now_ns;
	generator->sampled_cpu_ns = cpu_ns;
}

static void process_replies(struct generator *generator, int64_t until_ns)
{
	generator->is_stopped |= !transfers_wait(generator->transfers,
						 MIN(until_ns, generator->ticked_ns + TICK_NS));

	int64_t now_ns = clock_now_ns();

	if (now_ns - generator->ticked_ns < TICK_NS)
		return;
	generator->ticked_ns = now_ns;
	generator->progress.ended = generator->counts->ended;
	watch_own_load(generator, now_ns);
	generator->is_stopped |=
		!generator->hooks->tick(generator->hooks->context, &generator->progress, now_ns);
}

static void drain(struct generator *generator)
{
	while (generator->counts->open && !generator->is_stopped)
		process_replies(generator, INT64_MAX);
}

static struct json_object *random_body(struct generator *generator, size_t words,
				       int64_t max_tokens)
{
	return endpoint_body(generator->endpoint, prompts_make(generator->prompts, words), NULL,
			     max_tokens);
}

/* Sends one unrecorded request, and waits for its end. */
static void send_alone(struct generator *generator, struct json_object *body)
{
	transfers_start(generator->transfers, &(struct transfer_request){ body, clock_now_ns() });
	drain(generator);
}

/* Returns an error, which is logged, unless the last request got a stream. */
static int check_last(const struct generator *generator, const char *what)
{
	const struct transfer_result *result = &generator->counts->last;

	if (generator->is_stopped)
		return -EINTR;
	if (result->failed)
		endpoint_log_failure(generator->endpoint, what, result->code, result->status,
				     result->reply);
	else if (result->is_unstreamed || !result->has_event)
		return log_error(
			-EIO,
			"%s got no stream in the format of that API from %s; check the URL and --api, and that no proxy buffers the reply",
			what, generator->endpoint->peer);
	return result->failed ? -EIO : 0;
}

/* Sends one unrecorded request, and sets *tokens to the server's count of its prompt. */
static int try_words(struct generator *generator, size_t words, const char *what, int64_t *tokens)
{
	send_alone(generator, random_body(generator, words, 1));
	*tokens = generator->counts->last.prompt_tokens;
	return check_last(generator, what);
}

/* Learns what the chat template adds, and how many tokens a word makes. */
static int calibrate(struct generator *generator)
{
	int64_t few, more;
	int error = try_words(generator, SHORT_WORDS, "a short request", &few) ?:
			    try_words(generator, LONGER_WORDS, "a short request", &more);

	if (error)
		return error;
	if (few > 0 && more > few) {
		generator->word_tokens = (double)(more - few) / (LONGER_WORDS - SHORT_WORDS);
		generator->overhead_tokens = (double)few - SHORT_WORDS * generator->word_tokens;
	} else if (generator->prompts->form == FORM_WORDS) {
		send_warning(generator, WARNING_BENCH_UNCOUNTED);
	}
	generator->prompts->shared_words =
		(size_t)((double)MAX(generator->plan->load.shared_prefix_tokens, 0) /
			 (generator->word_tokens ?: 1));
	return 0;
}

static size_t whole_words(double words, int64_t tokens)
{
	return (size_t)MIN(MAX(words + 0.5, 1), 2.0 * (double)tokens);
}

static int fit_words(struct generator *generator, int64_t tokens, size_t *words)
{
	double word_tokens = generator->word_tokens ?: 1;
	char what[64];

	snprintf(what, sizeof(what), "a prompt of %" PRId64 " tokens", tokens);
	*words = whole_words(((double)tokens - generator->overhead_tokens) / word_tokens, tokens);
	for (size_t i = 0, tried = 0; i < MAX_REFINEMENTS && *words != tried; i++) {
		int64_t counted;
		int error = try_words(generator, tried = *words, what, &counted);

		if (error)
			return error;
		if (generator->word_tokens && counted > 0)
			*words = whole_words(
				(double)tried + (double)(tokens - counted) / word_tokens, tokens);
	}
	return 0;
}

static struct json_object *next_body(struct generator *generator, size_t words, int64_t number)
{
	const struct buffer *lines = &generator->prompts->lines;

	if (words)
		return random_body(generator, words, generator->plan->max_tokens);

	const struct prompt *line =
		(const struct prompt *)lines->data + number % ITEM_COUNT(struct prompt, lines);

	return endpoint_body(generator->endpoint, json_object_get(line->content), line->members,
			     generator->plan->max_tokens);
}

/* Waits until planned_ns, which may be UNKNOWN, and until fewer than max_open requests are open. */
static void wait_for_turn(struct generator *generator, int64_t planned_ns, size_t max_open)
{
	/* Read waiting tokens first, or a burst of starts would delay their timing. */
	do
		process_replies(generator, generator->counts->open < max_open ? MAX(planned_ns, 0) :
										INT64_MAX);
	while (!generator->is_stopped &&
	       (generator->counts->open >= max_open || clock_now_ns() < planned_ns));
}

static void start_unless_stopped(struct generator *generator,
				 const struct transfer_request *request)
{
	if (generator->is_stopped)
		json_object_put(request->body);
	else
		transfers_start(generator->transfers, request);
}

/* words is 0 to use the file's prompts. In an open loop, start times do not depend on replies. */
static void send_all(struct generator *generator, size_t words, int64_t count,
		     struct transfer_request request)
{
	const struct load *load = &generator->plan->load;
	bool is_open_loop = request.is_recorded && known(load->mean_gap_ns);
	size_t max_open = MIN(is_open_loop ? SIZE_MAX : (size_t)MAX(load->concurrency, 1),
			      generator->counts->max_open);

	request.planned_ns = UNKNOWN;
	for (int64_t number = 0; number < count && !generator->is_stopped; number++) {
		request.body = next_body(generator, words, number);
		if (is_open_loop && number)
			request.planned_ns -= (int64_t)(log1p(-erand48(generator->random)) *
							(double)load->mean_gap_ns);
		wait_for_turn(generator, request.planned_ns, max_open);
		if (!is_open_loop || !number)
			request.planned_ns = clock_now_ns();
		start_unless_stopped(generator, &request);
	}
	drain(generator);
}

static int run_length(struct generator *generator, int64_t tokens)
{
	size_t words = 0;

	generator->progress.stage = "calibrating";

	int error = known(tokens) ? fit_words(generator, tokens, &words) : 0;

	if (error)
		return error;
	/* Warm up with random prompts, to keep the file's prompts out of the server's cache. */
	generator->progress.stage = "warming up";
	send_all(generator, words ?: LONGER_WORDS, generator->plan->load.warm_up,
		 (struct transfer_request){});
	generator->progress.stage = "measuring";
	send_all(generator, words, generator->plan->requests,
		 (struct transfer_request){ .asked_prompt_tokens = tokens, true });
	return 0;
}

/* A replay has too many lengths to fit each, so one long sample refines the tokens in a word. */
static int refine_word_tokens(struct generator *generator)
{
	int64_t tokens =
		MIN(replay_longest_prompt(&generator->plan->replay) / 2, MAX_SAMPLE_TOKENS);
	size_t words = whole_words((double)tokens / (generator->word_tokens ?: 1), tokens);

	if (generator->prompts->form != FORM_WORDS || !generator->word_tokens ||
	    words <= LONGER_WORDS)
		return 0;

	int error = try_words(generator, words, "a request to measure words", &tokens);

	if (!error && (double)tokens > generator->overhead_tokens)
		generator->word_tokens =
			((double)tokens - generator->overhead_tokens) / (double)words;
	return error;
}

static struct json_object *spelled_body(struct generator *generator, const struct buffer *symbols,
					int64_t max_tokens)
{
	return endpoint_body(generator->endpoint, prompts_spell(generator->prompts, symbols), NULL,
			     max_tokens);
}

/* If the server refuses the primer, that is logged, and the replay goes on without it. */
static void send_primer(struct generator *generator, const struct alphabet *alphabet)
{
	int32_t tokens = replay_primer_tokens(&generator->plan->replay);
	struct buffer symbols = {};

	if (!tokens || generator->is_stopped)
		return;
	log_line(
		"some cached tokens are from no earlier prompt in the capture, so an unmeasured request of %" PRId32
		" token%s puts them in the cache first",
		tokens, plural(tokens));
	symbols_of_primer(alphabet, tokens, &symbols);
	send_alone(generator, spelled_body(generator, &symbols, 1));
	check_last(generator, "that request");
	buffer_free(&symbols);
}

static void send_workload(struct generator *generator, const struct alphabet *alphabet)
{
	const struct replay_workload *workload = &generator->plan->replay;
	struct buffer symbols = {};
	int64_t start_ns = UNKNOWN;

	for (size_t i = 0; i < workload->count && !generator->is_stopped; i++) {
		const struct replayed_request *replayed = &workload->requests[i];

		symbols_of_request(alphabet, workload, i, &symbols);

		struct transfer_request request = {
			spelled_body(generator, &symbols, replayed->output_tokens),
			.asked_prompt_tokens =
				UNKNOWN, /* a summary has a row for each value of it */
			.is_recorded = true,
			.expected_prompt_tokens = replayed->prompt_tokens,
			.expected_output_tokens = replayed->output_tokens,
		};

		start_ns = i ? start_ns : clock_now_ns();
		request.planned_ns = start_ns + replayed->arrival_ns;
		wait_for_turn(generator, request.planned_ns, generator->counts->max_open);
		start_unless_stopped(generator, &request);
	}
	buffer_free(&symbols);
	drain(generator);
}

static void log_misses(const struct generator *generator, struct length_misses misses,
		       const char *what, const char *hint)
{
	if (misses.count)
		log_line("%" PRId64 " of %" PRId64
			 " %s differed from the recorded length, by up to %" PRId64 " token%s; %s",
			 misses.count, generator->counts->recorded, what, misses.most_tokens,
			 plural(misses.most_tokens), hint);
}

static int run_replay(struct generator *generator)
{
	int error = refine_word_tokens(generator);
	struct alphabet alphabet = prompts_alphabet(generator->prompts, generator->overhead_tokens,
						    generator->word_tokens ?: 1);

	if (error)
		return error;
	generator->progress.stage = "warming up";
	send_all(generator, LONGER_WORDS, generator->plan->load.warm_up,
		 (struct transfer_request){});
	send_primer(generator, &alphabet);
	generator->progress.stage = "replaying";
	send_workload(generator, &alphabet);
	log_misses(generator, generator->counts->prompt_misses, "prompts",
		   generator->prompts->form == FORM_WORDS ?
			   "only token ids, on the completions API, give exact lengths" :
			   "check that the server does not cut prompts short");
	log_misses(generator, generator->counts->output_misses, "replies",
		   "check the server's context length, and that it honours ignore_eos");
	return 0;
}

static void ignore_event(void *context, const struct event *event)
{
	(void)context, (void)event;
}

static bool keep_going(void *context, const struct progress *progress, int64_t now_ns)
{
	(void)context, (void)progress, (void)now_ns;
	return true;
}

int load_check(const struct endpoint *endpoint, struct prompts *prompts)
{
	static const struct load_hooks hooks = { { ignore_event }, keep_going };
	struct generator generator = { NULL, endpoint, prompts, &hooks,
				       transfers_new(endpoint, hooks.sink, -1) };
	const struct transfer_result *result =
		&(generator.counts = transfers_counts(generator.transfers))->last;
	bool wanted_ids = prompts->form != FORM_WORDS;

	send_alone(&generator, random_body(&generator, SHORT_WORDS, 1));
	while (result->failed && !result->code && prompts->form != FORM_WORDS) {
		prompts->form--;
		send_alone(&generator, random_body(&generator, SHORT_WORDS, 1));
	}

	int error = check_last(&generator, "a first request");

	if (!error && wanted_ids && prompts->form == FORM_WORDS)
		log_line(
			"%s refuses token ids, so the prompts are words, and their lengths may be a little off",
			endpoint->peer);
	transfers_free(generator.transfers);
	return error;
}

int load_run(const struct plan *plan, const struct endpoint *endpoint, struct prompts *prompts,
	     const struct load_hooks *hooks)
{
	struct generator generator = { plan, endpoint, prompts, hooks,
				       transfers_new(endpoint, hooks->sink, hooks->stop_fd) };
	const struct transfer_counts *counts = generator.counts =
		transfers_counts(generator.transfers);
	size_t lines = ITEM_COUNT(struct prompt, &prompts->lines);

	generator.progress =
		(struct progress){ "calibrating", 0,
				   (int64_t)plan->replay.count ?:
					   plan->requests * (int64_t)plan->length_count };
	seed_random(generator.random, plan->load.seed, 1);
	if (lines && plan->requests > (int64_t)lines)
		log_line(
			"the prompts will repeat, and a cache may remember them; give --requests %zu or fewer",
			lines);
	if (plan->load.concurrency > (int64_t)counts->max_open)
		log_line(
			"only %zu requests can be open at once; raise the hard limit on open files",
			counts->max_open);

	int error = lines ? 0 : calibrate(&generator);
	bool is_reachable = !error;

	if (is_reachable && plan->replay.count)
		error = run_replay(&generator);
	/* If the server refuses one length, the others are still run. */
	for (size_t i = 0; is_reachable && i < plan->length_count && !generator.is_stopped; i++)
		error = run_length(&generator, plan->lengths[i]) ?: error;
	if (counts->sent_late * LATE_ONE_IN > counts->recorded)
		send_warning(&generator, WARNING_BENCH_BUSY);
	if (counts->resent)
		log_line(
			"%" PRId64 " of %" PRId64
			" requests went out again, because the server closed a kept-alive connection; ttft_ms counts from the second attempt, and backlog_ms has the time that the first took",
			counts->resent, counts->recorded);
	if (counts->failed)
		endpoint_log_failure(endpoint,
				     counts->failed == 1 ? "a request" :
							   "the first of several requests",
				     counts->first_failure.code, counts->first_failure.status,
				     counts->first_failure.reply);
	error = generator.is_stopped ? 0 : error ?: counts->failed == counts->ended ? -EIO : 0;
	if (error && !counts->recorded)
		error = -ENODATA;
	transfers_free(generator.transfers);
	return error;
}
