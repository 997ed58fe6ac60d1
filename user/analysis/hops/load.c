/* Sums a replica's open requests by the second, and keeps histograms of its steps' times. */
#include "analysis/hops/load.h"

#include <math.h>
#include <stdlib.h>

#define US_PER_S 1000000
/* A size of batch is compared only if both replicas had this many steps of it. */
#define LEAST_STEPS 40
/* At this many steps of one size the counts are halved, so that a long trace follows a change. */
#define MOST_STEPS 4096

struct busy_second {
	float open;
	uint16_t steps, queued_steps;
};

struct step_times {
	struct {
		int64_t stamp_ns, batch;
	} last[MAX_RANKS];
	struct histogram_of_steps {
		uint16_t count, bins[TIME_BINS];
	} by_batch[BATCH_CLASSES];
};

static int64_t end_s(const struct replica_load *load)
{
	return load->first_s + (int64_t)ITEM_COUNT(struct busy_second, &load->seconds);
}

static struct busy_second *second_at(const struct replica_load *load, int64_t s)
{
	return (struct busy_second *)load->seconds.data + (s - load->first_s);
}

void load_note_open(struct replica_load *load, int64_t now_us, int64_t open, size_t most_seconds)
{
	int64_t now_s = now_us / US_PER_S, half = (int64_t)most_seconds / 2;

	if (!load->seconds.size || now_s < load->first_s || now_s - end_s(load) > half) {
		load->seconds.size = 0;
		load->first_s = now_s;
		load->noted_us = now_us;
	}
	while (end_s(load) <= now_s)
		buffer_append(&load->seconds, &(struct busy_second){}, sizeof(struct busy_second));
	while (load->noted_us < now_us) {
		int64_t s = load->noted_us / US_PER_S, until_us = MIN((s + 1) * US_PER_S, now_us);

		second_at(load, s)->open += (float)((double)load->open *
						    (double)(until_us - load->noted_us) / US_PER_S);
		load->noted_us = until_us;
	}
	load->open = open;
	if (end_s(load) - load->first_s <= 2 * half)
		return;
	buffer_drop_front(&load->seconds, (size_t)half * sizeof(struct busy_second));
	load->first_s += half;
}

static void add_step(struct step_times *times, int64_t batch, int64_t us)
{
	struct histogram_of_steps *histogram =
		&times->by_batch[MIN((size_t)(4 * log2((double)batch)), BATCH_CLASSES - 1)];

	histogram->bins[MIN((size_t)(TIME_BINS_PER_DOUBLING * log2((double)us)), TIME_BINS - 1)]++;
	if (++histogram->count < MOST_STEPS)
		return;
	histogram->count = 0;
	for (size_t bin = 0; bin < (size_t)TIME_BINS; bin++)
		histogram->count += histogram->bins[bin] /= 2;
}

/* Only a step whose batch is that of the step before is timed, since it surely followed at once. */
void load_take_step(struct replica_load *load, const struct event *step)
{
	int64_t rank = MAX(step->step.rank, 0), stamp_ns = step->step.stamp_ns;
	int64_t batch = known(step->step.running) ? step->step.running : step->step.outputs;

	if (rank >= MAX_RANKS || stamp_ns <= 0)
		return;
	load->steps = load->steps ?: xzalloc(sizeof(*load->steps));

	typeof(*load->steps->last) *last = &load->steps->last[rank];
	int64_t us = (stamp_ns - last->stamp_ns) / NS_PER_US;
	struct busy_second *second = load->seconds.size ? second_at(load, end_s(load) - 1) : NULL;

	if (us <= 0)
		return;
	if (batch > 0 && batch == last->batch && step->step.outputs > 0)
		add_step(load->steps, batch, us);
	last->stamp_ns = stamp_ns;
	last->batch = batch;
	load->step_count++;
	if (!second || second->steps == UINT16_MAX)
		return;
	second->steps++;
	second->queued_steps += step->step.waiting > 0;
}

void load_free(struct replica_load *load)
{
	buffer_free(&load->seconds);
	free(load->steps);
	*load = (struct replica_load){};
}

bool load_covers(const struct replica_load *load, int64_t from_us, int64_t until_us)
{
	return load->seconds.size && from_us / US_PER_S >= load->first_s &&
	       until_us <= load->noted_us;
}

struct busyness load_during(const struct replica_load *load, int64_t from_us, int64_t until_us)
{
	int64_t from_s = MAX(from_us / US_PER_S, load->first_s);
	int64_t until_s = MIN(until_us / US_PER_S + 1, end_s(load));
	double open = 0, steps = 0, queued_steps = 0;

	for (int64_t s = from_s; s < until_s; s++) {
		open += second_at(load, s)->open;
		steps += second_at(load, s)->steps;
		queued_steps += second_at(load, s)->queued_steps;
	}
	return (struct busyness){ open / (double)MAX(until_s - from_s, 1),
				  queued_steps / MAX(steps, 1) };
}

bool loads_overlap(const struct replica_load *one, const struct replica_load *other)
{
	return one->seconds.size && other->seconds.size && one->first_s < end_s(other) &&
	       other->first_s < end_s(one);
}

/* The quicker steps are those with no prompt in them. */
static size_t lower_quartile_bin(const struct histogram_of_steps *histogram)
{
	size_t bin = 0;

	for (int below = histogram->bins[0]; 4 * below < histogram->count;)
		below += histogram->bins[++bin];
	return bin;
}

double load_step_ratio(const struct replica_load *one, const struct replica_load *other)
{
	double bins = 0, weights = 0;

	for (size_t i = 0; one->steps && other->steps && i < BATCH_CLASSES; i++) {
		const struct histogram_of_steps *own = &one->steps->by_batch[i],
						*theirs = &other->steps->by_batch[i];
		double weight = MIN(own->count, theirs->count);

		if (weight < LEAST_STEPS)
			continue;
		bins += weight *
			((double)lower_quartile_bin(own) - (double)lower_quartile_bin(theirs));
		weights += weight;
	}
	return weights > 0 ? exp2(bins / weights / TIME_BINS_PER_DOUBLING) : NAN;
}
