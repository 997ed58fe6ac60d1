/*
 * How an engine's speed changed during the run, as on a processor that is throttled or shared.
 *
 * Slow steps that come together build a queue, and the same steps spread over the run do not. So
 * the run is cut into spells of a few steps, each with the factor by which it was slower than the
 * fit, and the simulation goes through the same spells.
 *
 * A spell's steps also have noise of their own. Its odd and its even steps share the drift but not
 * the noise, so their covariance tells the two apart, and each factor is shrunk to match.
 */
#pragma once

#include "model/cost.h"

struct spell {
	int64_t until_ns; /* it starts where its replica's spell before it ends */
	double factor;
	int32_t replica;
};

/* All zeros is a steady engine. */
struct drift {
	struct buffer spells; /* by replica, and then by time */
	double spread;	      /* the standard deviation of the factors */
};

/* Reads one replica's spells, at times that never go back. All zeros is a steady engine. */
struct drift_cursor {
	const struct spell *spell, *end;
};

/*
 * Takes a buffer of struct timed_step, by replica and then by time, and their fitted cost. The
 * spells' times count from `start_ns`. If it finds drift, it takes that out of the steps' times,
 * and returns true.
 */
bool drift_find(struct drift *drift, struct buffer *steps, const struct cost_model *cost,
		int64_t start_ns);
void drift_free(struct drift *drift);
struct drift_cursor drift_of_replica(const struct drift *drift, int32_t replica);

/* 1 after the last spell. */
static inline double drift_factor_at(struct drift_cursor *cursor, double time_ns)
{
	while (cursor->spell != cursor->end && (double)cursor->spell->until_ns < time_ns)
		cursor->spell++;
	return cursor->spell != cursor->end ? cursor->spell->factor : 1;
}
