#include "client/load.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/log.h"

#define TICK_NS (20 * NS_PER_MS)
#define SHORT_WORDS 8
#define LONGER_WORDS 40
#define MAX_REFINEMENTS 3
/* It is the bottleneck if it works for more than this share of some second, or sends this one late.
 */
#define BUSY_SHARE 0.8
#define LATE_ONE_IN 20

struct course {
	const struct plan *plan;
	const struct endpoint *endpoint;
	struct prompts *prompts;
	const struct load_hooks *hooks;
	struct transfers *transfers;
	struct tally *tally;
	struct progress progress;
	unsigned short random[3];
	bool is_stopped;
	double overhead_tokens, word_tokens; /* the second is 0 if the server does not count */
	int64_t ticked_ns, sampled_ns, sampled_cpu_ns;
};

static void send_warning(const struct course *course, enum warning warning)
{
	event_send(&course->hooks->sink,
		   &(struct event){ EVENT_WARNING, clock_now_ns(), .warning = { warning } });
}

static void watch_own_load(struct course *course, int64_t now_ns)
{
	if (now_ns - course->sampled_ns < NS_PER_S)
		return;

	int64_t cpu_ns = clock_thread_cpu_ns();

	if ((double)(cpu_ns - course->sampled_cpu_ns) >
	    BUSY_SHARE * (double)(now_ns - course->sampled_ns))
		send_warning(course, WARNING_BENCH_BUSY);
	course->sampled_ns = now_ns;
	course->sampled_cpu_ns = cpu_ns;
}

static void work(struct course *course, int64_t until_ns)
{
	course->is_stopped |=
		!transfers_wait(course->transfers, MIN(until_ns, course->ticked_ns + TICK_NS));

	int64_t now_ns = clock_now_ns();

	if (now_ns - course->ticked_ns < TICK_NS)
		return;
	course->ticked_ns = now_ns;
	course->progress.ended = course->tally->ended;
	watch_own_load(course, now_ns);
	course->is_stopped |=
		!course->hooks->tick(course->hooks->context, &course->progress, now_ns);
}

static void drain(struct course *course)
{
	while (course->tally->open && !course->is_stopped)
		work(course, INT64_MAX);
}

static struct json_object *made_up_body(struct course *course, size_t words, int64_t max_tokens)
{
	return endpoint_body(course->endpoint, prompts_make(course->prompts, words), NULL,
			     max_tokens);
}

/* Sends one request that gets no record, and gives the server's count of its prompt in *tokens. */
static int try_words(struct course *course, size_t words, const char *what, int64_t *tokens)
{
	const struct verdict *verdict = &course->tally->last;

	transfers_start(course->transfers,
			&(struct order){ made_up_body(course, words, 1), clock_now_ns() });
	drain(course);
	if (course->is_stopped)
		return -EINTR;
	if (verdict->failed)
		endpoint_explain(course->endpoint, what, verdict->code, verdict->status,
				 verdict->reply);
	else if (verdict->is_whole || !verdict->has_event)
		return log_error(
			-EIO,
			"%s got no stream of that API from %s; check the URL and --api, and that nothing between gathers the reply",
			what, course->endpoint->peer);
	*tokens = verdict->prompt_tokens;
	return verdict->failed ? -EIO : 0;
}

/* Learns what the chat template adds, and how many tokens a word makes. */
static int calibrate(struct course *course)
{
	int64_t few, more;
	int error = try_words(course, SHORT_WORDS, "a short request", &few) ?:
			    try_words(course, LONGER_WORDS, "a short request", &more);

	if (error)
		return error;
	if (few > 0 && more > few) {
		course->word_tokens = (double)(more - few) / (LONGER_WORDS - SHORT_WORDS);
		course->overhead_tokens = (double)few - SHORT_WORDS * course->word_tokens;
	} else {
		send_warning(course, WARNING_BENCH_UNCOUNTED);
	}
	course->prompts->shared_words = (size_t)((double)course->plan->load.shared_prefix_tokens /
						 (course->word_tokens ?: 1));
	return 0;
}

static size_t whole_words(double words, int64_t tokens)
{
	return (size_t)MIN(MAX(words + 0.5, 1), 2.0 * (double)tokens);
}

static int fit_words(struct course *course, int64_t tokens, size_t *words)
{
	double each = course->word_tokens ?: 1;
	char what[64];

	snprintf(what, sizeof(what), "a prompt of %" PRId64 " tokens", tokens);
	*words = whole_words(((double)tokens - course->overhead_tokens) / each, tokens);
	for (size_t i = 0, tried = 0; i < MAX_REFINEMENTS && *words != tried; i++) {
		int64_t counted;
		int error = try_words(course, tried = *words, what, &counted);

		if (error)
			return error;
		if (course->word_tokens && counted > 0)
			*words = whole_words((double)tried + (double)(tokens - counted) / each,
					     tokens);
	}
	return 0;
}

static struct json_object *next_body(struct course *course, size_t words, int64_t number)
{
	const struct buffer *lines = &course->prompts->lines;

