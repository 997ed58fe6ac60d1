/* Measures what much longer prompts cost a request, in the queue and in shared steps. */
#include "diagnose/measure/queue.h"
#include "diagnose/neighbours.h"

/* A long prompt has this many uncached tokens, and this many times those of the request. */
#define LONG_PROMPT_TOKENS 1000
#define LONG_PROMPT_TIMES 4
/* Behind more long prompts than this, a request waits because of their number, not their length. */
#define FEW_LONG_PROMPTS 4
#define MOST_PARENTS 64

/*
 * The cached tokens that were there when the request came. The rest were computed while it waited,
 * for a prompt that begins the same way. It would have had to compute those itself.
 */
static int64_t cached_on_arrival(const struct record *record)
{
	const struct request_context *context = record->context;
	int64_t cached = MAX(record->number[F_CACHED_TOKENS], 0), number = record->miss.parent;

	for (int i = 0; i < MOST_PARENTS; i++) {
		const struct past_prompt *parent =
			cache_history_find(&context->jobs->cache, number);

		if (!parent || !parent->cache || !known(parent->cached_tokens) ||
		    parent->first_token_ns < context->marks[SUBMITTED])
			break;
		cached = MIN(cached, parent->cached_tokens);
		number = parent->match.parent;
	}
	return cached;
}

static void gather_long_prompt(struct buffer *jobs, const struct request_context *context,
			       const struct interval *other, int64_t own_tokens)
{
	if (context_is_other_job(context, other) &&
	    other->job.tokens >= MAX(LONG_PROMPT_TOKENS, LONG_PROMPT_TIMES * own_tokens))
		buffer_append(jobs, other, sizeof(*other));
}

/* Time in the queue counts whole. A shared step counts by the long prompt's share of the tokens. */
static void add_long_prompt(const struct neighbour *neighbour, struct blame *blame,
			    int64_t *shared_ns)
{
	int64_t tokens = neighbour->prefilling.tokens, waited_ns = neighbour->prefilling.in_wait_ns;
	double share = (double)tokens / MAX((double)tokens + (double)blame->prompt_tokens, 1);
	int64_t in_shared_steps_ns = (int64_t)(share * (double)neighbour->prefilling.in_prefill_ns);

	if (waited_ns + in_shared_steps_ns < NS_PER_MS)
		return;
	blame->ns += waited_ns;
	*shared_ns += in_shared_steps_ns;
	blame->blockers++;
	if (tokens > blame->blocker_tokens) {
		blame->blocker_tokens = tokens;
		blame->blocker_tokens_are_guess = neighbour->tokens_are_guess;
		blame->occasion = neighbour->group;
	}
}

int64_t measure_long_prompts(const struct request_context *context, const struct record *record,
			     struct blame *blame)
{
	const int64_t *number = record->number;
	int64_t shared_ns = 0;
	struct buffer jobs = {};
	struct interval unfinished;

	if (!known(number[F_PROMPT_TOKENS]))
		return 0;
	blame->prompt_tokens = number[F_PROMPT_TOKENS] - cached_on_arrival(record);
	blame->blockers = 0;
	FOR_EACH_INTERVAL (other, &context->jobs->job_intervals, context->marks[SUBMITTED],
			   context->marks[SAMPLED])
		gather_long_prompt(&jobs, context, other, blame->prompt_tokens);
	if (find_unfinished_prefill(context, &unfinished))
		gather_long_prompt(&jobs, context, &unfinished, blame->prompt_tokens);

	struct buffer neighbours = neighbours_of(context, &jobs);

	FOR_EACH_ITEM (const struct neighbour, neighbour, &neighbours)
		add_long_prompt(neighbour, blame, &shared_ns);
	buffer_free(&neighbours);

	int64_t waited_ns =
		blame->blockers > FEW_LONG_PROMPTS ?
			0 :
			MIN(blame->ns, context_waited_ns(record->context, 0, INT64_MAX));
	int64_t most_shared_ns =
		known(number[F_PREFILL_OTHERS]) ?
			field_ns(record, F_PREFILL_OTHERS) :
		known(number[F_PREFILL]) ?
			field_ns(record, F_PREFILL) :
			context_overlap_ns(context, STARTED, SAMPLED, 0, INT64_MAX);

	blame->ns = waited_ns + MIN(shared_ns, most_shared_ns);
	return waited_ns;
}
