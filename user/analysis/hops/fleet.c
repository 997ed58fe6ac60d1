/* Compares a replica with its twins, for each request that it was slow to serve. */
#include "analysis/hops/fleet.h"

#include <math.h>
#include <stdlib.h>

#include "base/table.h"
#include "diagnose/measure/hops.h"

#define MARGIN_US 2000000
/* Where nothing shows how two hosts' clocks differ, the imbalance must hold over this margin too.
 */
#define WIDE_MARGIN_US 30000000
/* A twin has room if under this share of its steps left a request waiting, */
#define MOST_QUEUED_SHARE 0.25
/* and twice its open requests, and this many more, are still fewer than those of the replica. */
#define LEAST_MORE_OPEN 2
#define SLOW_TIMES 1.5
#define STEPS_BETWEEN_JUDGEMENTS 64

/* A next turn is looked for this soon after a reply's end, and is new for at most this share. */
#define FOLLOW_UP_US 50000
#define NEW_ONE_IN 4
#define MOST_PREDECESSORS 16
/* By chance, fewer than one replica in 500 has this many longer prompts, and so few shorter. */
#define LEAST_LONGER 12
#define LONGER_PER_SHORTER 8

static bool share_a_model(const struct hop_source *one, const struct hop_source *other)
{
	for (size_t i = 0; i < SOURCE_MODELS && one->models[i]; i++)
		for (size_t j = 0; j < SOURCE_MODELS; j++)
			if (one->models[i] == other->models[j])
				return true;
	return !*one->models || !*other->models;
}

static bool are_twins(const struct hop_source *one, const struct hop_source *other)
{
	return one->engine && one->engine == other->engine && !sources_are_one_server(one, other) &&
	       (other->role ? one->role == other->role : one->role <= JOB_BOTH) &&
	       share_a_model(one, other) && 2 * other->failures <= other->requests;
}

static int by_times(const void *a, const void *b)
{
	double order = ((const struct slowness *)a)->times - ((const struct slowness *)b)->times;

	return (order > 0) - (order < 0);
}

struct slowness fleet_slowness(const struct hop_source *source)
{
	struct slowness median = { NAN };
	struct buffer all = {};

	FOR_EACH_ITEM (struct hop_source *const, twin, &source->hops->sources) {
		struct slowness slowness = { NAN, *twin };

		if (are_twins(source, *twin) &&
		    source->tensor_parallel == (*twin)->tensor_parallel &&
		    loads_overlap(&source->load, &(*twin)->load))
			slowness.times = load_step_ratio(&source->load, &(*twin)->load);
		if (!isnan(slowness.times))
			buffer_append(&all, &slowness, sizeof(slowness));
	}
	if (all.size) {
		qsort(all.data, ITEM_COUNT(median, &all), sizeof(median), by_times);
		median = ((struct slowness *)all.data)[(ITEM_COUNT(median, &all) - 1) / 2];
	}
	buffer_free(&all);
	return median;
}

static void find_slowness(struct record *record, struct hop_source *source, struct blame *storage)
{
	char name[SOURCE_NAME_BYTES];

	if (source->load.step_count - source->judged_steps >= STEPS_BETWEEN_JUDGEMENTS) {
		source->judged_steps = source->load.step_count;
		source->slowness = fleet_slowness(source);
	}
	if (source->slowness.times >= SLOW_TIMES)
		blame_slow_replica(record, source->slowness.times,
				   source_name(name, source->slowness.twin), storage);
}

static double open_around(const struct hop_source *source, int64_t from_us, int64_t until_us)
{
	return load_during(&source->load, from_us - WIDE_MARGIN_US, until_us + WIDE_MARGIN_US).open;
}

static void find_imbalance(struct record *record, const struct hop *hop, struct blame *storage)
{
	int64_t from_us = hop->start_us;
	int64_t until_us = from_us + MAX(MAX(hop_us(hop, HOP_TTFT), hop_us(hop, HOP_WAITED)), 0);
	double open =
		load_during(&hop->source->load, from_us - MARGIN_US, until_us + MARGIN_US).open;
	double least_open = (open - LEAST_MORE_OPEN) / 2;
	const struct hop_source *roomiest = NULL;
	char name[SOURCE_NAME_BYTES];

	FOR_EACH_ITEM (struct hop_source *const, twin, &hop->source->hops->sources) {
		const struct replica_load *load = &(*twin)->load;
		int64_t ahead_us;
		bool is_sure = sources_compare_clocks(hop->source, *twin, &ahead_us);

		if (!are_twins(hop->source, *twin) ||
		    !load_covers(load, from_us + ahead_us, until_us + ahead_us))
			continue;

		struct busyness theirs = load_during(load, from_us + ahead_us - MARGIN_US,
						     until_us + ahead_us + MARGIN_US);

		if (theirs.open > least_open || theirs.queued_share >= MOST_QUEUED_SHARE ||
		    (!is_sure && 3 * open_around(*twin, from_us, until_us) >
					 open_around(hop->source, from_us, until_us)))
			continue;
		least_open = theirs.open;
		roomiest = *twin;
	}
	if (roomiest)
		blame_imbalance(record,
				&(struct roomy_replica){ source_name(name, roomiest), open,
							 least_open, !roomiest->requests },
				storage);
}