	if (words)
		return made_up_body(course, words, course->plan->max_tokens);

	const struct prompt *line =
		(const struct prompt *)lines->data + number % ITEM_COUNT(struct prompt, lines);

	return endpoint_body(course->endpoint, json_object_get(line->content), line->members,
			     course->plan->max_tokens);
}

/* words is 0 for the file's prompts. In an open loop, the plan never waits for a reply. */
static void send_all(struct course *course, size_t words, int64_t count, struct order order)
{
	const struct load *load = &course->plan->load;
	bool is_open = order.is_recorded && known(load->mean_gap_ns);
	size_t most = MIN(is_open ? SIZE_MAX : (size_t)MAX(load->concurrency, 1),
			  course->tally->most_open);

	order.planned_ns = UNKNOWN;
	for (int64_t number = 0; number < count && !course->is_stopped; number++) {
		order.body = next_body(course, words, number);
		if (is_open && number)
			order.planned_ns -= (int64_t)(log1p(-erand48(course->random)) *
						      (double)load->mean_gap_ns);
		/* Tokens that are waiting are read first, or a burst of starts would delay them. */
		do
			work(course,
			     course->tally->open < most ? MAX(order.planned_ns, 0) : INT64_MAX);
		while (!course->is_stopped &&
		       (course->tally->open >= most || clock_now_ns() < order.planned_ns));
		if (!is_open || !number)
			order.planned_ns = clock_now_ns();
		if (course->is_stopped)
			json_object_put(order.body);
		else
			transfers_start(course->transfers, &order);
	}
	drain(course);
}

static int run_length(struct course *course, int64_t tokens)
{
	size_t words = 0;

	course->progress.stage = "calibrating";

	int error = known(tokens) ? fit_words(course, tokens, &words) : 0;

	if (error)
		return error;
	/* With prompts of its own, which leave the file's out of the server's cache. */
	course->progress.stage = "warming up";
	send_all(course, words ?: LONGER_WORDS, course->plan->load.warm_up, (struct order){});
	course->progress.stage = "measuring";
	send_all(course, words, course->plan->requests,
		 (struct order){ .asked_prompt_tokens = tokens, true });
	return 0;
}

static void ignore_event(void *context, const struct event *event)
{
	(void)context, (void)event;
}

static bool go_on(void *context, const struct progress *progress, int64_t now_ns)
{
	(void)context, (void)progress, (void)now_ns;
	return true;
}

int load_check(const struct endpoint *endpoint, struct prompts *prompts)
{
	static const struct load_hooks hooks = { { ignore_event }, go_on };
	struct course course = { NULL, endpoint, prompts, &hooks,
				 transfers_new(endpoint, hooks.sink, -1) };
	int64_t tokens;

	course.tally = transfers_tally(course.transfers);

	int error = try_words(&course, SHORT_WORDS, "a first request", &tokens);

	transfers_free(course.transfers);
	return error;
}

int load_run(const struct plan *plan, const struct endpoint *endpoint, struct prompts *prompts,
	     const struct load_hooks *hooks)
{
	struct course course = { plan, endpoint, prompts, hooks,
				 transfers_new(endpoint, hooks->sink, hooks->stop_fd) };
	const struct tally *tally = course.tally = transfers_tally(course.transfers);
	size_t lines = ITEM_COUNT(struct prompt, &prompts->lines);

	course.progress =
		(struct progress){ "calibrating", 0, plan->requests * (int64_t)plan->length_count };
	seed_random(course.random, plan->load.seed, 1);
	if (lines && plan->requests > (int64_t)lines)
		log_line(
			"the prompts will repeat, and a cache may remember them; give --requests %zu or fewer",
			lines);
	if (plan->load.concurrency > (int64_t)tally->most_open)
		log_line(
			"only %zu requests can be open at once; raise the hard limit on open files",
			tally->most_open);

	int error = known(plan->lengths[0]) ? calibrate(&course) : 0;
	bool is_reachable = !error;

	/* A length that the server refuses does not cost the others. */
	for (size_t i = 0; is_reachable && i < plan->length_count && !course.is_stopped; i++)
		error = run_length(&course, plan->lengths[i]) ?: error;
	if (tally->sent_late * LATE_ONE_IN > tally->recorded)
		send_warning(&course, WARNING_BENCH_BUSY);
	if (tally->resent)
		log_line(
			"%" PRId64 " of %" PRId64
			" requests went out again, because the server closed a kept-alive connection; ttft_ms counts from the second attempt, and backlog_ms has the time that the first took",
			tally->resent, tally->recorded);
	if (tally->failed)
		endpoint_explain(endpoint,
				 tally->failed == 1 ? "a request" : "the first of several requests",
				 tally->first_failure.code, tally->first_failure.status,
				 tally->first_failure.reply);
	error = course.is_stopped ? 0 : error ?: tally->failed == tally->ended ? -EIO : 0;
	if (error && !tally->recorded)
		error = -ENODATA;
	transfers_free(course.transfers);
	return error;
}
