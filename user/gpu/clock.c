/* Converts CUPTI's times to the host's clock. */
#include "gpu/clock.h"

#include <math.h>

/* Between two readings, the clocks may drift this far apart. More is a jump. */
#define JUMP_NS (50.0 * NS_PER_US)
#define FURTHEST_NS (3600.0 * NS_PER_S)

static const struct reading *reading_at(const struct gpu_clock *clock, uint64_t index)
{
	return &clock->readings[index % CLOCK_READINGS];
}

bool gpu_clock_add(struct gpu_clock *clock, int64_t cupti_ns, int64_t host_ns)
{
	struct reading new = { cupti_ns, host_ns, 1, true };

	if (clock->count) {
		const struct reading *last = reading_at(clock, clock->count - 1);
		double units = (double)(cupti_ns - last->cupti_ns);
		double took_ns = (double)(host_ns - last->host_ns);

		if (fabs(took_ns - units) > JUMP_NS) {
			new.is_steady = fabs(took_ns - units * last->rate) <= JUMP_NS;
			new.rate = units > 0 ? took_ns / units : 1;
		}
	}
	clock->readings[clock->count++ % CLOCK_READINGS] = new;
	return new.is_steady;
}

int64_t gpu_clock_last_ns(const struct gpu_clock *clock)
{
	return clock->count ? reading_at(clock, clock->count - 1)->host_ns : UNKNOWN;
}

const struct reading *gpu_clock_reading(const struct gpu_clock *clock, int64_t host_ns)
{
	const struct reading *found = NULL;

	for (uint64_t back = 1; back <= MIN(clock->count, CLOCK_READINGS); back++) {
		const struct reading *reading = reading_at(clock, clock->count - back);

		if (found && reading->host_ns < host_ns)
			break;
		if (reading->is_steady)
			found = reading;
	}
	return found;
}

int64_t reading_to_host_ns(const struct reading *reading, int64_t cupti_ns)
{
	if (!reading)
		return UNKNOWN;

	double since_ns = (double)(cupti_ns - reading->cupti_ns) * reading->rate;

	return fabs(since_ns) < FURTHEST_NS ? reading->host_ns + (int64_t)since_ns : UNKNOWN;
}
