/* Sums up the requests of each source, and lists the sources by their kind. */
#include "analysis/hops/tally.h"

#include <math.h>

#include "analysis/hops/table.h"

struct tally_sample {
	int64_t us[TALLY_TIMES];
};

/* These are counted as calls, because with no ids not every one of them can be tied to its request.
 */
static bool is_failed_attempt(const struct hop *call)
{
	return call->is_proxys_call && hop_has_failed(call) &&
	       HOP_OF(HOP_OF(call, owner), final) != call;
}

/* The stretches of a flight recording are sources of their own, and share the first one's row. */
static struct hop_source *first_stretch(struct hop_source *source)
{
	struct hop_source **all = (struct hop_source **)source->hops->sources.data;

	while (source->number && all[source->number - 1]->run_id == source->run_id &&
	       sources_are_one_server(all[source->number - 1], source))
		source = all[source->number - 1];
	return source;
}

void tally_add(const struct hop *hop)
{
	struct hop_tally *tally = &first_stretch(hop->source)->tally;
	const struct tally_sample sample = { {
		[TALLY_TTFT] = hop_us(hop, HOP_TTFT),
		[TALLY_PROXY_REQUEST] = hop_proxy_request_us(hop),
		[TALLY_PROXY_REPLY] = hop_us(hop, HOP_PROXY_REPLY),
	} };

	tally->attempts += hop->final || is_failed_attempt(hop);
	if (hop->is_call)
		return;
	tally->without_token += known(hop_us(hop, HOP_WAITED));
	if (hop->prompt_tokens > 0 && hop->cached_tokens >= 0) {
		tally->prompt_tokens += hop->prompt_tokens;
		tally->cached_tokens += hop->cached_tokens;
	}
	for (enum tally_time time = 0; time < TALLY_TIMES; time++) {
		tally->times[time].count += known(sample.us[time]);
		tally->times[time].max_us = MAX(tally->times[time].max_us, sample.us[time]);
		tally->sums_us[time] += (double)MAX(sample.us[time], 0);
	}
	reservoir_add(&tally->samples, &sample, sizeof(sample), ++tally->requests,
		      MAX_TALLY_SAMPLES, tally->random);
}

struct distribution tally_distribution(const struct hop_tally *tally, enum tally_time time)
{
	struct distribution distribution = tally->times[time];
	struct buffer values = {};

	FOR_EACH_ITEM (const struct tally_sample, sample, &tally->samples)
		if (known(sample->us[time]))
			buffer_append(&values, &sample->us[time], sizeof(int64_t));
	sort_values(&values);
	distribution_rank(&distribution, &values);
	if (tally->requests > (int64_t)ITEM_COUNT(struct tally_sample, &tally->samples))
		distribution.estimates = distribution.count;
	buffer_free(&values);
	return distribution;
}

double tally_hit_share(const struct hop_tally *tally)
{
	return tally->prompt_tokens > 0 ? tally->cached_tokens / tally->prompt_tokens : NAN;
}

static const struct hop_source *next_source(const struct hops *hops, const struct hop_source *after,
					    bool (*is_wanted)(const struct hop_source *))
{
	size_t count = hops ? ITEM_COUNT(void *, &hops->sources) : 0;

	for (size_t i = after ? after->number + 1 : 0; i < count; i++) {
		struct hop_source *source = ((struct hop_source **)hops->sources.data)[i];

		if (is_wanted(source) && first_stretch(source) == source)
			return source;
	}
	return NULL;
}

static bool is_busy_proxy(const struct hop_source *source)
{
	return source_is_proxy(source) && !source->engine && source->tally.requests;
}

/* A source that rested has only some of its requests. */
static bool is_watched_replica(const struct hop_source *source)
{
	return source_is_replica(source) && !source->has_rested;
}

const struct hop_source *next_proxy(const struct hops *hops, const struct hop_source *source)
{
	return next_source(hops, source, is_busy_proxy);
}

static bool is_restart(const struct hop_source *one, const struct hop_source *other)
{
	return one->port == other->port && sources_are_on_one_host(one, other) &&
	       !loads_overlap(&one->load, &other->load);
}

const struct hop_source *next_replica(const struct hops *hops, const struct hop_source *source)
{
	const struct hop_source *next = next_source(hops, source, is_watched_replica),
				*other = next;

	while (!source && other && (other == next || is_restart(next, other)))
		other = next_source(hops, other, is_watched_replica);
	return other ? next : NULL;
}
