/* Reads a response's times, and finds the request's first step among the worker's rounds. */
#include "engine/trtllm/times.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The probe on the send can run after the worker has scheduled the request. */
#define SEND_PROBE_LAG_NS (50 * NS_PER_MS)
/* The members of a batch are stamped one by one. */
#define SAME_BATCH_NS (50 * NS_PER_US)
/* How many recent steps are searched for the length of a decode step. */
#define RECENT_ROUNDS 8

/* Python pickles an enum's member by its value or, in some releases, by its name in capitals. */
static bool is_member(struct value key, const char *name)
{
	struct value text =
		value_argument(key, 1).type ? value_argument(key, 1) : value_argument(key, 0);

	return text.type == VALUE_STRING && text.size == strlen(name) &&
	       !strncasecmp(text.data, name, text.size);
}

static struct value find_time(struct value map, const char *name)
{
	const struct value *items = (const struct value *)map.node->items.data;

	for (size_t i = 0; i + 1 < ITEM_COUNT(struct value, &map.node->items); i += 2)
		if (is_member(items[i], name))
			return items[i + 1];
	return (struct value){};
}

static int64_t time_ns(struct value map, const char *name)
{
	struct value seconds = find_time(map, name);

	return seconds.type == VALUE_FLOAT && seconds.real > 0 && seconds.real < MAX_STAMP_S ?
		       (int64_t)(seconds.real * NS_PER_S) :
		       UNKNOWN;
}

struct request_times times_read(struct value map)
{
	/* Releases that have no times of the KV transfer can stamp a first token during prefill. */
	if (map.type != VALUE_MAP || !find_time(map, "kv_cache_transfer_start").type)
		return (struct request_times){ UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN };
	return (struct request_times){
		.scheduled_ns = time_ns(map, "first_scheduled_time"),
		.first_token_ns = time_ns(map, "first_token_time"),
		.last_token_ns = time_ns(map, "last_token_time"),
		.kv_requested_ns = time_ns(map, "kv_cache_transfer_start"),
		.kv_received_ns = time_ns(map, "kv_cache_transfer_end"),
		.are_given = true,
	};
}

bool times_fit(const struct request_times *times, int64_t submitted_ns, int64_t answered_ns)
{
	const int64_t stamps_ns[] = { times->scheduled_ns, times->first_token_ns };
	int64_t floor_ns = submitted_ns - SEND_PROBE_LAG_NS;

	for (size_t i = 0; i < ARRAY_SIZE(stamps_ns); i++) {
		if (!known(stamps_ns[i]))
			continue;
		if (stamps_ns[i] < floor_ns || stamps_ns[i] > answered_ns)
			return false;
		floor_ns = stamps_ns[i];
	}
	return times->are_given;
}

static int64_t oldest_round(const struct worker *worker)
{
	return MAX(worker->rounds - KEPT_ROUNDS, 0) + 1;
}

static int64_t round_ns(const struct worker *worker, int64_t number)
{
	return worker->round_log[number % KEPT_ROUNDS].stamp_ns;
}

/* The number of the first round after that time, which is past the last round if there is none. */
static int64_t round_after(const struct worker *worker, int64_t stamp_ns)
{
	int64_t number = worker->rounds + 1;

	while (number > oldest_round(worker) && round_ns(worker, number - 1) > stamp_ns)
		number--;
	return number;
}

/* A first token is stamped during a round, or just before the round's first call. */
static int64_t nearest_round(const struct worker *worker, int64_t stamp_ns)
{
	int64_t next = round_after(worker, stamp_ns);

	if (next > worker->rounds)
		return worker->rounds;
	return next > oldest_round(worker) && stamp_ns - round_ns(worker, next - 1) <
						      round_ns(worker, next) - stamp_ns ?
		       next - 1 :
		       next;
}

bool times_confirm(const struct request_times *times, const struct worker *worker,
		   const struct sequence *sequence)
{
	return !known(times->first_token_ns) ||
	       round_ns(worker, nearest_round(worker, times->first_token_ns)) ==
		       round_ns(worker, nearest_round(worker, sequence->sampled_ns));
}

/* The shortest of the steps just before that round's, or 0 if none was seen. */
static int64_t decode_step_ns(const struct worker *worker, int64_t number)
{
	int64_t shortest_ns = INT64_MAX;

	for (int64_t i = MAX(number - RECENT_ROUNDS, oldest_round(worker) + 1); i < number; i++)
		shortest_ns = MIN(shortest_ns, round_ns(worker, i) - round_ns(worker, i - 1));
	return shortest_ns == INT64_MAX ? 0 : shortest_ns;
}

/*
 * When the step that was in flight at a scheduling began, given the round that came before. With a
 * stream interval, steps with no round can lie between, but a scheduling follows a step's end.
 */
static int64_t in_flight_since_ns(const struct worker *worker, int64_t before_ns,
				  int64_t scheduled_ns)
{
	return worker->has_stream_interval ? scheduled_ns : before_ns;
}

