/* An engine reports a step's end. Its start is seen only where something was scheduled in it. */
#include <inttypes.h>
#include <stdlib.h>

#include "engine/engine.h"
#include "output/perfetto/perfetto.h"
#include "timeline/steps.h"

/* A stamp further than these from its message's arrival is of another host's clock. */
#define MOST_AHEAD_NS NS_PER_MS
#define MOST_BEHIND_NS (60 * NS_PER_S)

enum counter { COUNTER_RUNNING, COUNTER_WAITING, COUNTER_KV, COUNTERS };

struct rank {
	uint64_t group, counters[COUNTERS];
	int64_t values[COUNTERS]; /* as they were last written */
	struct row steps;
	int64_t ended_ns; /* its last step */
	int64_t load;	  /* the requests that it left, less those aborted since */
	int64_t woken_ns; /* the first request submitted since */
};

struct ranks {
	int64_t clock_offset_ns;
	bool hides_steps;
	size_t count; /* past the highest */
	struct rank *ranks[MAX_RANKS];

	/* A step waits here for the marks that follow it in its message. */
	struct rank *held_by;
	struct event held;
	int64_t shift_ns, scheduled_ns;
	bool is_foreign;
	int64_t submitted_ns; /* the latest */
};

static struct rank *rank_at(struct ranks *ranks, size_t index)
{
	if (!ranks->ranks[index]) {
		ranks->ranks[index] = xzalloc(sizeof(struct rank));
		*ranks->ranks[index] = (struct rank){ .values = { UNKNOWN, UNKNOWN, UNKNOWN },
						      .ended_ns = UNKNOWN,
						      .woken_ns = ranks->submitted_ns };
		ranks->count = MAX(ranks->count, index + 1);
	}
	return ranks->ranks[index];
}

static void open_tracks(struct sheet *sheet, struct rank *rank, int64_t index)
{
	char name[40];

	snprintf(name, sizeof(name), "engine, rank %" PRId64, index);
	rank->group = track_new(sheet->tracks, sheet_group(sheet), ORDER_RANKS + (int)index, name);
	rank->steps = (struct row){ rank->group, 0, "steps" };
}

static void put_counters(struct sheet *sheet, struct rank *rank, const struct event *step,
			 int64_t end_ns)
{
	static const char *const names[COUNTERS] = { "running", "waiting", "KV cache used (%)" };
	const int64_t values[COUNTERS] = { step->step.running, step->step.waiting,
					   step->step.kv_usage_ppm };

	for (enum counter i = 0; i < COUNTERS; i++) {
		if (!known(values[i]) || values[i] == rank->values[i])
			continue;
		if (!rank->counters[i])
			rank->counters[i] =
				track_new_counter(sheet->tracks, rank->group, 1 + (int)i, names[i]);
		rank->values[i] = values[i];
		counter_put(sheet->tracks, rank->counters[i], end_ns,
			    (double)values[i] / (i == COUNTER_KV ? 1e4 : 1));
	}
}

/* UNKNOWN if there is nothing to go by. */
static int64_t start_of(const struct ranks *ranks, const struct rank *rank, int64_t end_ns)
{
	int64_t start_ns = known(ranks->scheduled_ns)		      ? ranks->scheduled_ns :
			   rank->load <= 0 && rank->woken_ns < end_ns ? rank->woken_ns :
									UNKNOWN;

	return MIN(MAX(start_ns, rank->ended_ns), end_ns);
}

void ranks_flush(struct sheet *sheet)
{
	struct ranks *ranks = sheet->ranks;
	struct rank *rank = ranks ? ranks->held_by : NULL;

	if (!rank)
		return;

	const struct event *step = &ranks->held;
	int64_t end_ns = step->step.stamp_ns + ranks->shift_ns;
	int64_t start_ns = start_of(ranks, rank, end_ns);
	const char *estimated = ranks->scheduled_ns > rank->ended_ns ? NULL : "start";

	if (ranks->is_foreign || ranks->hides_steps)
		estimated = "start end";
	if (!known(start_ns))
		start_ns = end_ns;
	if (sheet_shows(sheet, start_ns, end_ns)) {
		if (!rank->group)
			open_tracks(sheet, rank, MAX(step->step.rank, 0));
		argument_count(sheet->tracks, "members", step->step.members);
		argument_count(sheet->tracks, "outputs", step->step.outputs ?: UNKNOWN);
		argument_text(sheet->tracks, "estimated", estimated);
		slice_put(sheet->tracks, &rank->steps, start_ns, end_ns,
			  estimated ? "step ~" : "step");
		put_counters(sheet, rank, step, end_ns);
	}
	rank->ended_ns = end_ns;
	rank->load = MAX(step->step.running, 0) + MAX(step->step.waiting, 0);
	rank->woken_ns = UNKNOWN;
	ranks->held_by = NULL;
}

