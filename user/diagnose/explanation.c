/* Collects the steps and the blockers of one request's wait. */
#include "diagnose/explanation.h"

#include <stdlib.h>
#include <string.h>

#include "diagnose/engine_blockers.h"
#include "diagnose/waiting.h"

/* A shorter stall of the front end, or a quicker preprocess, has no blocker. */
#define LEAST_FRONT_END_US 20000
/* To be blamed for a slow preprocess, another body must be this many times as large. */
#define LARGER_TIMES 4

/* clang-format off */
const struct blocker_kind_row blocker_kinds[BLOCKER_KINDS] = {
	[BLOCKER_THROTTLE] = { "throttle", "the cgroup's CPU limit", .tier = 1, .priority = 10 },
	[BLOCKER_COMPILER] = { "compiler", "the compiler ", .tier = 1, .priority = 20 },
	[BLOCKER_HTTP_CALL] = { "http_call", "an HTTP call to ", .tier = 1, .priority = 30 },
	[BLOCKER_FRONT_END] = { "front_end", "held the front end", .tier = 1, .priority = 40 },
	[BLOCKER_STALL] = { "stall", "a stall of the front end", .tier = 1, .priority = 50 },
	[BLOCKER_PREPROCESS] = { "preprocess", "was being prepared", .tier = 1, .priority = 60 },
	[BLOCKER_ABANDONED] = { "abandoned", "ran with no client", .tier = 1, .priority = 70 },
	[BLOCKER_PREFILL] = { "prefill", "prefilled", .tier = 1, .priority = 80 },
	[BLOCKER_SHARED_PREFILL] = { "shared_prefill", "shared its steps", .tier = 1, .priority = 90 },
	[BLOCKER_DECODE] = { "decode", "decoded", .tier = 2, .priority = 100 },
	[BLOCKER_SHARED_DECODE] = { "shared_decode", "decoded in its steps", .tier = 3, .priority = 110 },
	[BLOCKER_KV_CACHE] = { "kv_cache", "held KV cache blocks", .tier = 2, .priority = 100 },
	[BLOCKER_PINNED] = { "pinned_kv_cache", "ended, and kept its blocks", .tier = 1, .priority = 70 },
	[BLOCKER_ADAPTER] = { "adapter", "held an adapter slot", .tier = 1, .priority = 70 },
	[BLOCKER_SLOW_STEPS] = { "slow_steps", "slow steps: ", .tier = 0, .priority = 10 },
	[BLOCKER_COSTLY] = { "costly", "made the steps slow", .tier = 0, .priority = 20 },
	[BLOCKER_ADAPTER_LOAD] = { "adapter_load", "had its adapter loaded", .tier = 0, .priority = 30 },
	[BLOCKER_PREEMPTION] = { "preemption", "its own preemption", .tier = 1, .priority = 70 },
};
/* clang-format on */

static int64_t offset_us(const struct record *record, int64_t time_ns)
{
	return (time_ns - record->start_ns) / NS_PER_US;
}

struct blocker *blockers_add(struct buffer *blockers, const struct record *record,
			     enum blocker_kind kind, int64_t from_ns, int64_t until_ns,
			     int64_t held_ns)
{
	struct blocker blocker = { kind,
				   offset_us(record, from_ns),
				   offset_us(record, until_ns),
				   held_ns / NS_PER_US,
				   .sequences = UNKNOWN,
				   .tokens = UNKNOWN,
				   .bytes = UNKNOWN };
	size_t count = ITEM_COUNT(struct blocker, blockers);

	if (held_ns < LEAST_HELD_NS || count == MAX_BLOCKERS)
		return NULL;
	buffer_append(blockers, &blocker, sizeof(blocker));
	return (struct blocker *)blockers->data + count;
}

static void add_steps(struct explanation *explanation, const struct record *record,
		      const struct request_context *context)
{
	int64_t from_ns = context->marks[SUBMITTED];
	/* With GPU records, a request can start a little before the step ahead is reported. */
	int64_t last_ahead_ns = context->marks[STARTED];

	if (known(context->job->start.stamp_ns))
		last_ahead_ns =
			MAX(last_ahead_ns, context->job->start.stamp_ns + context->shift_ns);

	FOR_EACH_STEP (step, context, from_ns, context->marks[SAMPLED]) {
		int64_t end_ns = context_step_end_ns(context, step);
		bool is_own = context->job->outputs && end_ns > last_ahead_ns + NS_PER_US;
		struct explanation_step shown = {
			offset_us(record, is_own ? MAX(from_ns, context->marks[STARTED]) : from_ns),
			offset_us(record, end_ns),
			context_running(context, step),
			step->waiting,
			step->kv_usage_ppm,
			is_own,
			step->details
		};

		buffer_append(&explanation->steps, &shown, sizeof(shown));
		from_ns = end_ns;
	}
}