/* Whether that round, the first after a scheduling, ended a step that was launched before it. */
static bool ended_earlier_step(const struct worker *worker, int64_t number, int64_t scheduled_ns)
{
	int64_t before_ns = number > oldest_round(worker) ? round_ns(worker, number - 1) : 0;
	bool another_woke_it =
		worker->woke_ns > before_ns && worker->woke_ns < scheduled_ns - SAME_BATCH_NS;
	/* The worker runs a step for requests that have just stopped, even if no other is left. */
	bool is_leftover =
		round_ns(worker, number) - in_flight_since_ns(worker, before_ns, scheduled_ns) <
		2 * decode_step_ns(worker, number);

	return worker->round_log[number % KEPT_ROUNDS].has_earlier_member || another_woke_it ||
	       is_leftover;
}

/*
 * When the step that a round ends had really ended. The round also waits for the next launch, and
 * launching a prompt can take longer than a decode step.
 */
static int64_t step_end_ns(const struct worker *worker, int64_t number, int64_t scheduled_ns)
{
	const struct round *round = &worker->round_log[number % KEPT_ROUNDS];
	int64_t step_ns = decode_step_ns(worker, number);
	int64_t began_ns = in_flight_since_ns(worker, round_ns(worker, number - 1), scheduled_ns);
	int64_t likely_ns = MAX(began_ns + step_ns, scheduled_ns + 1);

	/* Any other request that was unanswered may have had its prompt in the step. */
	if (!step_ns || !round->has_earlier_member || round->unanswered > 1)
		return round->stamp_ns;
	return round->stamp_ns - likely_ns > STEP_SPREAD_NS ? likely_ns : round->stamp_ns;
}

/*
 * With a stream interval, a round has calls only for the requests that are due, so one that shares
 * none with the round before can be taken for the rest of that round. No request is scheduled in
 * the middle of a round, so a call between the scheduling and the next known round gives it away.
 */
static bool missed_a_round(const struct worker *worker, const struct sequence *sequence,
			   int64_t next, int64_t scheduled_ns)
{
	return sequence->first_answered_ns > scheduled_ns &&
	       sequence->first_answered_ns < round_ns(worker, next);
}

int64_t times_mark_prefill(const struct origin *origin, const char *id,
			   const struct request_times *times, struct worker *worker,
			   const struct sequence *sequence)
{
	int64_t scheduled_ns = times->scheduled_ns, started_ns = scheduled_ns;
	/* With enable_early_first_token_response, the token is sent before it is stamped. */
	int64_t sampled_ns = known(times->first_token_ns) ? times->first_token_ns : origin->time_ns;
	int64_t first = worker ? round_after(worker, scheduled_ns) : 0;
	int64_t own = worker ? nearest_round(worker, sampled_ns) : 0;

	origin_mark(origin, id, MARK_SCHEDULED, scheduled_ns);
	if (!worker || own < first || (first > 1 && first == oldest_round(worker))) {
		origin_mark(origin, id, MARK_MAYBE_STARTED, scheduled_ns);
		return sampled_ns;
	}

	bool is_sure = first == own || worker->scheduling == SCHEDULING_SYNC;

	if (worker->scheduling != SCHEDULING_SYNC &&
	    missed_a_round(worker, sequence, first, scheduled_ns)) {
		started_ns = sequence->first_answered_ns;
		is_sure = true;
	} else if (!is_sure && ended_earlier_step(worker, first, scheduled_ns)) {
		started_ns = step_end_ns(worker, first, scheduled_ns);
		is_sure = true;
	} else {
		is_sure |= worker->round_log[first % KEPT_ROUNDS].members == 1;
		worker->woke_ns = MAX(worker->woke_ns, scheduled_ns);
	}
	origin_mark(origin, id, is_sure ? MARK_STARTED : MARK_MAYBE_STARTED, started_ns);
	return MIN(round_ns(worker, own), origin->time_ns);
}

/* The first token is the other server's. It is sent as soon as the request is scheduled. */
int64_t times_mark_handover(const struct origin *origin, const char *id,
			    const struct request_times *times)
{
	/* Without overlap, it is even sent before the scheduling is stamped. */
	int64_t scheduled_ns = known(times->scheduled_ns) ? times->scheduled_ns : origin->time_ns;

	if (known(times->kv_requested_ns) && times->kv_received_ns >= times->kv_requested_ns) {
		origin_mark(origin, id, MARK_KV_REQUESTED,
			    MIN(times->kv_requested_ns, scheduled_ns));
		origin_mark(origin, id, MARK_KV_RECEIVED, MIN(times->kv_received_ns, scheduled_ns));
	}
	origin_mark(origin, id, MARK_SCHEDULED, scheduled_ns);
	origin_mark(origin, id, MARK_STARTED, scheduled_ns);
	return scheduled_ns;
}
