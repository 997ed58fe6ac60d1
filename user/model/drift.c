/* Cuts a run's steps into spells, and measures how much slower than the fit each spell was. */
#include "model/drift.h"

#include <math.h>

#define SPELL_STEPS 8
#define LEAST_SPELLS 10
/* A smaller spread is within what the trials of a prediction allow for. */
#define LEAST_SPREAD 0.05
/* Chance alone seldom gives a correlation of this many times its standard error. */
#define STANDARD_ERRORS 3

/* Sums over the spells, of their errors as shares of their cost. */
struct moments {
	double spells, products, squares;
};

/* Returns the step after the spell's last. */
static const struct timed_step *add_spell(struct drift *drift, struct moments *moments,
					  const struct cost_model *cost,
					  const struct timed_step *step,
					  const struct timed_step *end)
{
	struct spell spell = { .factor = 1, .replica = step->replica };
	double took_ns[2] = {}, cost_ns[2] = {};

	for (int taken = 0; taken < SPELL_STEPS && step < end && step->replica == spell.replica;
	     step++) {
		double ns = cost_of(cost, &step->load);

		spell.until_ns = step->end_ns;
		if (step_is_stall(step, ns))
			continue;
		took_ns[taken % 2] += (double)step->ns;
		cost_ns[taken++ % 2] += ns;
	}
	if (cost_ns[0] > 0 && cost_ns[1] > 0) {
		double odd = took_ns[0] / cost_ns[0] - 1, even = took_ns[1] / cost_ns[1] - 1;

		spell.factor = (took_ns[0] + took_ns[1]) / (cost_ns[0] + cost_ns[1]);
		moments->spells++;
		moments->products += odd * even;
		moments->squares += (odd * odd + even * even) / 2;
	}
	buffer_append(&drift->spells, &spell, sizeof(spell));
	return step;
}

static void take_out(const struct drift *drift, struct buffer *steps, const struct cost_model *cost,
		     int64_t start_ns)
{
	struct drift_cursor cursor = {};
	int32_t replica = -1;

	FOR_EACH_ITEM (struct timed_step, step, steps) {
		if (step->replica != replica)
			cursor = drift_of_replica(drift, replica = step->replica);

		double factor = drift_factor_at(&cursor, (double)(step->end_ns - start_ns));

		if (!step_is_stall(step, cost_of(cost, &step->load)))
			step->ns = (int64_t)MAX((double)step->ns / factor, 1);
	}
}

bool drift_find(struct drift *drift, struct buffer *steps, const struct cost_model *cost,
		int64_t start_ns)
{
	const struct timed_step *step = (const struct timed_step *)steps->data;
	struct moments moments = {};

	for (const struct timed_step *end = step + ITEM_COUNT(struct timed_step, steps);
	     step < end;)
		step = add_spell(drift, &moments, cost, step, end);
	if (moments.spells < LEAST_SPELLS ||
	    moments.products < LEAST_SPREAD * LEAST_SPREAD * moments.spells ||
	    moments.products < STANDARD_ERRORS * moments.squares / sqrt(moments.spells)) {
		drift_free(drift);
		return false;
	}

	/* A whole spell has half the noise of its odd steps alone. */
	double share_of_drift = 2 * moments.products / (moments.products + moments.squares);

	FOR_EACH_ITEM (struct spell, spell, &drift->spells) {
		spell->until_ns -= start_ns;
		spell->factor = 1 + share_of_drift * (spell->factor - 1);
	}
	drift->spread = sqrt(moments.products / moments.spells);
	take_out(drift, steps, cost, start_ns);
	return true;
}

void drift_free(struct drift *drift)
{
	buffer_free(&drift->spells);
	*drift = (struct drift){};
}

struct drift_cursor drift_of_replica(const struct drift *drift, int32_t replica)
{
	struct drift_cursor cursor = {};

	FOR_EACH_ITEM (const struct spell, spell, &drift->spells)
		if (spell->replica == replica)
			cursor = (struct drift_cursor){ cursor.spell ?: spell, spell + 1 };
	return cursor;
}