static void hold_step(struct ranks *ranks, const struct event *step)
{
	/* With several front ends a step is a message to each, and just one has the statistics. */
	if (step->step.rank >= MAX_RANKS || !known(step->step.stamp_ns) ||
	    !known(step->step.running))
		return;

	int64_t lag_ns = step->time_ns - (step->step.stamp_ns - ranks->clock_offset_ns);

	ranks->is_foreign = lag_ns < -MOST_AHEAD_NS || lag_ns > MOST_BEHIND_NS;
	ranks->shift_ns = (ranks->is_foreign ? lag_ns : 0) - ranks->clock_offset_ns;
	ranks->scheduled_ns = known(step->step.scheduled_ns) ?
				      step->step.scheduled_ns + ranks->shift_ns :
				      UNKNOWN;
	ranks->held = *step;
	ranks->held_by = rank_at(ranks, MAX(step->step.rank, 0));
}

/* An earlier stamp is of a first chunk, or of an async engine's decision: neither dates this step.
 */
static void take_mark(struct ranks *ranks, const struct event *mark)
{
	const struct rank *rank = ranks->held_by;
	int64_t at_ns = mark->mark.stamp_ns + ranks->shift_ns;

	if (rank && mark->mark.type == MARK_SCHEDULED && known(mark->mark.stamp_ns) &&
	    mark->time_ns == ranks->held.time_ns && at_ns > rank->ended_ns &&
	    mark->mark.stamp_ns < ranks->held.step.stamp_ns && !known(ranks->scheduled_ns))
		ranks->scheduled_ns = at_ns;
}

/* Neither event names a rank, so each counts for all. */
static void take_request(struct ranks *ranks, const struct event *event)
{
	if (event->kind == EVENT_SUBMIT)
		ranks->submitted_ns = event->time_ns;
	for (size_t i = 0; i < ranks->count; i++) {
		struct rank *rank = ranks->ranks[i];

		if (rank && event->kind == EVENT_ABORT)
			rank->load--;
		else if (rank && (!known(rank->woken_ns) || ranks->count > 1))
			rank->woken_ns = event->time_ns;
	}
}

void ranks_take(struct sheet *sheet, const struct event *event)
{
	if (!sheet->ranks) {
		sheet->ranks = xzalloc(sizeof(struct ranks));
		sheet->ranks->submitted_ns = UNKNOWN;
	}

	struct ranks *ranks = sheet->ranks;
	const struct engine *engine;

	switch (event->kind) {
	case EVENT_SERVER:
		if (known(event->server.clock_offset_ns))
			ranks->clock_offset_ns = event->server.clock_offset_ns;
		break;
	case EVENT_CHANNEL:
		engine = engine_named(event->channel.engine);
		ranks->hides_steps = engine && engine->hides_steps;
		break;
	case EVENT_STEP:
		ranks_flush(sheet);
		hold_step(ranks, event);
		break;
	case EVENT_MARK:
		take_mark(ranks, event);
		break;
	case EVENT_SUBMIT:
	case EVENT_ABORT:
		ranks_flush(sheet);
		take_request(ranks, event);
		break;
	default:
		break;
	}
}

void ranks_free(struct ranks *ranks)
{
	for (size_t i = 0; ranks && i < ranks->count; i++) {
		if (ranks->ranks[i])
			buffer_free(&ranks->ranks[i]->steps.subtracks);
		free(ranks->ranks[i]);
	}
	free(ranks);
}
