/* Keeps each rank's steps in a ring, in the order of their stamps. */
#include "timeline/steps.h"

#include <stdlib.h>
#include <string.h>

/* A step is taken to be dispatched at most this long after its MARK_SCHEDULED. */
#define MAX_DISPATCH_NS NS_PER_MS
/* An output that arrives later than this after the mark says nothing about the dispatch. */
#define MAX_DISPATCH_BOUND_NS (10 * NS_PER_MS)

/* The most by which the messages of one step differ in their stamps. */
#define MESSAGE_SPREAD_NS (2 * NS_PER_MS)

struct history {
	uint64_t count, capacity;
	int64_t largest_batch;
	int64_t early_stamp_ns, early_outputs; /* of messages that came before their step's own */
	struct step ring[];		       /* grows to MAX_STEPS, and only then wraps */
};

static struct step *step_at(struct history *history, uint64_t index)
{
	return &history->ring[index % MAX_STEPS];
}

static uint64_t oldest(const struct history *history)
{
	return history->count - MIN(history->count, MAX_STEPS);
}

static struct history *history_of(const struct steps *steps, int64_t rank)
{
	return rank >= 0 && rank < MAX_RANKS ? steps->ranks[rank] : NULL;
}

/* The index of the first step that ended after that time, or count. */
static uint64_t first_after(struct history *history, int64_t stamp_ns)
{
	uint64_t low = oldest(history), high = history->count;

	/* Most searches are for one of the latest steps. */
	for (uint64_t back = 1; back <= high - low; back *= 4) {
		if (step_at(history, high - back)->stamp_ns <= stamp_ns) {
			low = high - back + 1;
			break;
		}
		high -= back;
	}
	while (low < high) {
		uint64_t middle = low + (high - low) / 2;

		if (step_at(history, middle)->stamp_ns > stamp_ns)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

static bool is_same_step(int64_t stamp_ns, int64_t other_ns)
{
	return stamp_ns - other_ns < MESSAGE_SPREAD_NS && other_ns - stamp_ns < MESSAGE_SPREAD_NS;
}

static void count_outputs(struct history *history, struct step *step, int64_t outputs)
{
	step->outputs += MIN(MAX(outputs, 0), INT32_MAX);
	history->largest_batch = MAX(history->largest_batch, MAX(step->running, step->outputs));
}

/* Counts the outputs in a message that has no statistics towards its step. */
static void add_other_message(struct history *history, const struct event *message)
{
	struct step *last = step_at(history, history->count - 1);

	if (is_same_step(message->step.stamp_ns, last->stamp_ns)) {
		count_outputs(history, last, message->step.outputs);
		return;
	}
	if (!is_same_step(message->step.stamp_ns, history->early_stamp_ns))
		history->early_outputs = 0;
	history->early_stamp_ns = message->step.stamp_ns;
	history->early_outputs += message->step.outputs;
}

static struct history *with_room_for_a_step(struct history *history)
{
	if (history->count < history->capacity || history->capacity == MAX_STEPS)
		return history;
	history->capacity = MIN(MAX(2 * history->capacity, 64), MAX_STEPS);
	return xrealloc(history, sizeof(*history) + history->capacity * sizeof(struct step));
}

void steps_add(struct steps *steps, const struct event *step)
{
	int64_t rank = step->step.rank;

	/* Each front end gets its own message about a step, and only one has the statistics. */
	if (!known(step->step.running) && history_of(steps, rank))
		add_other_message(history_of(steps, rank), step);
	if (rank < 0 || rank >= MAX_RANKS || !known(step->step.running))
		return;
	if (!steps->ranks[rank]) {
		steps->ranks[rank] = xzalloc(sizeof(struct history));
		steps->rank_count++;
		steps->last_new_rank = rank;
	}

	struct history *history = steps->ranks[rank] = with_room_for_a_step(steps->ranks[rank]);
	uint64_t at = history->count++;

	for (; at > oldest(history) && step_at(history, at - 1)->stamp_ns > step->step.stamp_ns;
	     at--)
		*step_at(history, at) = *step_at(history, at - 1);
	*step_at(history, at) = (struct step){
		.stamp_ns = step->step.stamp_ns,
		.seen_ns = step->time_ns + steps->clock_offset_ns,
		.first_scheduled_ns = INT64_MAX,
		.running = MAX(step->step.running, 0),
		.gave_tokens = step->step.outputs > 0,
		.scheduled_ns = step->step.scheduled_ns,
		.members = step->step.members,
		.waiting = step->step.waiting,
		.kv_usage_ppm = step->step.kv_usage_ppm,
		.work = { .wanted_ns = INT64_MAX, .started_ns = UNKNOWN },
	};
	memset(&step_at(history, at)->details, -1, sizeof(struct step_details));
	count_outputs(history, step_at(history, at),
		      step->step.outputs +
			      (is_same_step(step->step.stamp_ns, history->early_stamp_ns) ?
				       history->early_outputs :
				       0));
	history->early_outputs = 0;
}

static struct step *step_stamped(struct steps *steps, int64_t rank, int64_t stamp_ns)
{
	struct history *history = history_of(steps, rank);
	uint64_t next = history ? first_after(history, stamp_ns) : 0;

	if (!history || next == oldest(history) || step_at(history, next - 1)->stamp_ns != stamp_ns)
		return NULL;
	return step_at(history, next - 1);
}

static int32_t to_detail(int64_t count)
{
	return (int32_t)MIN(MAX(count, -1), INT32_MAX);
}

void steps_add_counts(struct steps *steps, const struct event *counts)
{
	const typeof(counts->step_counts) *reported = &counts->step_counts;
	struct step *step = step_stamped(steps, reported->rank, reported->stamp_ns);

	for (size_t i = 0; step && i < STEP_COUNTS; i++)
		step->details.counts[i] = to_detail(reported->counts[i]);
	steps->has_deferred |= reported->counts[STEP_DEFERRED] > 0;
	steps->totals.drafted_tokens += MAX(reported->counts[STEP_DRAFTED], 0);
	steps->totals.accepted_tokens += MAX(reported->counts[STEP_ACCEPTED], 0);
}

void steps_add_iteration(struct steps *steps, const struct event *iteration)
{
	const typeof(iteration->iteration) *reported = &iteration->iteration;
	struct step *step = step_stamped(steps, reported->rank, reported->stamp_ns);

	steps->totals.iterations++;
	steps->totals.prompt_tokens += MAX(reported->prompt_tokens, 0);
	steps->totals.decode_tokens += MAX(reported->decode_tokens, 0);
	steps->totals.timed_iterations += known(reported->gpu_ns);
	steps->totals.gpu_ns += MAX(reported->gpu_ns, 0);
	/*
	 * An iteration that was timed on the GPU comes with some later step, so its own is unknown.
	 */
	if (!step || known(reported->gpu_ns))
		return;
	step->details.prompt_tokens = to_detail(reported->prompt_tokens);
	step->details.decode_tokens = to_detail(reported->decode_tokens);
}

bool iteration_is_timed(const struct event *event)
{
	const typeof(event->iteration) *record = &event->iteration;

	return event->kind == EVENT_ITERATION && record->gpu_ns >= 0 && record->prompts >= 0 &&
	       record->decodes >= 0 && record->prompt_tokens >= record->prompts &&
	       record->decode_tokens >= record->decodes && (record->prompts || record->decodes) &&
	       record->prompt_tokens <= INT32_MAX && record->decode_tokens <= INT32_MAX;
}

void steps_free(struct steps *steps)
{
	for (size_t rank = 0; rank < MAX_RANKS; rank++)
		free(steps->ranks[rank]);
}

void steps_expect_gaps(struct steps *steps)
{
	steps->has_gaps = true;
}

void steps_set_gpu_count(struct steps *steps, int64_t count)
{
	steps->gpu_count = MIN(MAX(count, 0), MAX_RANKS);
}

void steps_set_limits(struct steps *steps, const struct limits *limits)
{
	steps->limits = *limits;
}

void steps_set_clock_offset(struct steps *steps, int64_t offset_ns)
{
	if (known(offset_ns))
		steps->clock_offset_ns = offset_ns;
}

const struct step *steps_before(const struct steps *steps, int64_t rank, int64_t stamp_ns)
{
	struct history *history = history_of(steps, rank);
	uint64_t next = history ? first_after(history, stamp_ns - 1) : 0;

	return history && next > oldest(history) ? step_at(history, next - 1) : NULL;
}

const struct step *steps_after(const struct steps *steps, int64_t rank, int64_t stamp_ns)
{
	struct history *history = history_of(steps, rank);
	uint64_t next = history ? first_after(history, stamp_ns) : 0;

	return history && next < history->count ? step_at(history, next) : NULL;
}

const struct step *steps_next(const struct steps *steps, int64_t rank, const struct step *step)
{
	struct history *history = history_of(steps, rank);

	return step == step_at(history, history->count - 1) ?
		       NULL :
		       step_at(history, step - history->ring + 1);
}

int64_t steps_back_ns(const struct steps *steps, int64_t rank, int64_t stamp_ns, uint64_t count)
{
	struct history *history = history_of(steps, rank);
	uint64_t next = history ? first_after(history, stamp_ns) : 0;

	return history && next - oldest(history) >= count ?
		       step_at(history, next - count)->stamp_ns :
		       UNKNOWN;
}

bool steps_reach(const struct steps *steps, int64_t rank, int64_t stamp_ns)
{
	struct history *history = history_of(steps, rank);

	return !history || !oldest(history) ||
	       step_at(history, oldest(history))->stamp_ns < stamp_ns;
}

int64_t steps_between(const struct steps *steps, int64_t rank, int64_t from_ns, int64_t until_ns)
{
	struct history *history = history_of(steps, rank);

	if (!history || until_ns <= from_ns)
		return 0;
	return (int64_t)(first_after(history, until_ns) - first_after(history, from_ns));
}

int64_t steps_stamp_of(const struct steps *steps, int64_t rank, int64_t output_ns)
{
	const struct step *before = steps_before(steps, rank, output_ns + 1);
	int64_t since_ns = before ? output_ns - before->stamp_ns : INT64_MAX;
	const struct step *after = since_ns ? steps_after(steps, rank, output_ns) : NULL;

	if (after && after->stamp_ns - output_ns < MIN(since_ns, MESSAGE_SPREAD_NS))
		return after->stamp_ns;
	return since_ns < MESSAGE_SPREAD_NS ? output_ns - since_ns : output_ns;
}

int64_t steps_only_rank(const struct steps *steps)
{
	return steps->rank_count == 1 ? steps->last_new_rank : UNKNOWN;
}

int64_t steps_largest_batch(const struct steps *steps, int64_t rank)
{
	return history_of(steps, rank)->largest_batch;
}

int64_t steps_capacity(const struct steps *steps, int64_t rank)
{
	/* An engine that hides steps may divide its cap among its ranks. */
	return MAX(steps_largest_batch(steps, rank),
		   steps->has_gaps ? UNKNOWN : limit_value(&steps->limits, LIMIT_SEQUENCES));
}

bool steps_had_room(const struct steps *steps, int64_t rank, const struct step *step,
		    const struct step *before)
{
	int64_t largest = steps_capacity(steps, rank);

	if (step->has_prefill || step->running > step->outputs)
		return false;
	/* A full batch looks a little short for a few steps after some of its jobs have ended. */
	return step->outputs < largest - largest / 4 - 1 ||
	       (step->outputs < largest && step->running == step->outputs && before &&
		before->running == step->running && before->outputs == step->outputs);
}

void steps_mark_scheduled(struct steps *steps, int64_t rank, int64_t scheduled_ns)
{
	struct history *history = history_of(steps, rank);
	uint64_t next = history ? first_after(history, scheduled_ns) : 0;

	if (history && next < history->count)
		step_at(history, next)->first_scheduled_ns =
			MIN(step_at(history, next)->first_scheduled_ns, scheduled_ns);
}

void steps_mark_prefill(struct steps *steps, int64_t rank, int64_t from_ns, int64_t until_ns)
{
	struct history *history = history_of(steps, rank);

	for (uint64_t at = history ? first_after(history, from_ns) : 0;
	     history && at < history->count && step_at(history, at)->stamp_ns <= until_ns; at++)
		step_at(history, at)->has_prefill = true;
}

/*
 * When a step was dispatched. Its mark is stamped before the scheduler runs. In a Python engine,
 * the thread that sends the previous step's output then waits for the GIL until the dispatch. So
 * the dispatch lies between the mark and that output's arrival, and the midpoint is taken.
 */
static int64_t dispatched_ns(const struct step *before, int64_t decided_ns, int64_t sampled_ns)
{
	int64_t bound_ns = before ? MIN(before->seen_ns, sampled_ns) - decided_ns : 0;

	if (bound_ns < 0 || bound_ns > MAX_DISPATCH_BOUND_NS)
		return decided_ns;
	return decided_ns + MIN(bound_ns / 2, MAX_DISPATCH_NS);
}

/*
 * After a step that left nothing running, an async engine can have only a leftover step in flight,
 * for the jobs that have just ended. Returns whether the step at this index is too long to be one.
 */
static bool is_longer_than_leftover(struct history *history, uint64_t index)
{
	if (index < oldest(history) + 2)
		return false;

	const struct step *before = step_at(history, index - 1);

	return !before->running &&
	       step_at(history, index)->stamp_ns - before->stamp_ns >
		       2 * (before->stamp_ns - step_at(history, index - 2)->stamp_ns);
}

int64_t steps_effective_ns(const struct steps *steps, int64_t rank, int64_t decided_ns,
			   int64_t sampled_ns, struct start_caveats *caveats)
{
	struct history *history = history_of(steps, rank);

	caveats->is_guess |= !history && steps->scheduling == SCHEDULING_DEEP;
	if (!history)
		return decided_ns;

	uint64_t next = first_after(history, decided_ns);
	const struct step *before = next > oldest(history) ? step_at(history, next - 1) : NULL;
	bool next_is_own = next + 1 >= first_after(history, sampled_ns);

	if (next_is_own)
		return dispatched_ns(before, decided_ns, sampled_ns);
	/* The step before the decision has been forgotten. */
	if (!before && next) {
		caveats->depends_on_mode = true;
		caveats->is_guess |= !steps_are_sync(steps);
		return decided_ns;
	}

	/* Whether an async engine would have had a step in flight. */
	caveats->depends_on_mode = (before && (before->gave_tokens || before->running)) ||
				   step_at(history, next)->first_scheduled_ns < decided_ns;
	if (steps_are_sync(steps) && step_at(history, next)->first_scheduled_ns >= decided_ns &&
	    is_longer_than_leftover(history, next))
		caveats->depends_on_mode = false;
	if (!caveats->depends_on_mode || steps_are_sync(steps))
		return dispatched_ns(before, decided_ns, sampled_ns);
	return step_at(history, next)->stamp_ns;
}