static uint64_t key_of_end(int64_t end_us)
{
	return table_mix(table_seed, (uint64_t)(end_us / FOLLOW_UP_US)) ?: 1;
}

static bool could_be_a_turn(const struct hop *hop)
{
	return hop->runs_engine && hop->outcome == OUTCOME_OK && hop->role <= JOB_BOTH &&
	       hop->prompt_tokens >= 2 * LEAST_AVOIDABLE_TOKENS && hop->output_tokens > 0 &&
	       known(hop->start_us) && known(hop_us(hop, HOP_TOTAL));
}

void fleet_index(struct hop *hop)
{
	if (could_be_a_turn(hop))
		hop_set_key(hop, KEY_END, key_of_end(hop->start_us + hop_us(hop, HOP_TOTAL)));
}

static bool could_go_on_from(const struct hop *later, const struct hop *earlier)
{
	int64_t new_tokens =
		(int64_t)later->prompt_tokens - earlier->prompt_tokens - earlier->output_tokens;

	return new_tokens > 0 && new_tokens * NEW_ONE_IN <= later->prompt_tokens;
}

void fleet_guess_parent(struct hop *hop)
{
	struct hop *found[2 * MOST_PREDECESSORS];
	const struct hops *hops = hop->source->hops;
	size_t count = 0;

	for (int64_t ago_us = 0; could_be_a_turn(hop) && ago_us <= FOLLOW_UP_US;
	     ago_us += FOLLOW_UP_US)
		count += hops_with_key(hops, KEY_END, key_of_end(hop->start_us - ago_us),
				       found + count, MOST_PREDECESSORS);
	for (size_t i = 0; i < count; i++) {
		int64_t pause_us = hop->start_us - found[i]->start_us - hop_us(found[i], HOP_TOTAL);

		if (pause_us < 0 || pause_us > FOLLOW_UP_US ||
		    !are_twins(hop->source, found[i]->source))
			continue;
		hop->source->shrank += could_go_on_from(found[i], hop);
		if (!could_go_on_from(hop, found[i]))
			continue;
		hop->source->grew++;
		hop->parent = found[i]->self;
	}
}

/* The hop whose replica computed the request's prompt. */
static const struct hop *prefiller_of(const struct hop *hop)
{
	struct hop_path path;

	path_find(&path, hop);
	return path.prefill ?: path_innermost(&path);
}

/* The nearest proxy that has compared the request's prompt with another, or NULL. */
static const struct hop *comparing_proxy(const struct hop *hop)
{
	for (size_t depth = 0; depth < MAX_PATH_HOPS && (hop = hop_outside(hop)); depth++)
		if (hop->shared_share > 0)
			return hop;
	return NULL;
}

static bool follows_other_replicas(const struct hop_source *source)
{
	return source->grew >= MAX(LEAST_LONGER, LONGER_PER_SHORTER * source->shrank);
}

static void find_other_replica(struct record *record, const struct hop *hop, struct blame *storage)
{
	const struct hop *proxy = comparing_proxy(hop), *parent = HOP_OF(proxy ?: hop, parent);
	char name[SOURCE_NAME_BYTES];

	if (!parent || hop->role == JOB_DECODE || (!proxy && !follows_other_replicas(hop->source)))
		return;
	parent = prefiller_of(parent);
	if (sources_are_one_server(parent->source, hop->source) || !parent->runs_engine)
		return;

	int64_t tokens = parent->prompt_tokens;

	if (proxy)
		tokens = MIN(tokens, lround((double)proxy->shared_share * hop->prompt_tokens));
	blame_other_replica(record, tokens, source_name(name, parent->source), !proxy, storage);
}

void fleet_diagnose(struct record *record, const struct hop *hop, struct blame *storage)
{
	if (!hop->runs_engine || record->number[F_EVENTS_LOST])
		return;
	find_other_replica(record, hop, storage);
	find_slowness(record, hop->source, storage);
	if (cause_is_queueing(record_cause(record)) && known(hop->start_us))
		find_imbalance(record, hop, storage);
}