static void add_front_end_stall(struct explanation *explanation, const struct record *record,
				const struct request_context *context,
				const struct interval *interval)
{
	int64_t since_ns = interval->silence.since_ns;
	int64_t held_ns = front_end_wait_ns(context, interval->from_ns, interval->until_ns);
	int64_t culprit_ns = front_end_wait_ns(context, since_ns, interval->until_ns);
	struct blocker *blocker;

	/* An idle front end takes a moment to wake, which is no stall. */
	if (held_ns < LEAST_FRONT_END_US * NS_PER_US)
		return;
	if (!stall_has_culprit(context, interval)) {
		blockers_add(&explanation->blockers, record, BLOCKER_STALL,
			     MAX(interval->from_ns, interval->until_ns - held_ns),
			     interval->until_ns, held_ns);
	} else if ((blocker = blockers_add(&explanation->blockers, record,
					   interval->silence.exchange ? BLOCKER_FRONT_END :
									BLOCKER_HTTP_CALL,
					   since_ns, interval->until_ns, culprit_ns))) {
		blocker->exchange = interval->silence.exchange;
		blocker->bytes = blocker->exchange ? interval->silence.bytes : UNKNOWN;
		memcpy(blocker->name, interval->silence.call, sizeof(blocker->name));
	}
}

static void add_host_blockers(struct explanation *explanation, const struct record *record,
			      const struct request_context *context, int64_t end_ns)
{
	int64_t first_ns = INT64_MAX, last_ns = UNKNOWN;
	struct blocker *blocker;
	double stopped_ns = 0;

	FOR_EACH_INTERVAL (interval, &context->jobs->stalls, record->start_ns, end_ns) {
		int64_t ns =
			overlap_ns(record->start_ns, end_ns, interval->from_ns, interval->until_ns);

		if (interval->kind == INTERVAL_SILENCE && interval->place == record->number[F_PID])
			add_front_end_stall(explanation, record, context, interval);
		if (interval->kind == INTERVAL_COMPILER &&
		    (blocker = blockers_add(&explanation->blockers, record, BLOCKER_COMPILER,
					    interval->from_ns, interval->until_ns, ns)))
			memcpy(blocker->name, interval->compiler, sizeof(blocker->name));
		if (interval->kind == INTERVAL_THROTTLE && ns) {
			stopped_ns += interval->throttle.share * (double)ns;
			first_ns = MIN(first_ns, interval->from_ns);
			last_ns = interval->until_ns;
		}
	}
	if (stopped_ns > 0 &&
	    (blocker = blockers_add(&explanation->blockers, record, BLOCKER_THROTTLE, first_ns,
				    last_ns, (int64_t)stopped_ns)))
		blocker->is_estimate = true;
}

void explanation_build(struct explanation *explanation, const struct record *record)
{
	int64_t wait_us = MAX(record->number[F_SERVER_TTFT], record->number[F_WAITED]);
	const struct request_context context = context_until_giving_up(record);
	struct record waiter = *record;

	explanation_free(explanation);
	explanation->blame = record->blame ? *record->blame : (struct blame){};
	explanation->stream_blame = record->stream_blame ? *record->stream_blame : (struct blame){};
	if (record->side == SIDE_CLIENT || !known(wait_us))
		return;

	if (!known(record->number[F_WAITED]))
		wait_us += MAX(record->number[F_PROXY_REQUEST], 0);

	int64_t end_ns = record->start_ns + wait_us * NS_PER_US;

	waiter.context = &context;
	add_host_blockers(explanation, record, &context, end_ns);
	explanation->services = service_rows_of(record, end_ns);
	if (context_has_engine(&context))
		add_steps(explanation, record, &context);
	engine_blockers_add(&explanation->blockers, &waiter);
	stream_blockers_add(&explanation->stream_blockers, record);
}

