/* Gives what slow steps cost a request to the cause of each, and words the evidence. */
#include "diagnose/measure/slow_steps.h"

#include <inttypes.h>

#include "base/text.h"
#include "diagnose/measure/io.h"
#include "diagnose/measure/model_loading.h"

/* The blame's name, for these kinds of stall. */
#define IDLE "idle"
#define IN_FLIGHT "in_flight"

static const struct {
	const char *name; /* of the evidence, in JSON */
	const char *phrase;
} extras[EXTRAS] = {
	[EXTRA_MEDIA] = { "media", "images or other media" },
	[EXTRA_PROMPT_LOGPROBS] = { "prompt_logprobs", "the prompt's logprobs" },
	[EXTRA_GRAMMAR] = { "grammar", "structured output" },
	[EXTRA_BAD_WORDS] = { "bad_words", "banned words" },
	[EXTRA_LOGPROBS] = { "logprobs", "logprobs" },
	[EXTRA_LOGIT_BIAS] = { "logit_bias", "a logit bias" },
	[EXTRA_ALLOWED_TOKENS] = { "allowed_token_ids", "a list of allowed tokens" },
	[EXTRA_PENALTIES] = { "penalties", "penalties on repeats" },
};

static void describe_culprit(struct blame *blame, const struct record *record,
			     const struct interval *culprit)
{
	if (culprit->kind == INTERVAL_COMPILER)
		blame_set_name(blame, culprit->compiler);
	else if (culprit->kind == INTERVAL_THROTTLE)
		blame->cpu_limit_percent = cpu_limit_percent_of(culprit);
	else
		blame_set_blocker(blame, record, culprit);
	blame->extras = blame->cause == CAUSE_COSTLY_REQUEST ? culprit->job.extras : 0;
	if (blame->extras)
		blame_set_name(blame, extras[__builtin_ctz(blame->extras)].name);
}

void blame_set_slow_delay(struct blame *blame, const struct record *record,
			  const struct slow_delay *delay)
{
	const struct interval *run = &delay->run;

	*blame->name = *blame->blocker_id = '\0';
	blame->occasion = blame->from_ns = run->from_ns;
	blame->until_ns = run->until_ns;
	blame->slow_steps = run->slow.was_idle ? 0 : run->slow.steps;
	blame->slow_steps_ms = (run->slow.cost_ns + run->slow.excess_ns) / NS_PER_MS;
	blame->expected_ms = run->slow.cost_ns / NS_PER_MS;
	blame->backlog_ms = delay->backlog_ns / NS_PER_MS;
	if (delay->cause == CAUSE_MODEL_LOADING)
		blame_set_name(blame, LOADED_ADAPTER);
	if (delay->cause == CAUSE_ENGINE_STALL)
		blame_set_name(blame, run->slow.was_idle     ? IDLE :
				      run->slow.is_in_flight ? IN_FLIGHT :
							       "");
	if (delay->culprit)
		describe_culprit(blame, record, delay->culprit);
}

/* Waits for a service count even where the steps cannot be judged. The runs add their queues. */
static void measure_engine_calls(const struct request_context *context, struct blame *blame,
				 int64_t runs_ns, const struct slow_delay *worst)
{
	const struct calls *calls = &context->jobs->calls;
	struct service_wait wait = calls_of_engine(calls, context->rank, context->marks[SUBMITTED],
						   context->marks[SAMPLED]);
	int64_t ns = MAX(wait.ns, runs_ns);

	if (!wait.ns && worst)
		wait = calls_of_engine(calls, context->rank, worst->run.from_ns,
				       worst->run.until_ns);
	if (wait.ns)
		blame_add_io(blame, WAITER_ENGINE, &wait, ns);
	blame->slow_steps_ns = wait.ns ? ns : 0;
}

void measure_slow_steps(const struct record *record, struct blame blames[CAUSES])
{
	struct buffer delays = slow_delays_of_wait(record);
	const struct slow_totals totals = slow_totals_of(&delays);

	measure_engine_calls(record->context, &blames[CAUSE_IO], totals.ns[CAUSE_IO],
			     totals.worst[CAUSE_IO]);
	for (enum cause cause = CAUSE_NONE + 1; cause < CAUSES; cause++) {
		struct blame *blame = &blames[cause];

		/* The host's causes are measured without the steps too, and the larger cost holds.
		 */
		if (cause == CAUSE_IO || !totals.worst[cause] || totals.ns[cause] <= blame->ns)
			continue;
		blame->ns = totals.ns[cause];
		blame->slow_steps_ns = cause == CAUSE_THROTTLED ? 0 : blame->ns;
		blame_set_slow_delay(blame, record, totals.worst[cause]);
	}
	buffer_free(&delays);
}

static void word_backlog(char to[SENTENCE_BYTES], const struct blame *blame)
{
	if (blame->backlog_ms > blame->ns / NS_PER_MS / 10)
		sentence_add(to, ". About %" PRId64 " ms of the loss was the queue that this left",
			     blame->backlog_ms);
}

/* How long the steps took against their cost, and what share of the loss was their queue. */
static void word_slow_steps(char to[SENTENCE_BYTES], const struct blame *blame)
{
	if (blame->slow_steps > 1)
		sentence_add(to, "%" PRId64 " steps that took", blame->slow_steps);
	else
		sentence_add(to, "a step that took");
	sentence_add(to, " %" PRId64 " ms, for tokens that should cost at most about %" PRId64,
		     blame->slow_steps_ms, blame->expected_ms);
	word_backlog(to, blame);
}

void word_engine_stall(char to[SENTENCE_BYTES], const struct blame *blame)
{
	if (!*blame->name) {
		sentence_add(to, "to ");
		word_slow_steps(to, blame);
		return;
	}
	if (!strcmp(blame->name, IDLE))
		sentence_add(to,
			     "to %" PRId64
			     " ms in which the engine was idle, and started no request",
			     blame->slow_steps_ms);
	else
		sentence_add(to, "while the engine ended no step for at least %" PRId64 " ms",
			     blame->slow_steps_ms);
	word_backlog(to, blame);
}

void word_costly_request(char to[SENTENCE_BYTES], const struct blame *blame)
{
	if (*blame->blocker_id)
		sentence_add(to, "while request %s", blame->blocker_id);
	else
		sentence_add(to, "while one request");
	sentence_add(to, " was in the batch, to ");
	word_slow_steps(to, blame);

	const char *separator = ". That request came with ";

	for (enum extra extra = 0; extra < EXTRAS; extra++) {
		if (!(blame->extras & 1 << extra))
			continue;
		sentence_add(to, "%s%s", separator, extras[extra].phrase);
		separator = ", and ";
	}
}

void advise_costly_request(struct advice *advice, const struct blame *blame)
{
	if (blame->extras & 1 << EXTRA_MEDIA)
		advice->text =
			"send smaller or fewer images and clips, or send requests that have them to replicas of their own";
	else if (blame->extras)
		advice->text =
			"send that request again without those options, to confirm it. Then limit them, or send such requests to replicas of their own";
}