/* From when the request was read until it was submitted to the engine, or refused. */
static void preprocess_of(const struct record *record, int64_t *from_ns, int64_t *until_ns)
{
	const int64_t *number = record->number;

	*from_ns = record->start_ns + (MAX(number[F_PROXY_REQUEST], 0) + MAX(number[F_UPLOAD], 0) +
				       MAX(number[F_SOCKET_WAIT], 0)) *
					      NS_PER_US;
	if (known(number[F_PREPROCESS]))
		*until_ns = *from_ns + number[F_PREPROCESS] * NS_PER_US;
	else if (number[F_HTTP_STATUS] >= 400 && known(number[F_FIRST_BYTE]))
		*until_ns = record->start_ns + number[F_FIRST_BYTE] * NS_PER_US;
	else
		*until_ns = UNKNOWN;
}

/* Adds the other request if it is far larger, and overlapped most of this request's preprocess. */
static void add_preprocess_blocker(struct explanation *explanation, const struct record *record,
				   const struct record *other)
{
	int64_t from_ns, until_ns, other_from_ns, other_until_ns,
		own_us = record->number[F_PREPROCESS];

	if (own_us < LEAST_FRONT_END_US || other->side != record->side ||
	    other->number[F_PID] != record->number[F_PID] ||
	    other->number[F_REQUEST_BYTES] / LARGER_TIMES <=
		    MAX(record->number[F_REQUEST_BYTES], 0))
		return;
	preprocess_of(record, &from_ns, &until_ns);
	preprocess_of(other, &other_from_ns, &other_until_ns);

	int64_t held_ns = overlap_ns(from_ns, until_ns, other_from_ns, other_until_ns);
	struct blocker *blocker =
		held_ns > own_us * NS_PER_US / 2 ?
			blockers_add(&explanation->blockers, record, BLOCKER_PREPROCESS,
				     other_from_ns, other_until_ns, held_ns) :
			NULL;

	if (blocker) {
		blocker->exchange = other->exchange;
		blocker->bytes = other->number[F_REQUEST_BYTES];
	}
}

static void name_blockers(struct buffer *blockers, const struct record *other)
{
	const int64_t *number = other->number;

	FOR_EACH_ITEM (struct blocker, blocker, blockers) {
		if (blocker->group ? blocker->group != other->group :
				     blocker->exchange != other->exchange)
			continue;
		replace_string(&blocker->id, other->text[F_ID]);
		replace_string(&blocker->request_id, other->text[F_REQUEST_ID]);
		replace_string(&blocker->tenant, other->text[F_TENANT]);
		replace_string(&blocker->model, other->text[F_MODEL]);
		if (!known(blocker->tokens) && known(number[F_PROMPT_TOKENS]))
			blocker->tokens = number[F_PROMPT_TOKENS] - MAX(number[F_CACHED_TOKENS], 0);
	}
}

void explanation_take_other(struct explanation *explanation, const struct record *record,
			    const struct record *other)
{
	add_preprocess_blocker(explanation, record, other);
	name_blockers(&explanation->blockers, other);
	name_blockers(&explanation->stream_blockers, other);
}

static int by_importance(const void *a, const void *b)
{
	const struct blocker *left = a, *right = b;
	const struct blocker_kind_row *left_kind = &blocker_kinds[left->kind],
				      *right_kind = &blocker_kinds[right->kind];
	int order = left_kind->tier - right_kind->tier;
	const int64_t keys[][2] = { { right->held_us / 1000, left->held_us / 1000 },
				    { left_kind->priority, right_kind->priority },
				    { right->tokens, left->tokens },
				    { left->from_us, right->from_us },
				    { left->group, right->group } };

	for (size_t i = 0; i < ARRAY_SIZE(keys) && !order; i++)
		order = (keys[i][0] > keys[i][1]) - (keys[i][0] < keys[i][1]);
	return order;
}

static void sort_blockers(struct buffer *blockers)
{
	if (blockers->size)
		qsort(blockers->data, ITEM_COUNT(struct blocker, blockers), sizeof(struct blocker),
		      by_importance);
}

void explanation_sort(struct explanation *explanation)
{
	sort_blockers(&explanation->blockers);
	sort_blockers(&explanation->stream_blockers);
}

void blocker_free(struct blocker *blocker)
{
	free(blocker->id);
	free(blocker->request_id);
	free(blocker->tenant);
	free(blocker->model);
}

static void free_blockers(struct buffer *blockers)
{
	FOR_EACH_ITEM (struct blocker, blocker, blockers)
		blocker_free(blocker);
	buffer_free(blockers);
}

void explanation_free(struct explanation *explanation)
{
	buffer_free(&explanation->steps);
	explanation->services.count = 0;
	free_blockers(&explanation->blockers);
	free_blockers(&explanation->stream_blockers);
}
