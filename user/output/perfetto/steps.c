/*
 * Draws each rank's steps, and counters of its running and waiting requests.
 *
 * An engine reports only the end of a step. The start is exact if the step scheduled a new request,
 * because that request's mark has the time. Otherwise the start is an estimate: the end of the
 * previous step or, if the rank was idle, the submission of the next request. The marks follow
 * their step in the same message, so a step stays pending until the next step or request arrives.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "engine/engine.h"
#include "output/perfetto/perfetto.h"
#include "timeline/steps.h"

/* A timestamp further than this from its message's arrival must come from another host's clock. */
#define MOST_AHEAD_NS NS_PER_MS
#define MOST_BEHIND_NS (60 * NS_PER_S)

enum counter { COUNTER_RUNNING, COUNTER_WAITING, COUNTER_KV, COUNTERS };

struct rank {
	uint64_t group, counters[COUNTERS];
	int64_t values[COUNTERS]; /* the values last written */
	struct row steps;
	int64_t ended_ns;	 /* the end of its last step */
	int64_t load;		 /* requests left after that step, less those aborted since */
	int64_t first_submit_ns; /* of the first request since that step */
};

struct ranks {
	int64_t clock_offset_ns;
	struct engine_traits traits;
	size_t count; /* the highest rank seen, plus one */
	struct rank *ranks[MAX_RANKS];

	/* The pending step, and its rank. */
	struct rank *pending_rank;
	struct event pending;
	int64_t shift_ns, scheduled_ns;
	bool has_other_clock;
	int64_t submitted_ns; /* of the latest request */
};

static struct rank *rank_at(struct ranks *ranks, size_t index)
{
	if (!ranks->ranks[index]) {
		ranks->ranks[index] = xzalloc(sizeof(struct rank));
		*ranks->ranks[index] = (struct rank){ .values = { UNKNOWN, UNKNOWN, UNKNOWN },
						      .ended_ns = UNKNOWN,
						      .first_submit_ns = ranks->submitted_ns };
		ranks->count = MAX(ranks->count, index + 1);
	}
	return ranks->ranks[index];
}

static void open_tracks(struct canvas *canvas, struct rank *rank, int64_t index)
{
	char name[40];

	snprintf(name, sizeof(name), "engine, rank %" PRId64, index);
	rank->group =
		track_new(canvas->tracks, canvas_group(canvas), ORDER_RANKS + (int)index, name);
	rank->steps = (struct row){ rank->group, 0, "steps" };
}

static void put_counters(struct canvas *canvas, struct rank *rank, const struct event *step,
			 int64_t end_ns)
{
	static const char *const names[COUNTERS] = { "running", "waiting", "KV cache used (%)" };
	int64_t running = canvas->ranks->traits.running_counts_batches ? step->step.members :
									 step->step.running;
	const int64_t values[COUNTERS] = { running, step->step.waiting, step->step.kv_usage_ppm };

	for (enum counter i = 0; i < COUNTERS; i++) {
		if (!known(values[i]) || values[i] == rank->values[i])
			continue;
		if (!rank->counters[i])
			rank->counters[i] = track_new_counter(canvas->tracks, rank->group,
							      1 + (int)i, names[i]);
		rank->values[i] = values[i];
		counter_put(canvas->tracks, rank->counters[i], end_ns,
			    (double)values[i] / (i == COUNTER_KV ? 1e4 : 1));
	}
}

/* The pending step's start, or UNKNOWN if nothing shows it. */
static int64_t start_of(const struct ranks *ranks, const struct rank *rank, int64_t end_ns)
{
	int64_t start_ns = known(ranks->scheduled_ns) ? ranks->scheduled_ns :
			   rank->load <= 0 && rank->first_submit_ns < end_ns ?
							rank->first_submit_ns :
							UNKNOWN;

	return MIN(MAX(start_ns, rank->ended_ns), end_ns);
}

void ranks_flush(struct canvas *canvas)
{
	struct ranks *ranks = canvas->ranks;
	struct rank *rank = ranks ? ranks->pending_rank : NULL;

	if (!rank)
		return;

	const struct event *step = &ranks->pending;
	int64_t end_ns = step->step.stamp_ns + ranks->shift_ns;
	int64_t start_ns = start_of(ranks, rank, end_ns);
	const char *estimated = ranks->scheduled_ns > rank->ended_ns ? NULL : "start";

	if (ranks->has_other_clock || ranks->traits.hides_steps)
		estimated = "start end";
	if (!known(start_ns))
		start_ns = end_ns;
	if (canvas_shows(canvas, start_ns, end_ns)) {
		if (!rank->group)
			open_tracks(canvas, rank, MAX(step->step.rank, 0));
		argument_count(canvas->tracks, "members", step->step.members);
		argument_count(canvas->tracks, "outputs", step->step.outputs ?: UNKNOWN);
		argument_text(canvas->tracks, "estimated", estimated);
		slice_put(canvas->tracks, &rank->steps, start_ns, end_ns,
			  estimated ? "step ~" : "step");
		put_counters(canvas, rank, step, end_ns);
	}
	rank->ended_ns = end_ns;
	rank->load = MAX(step->step.running, 0) + MAX(step->step.waiting, 0);
	rank->first_submit_ns = UNKNOWN;
	ranks->pending_rank = NULL;
}

static void set_pending_step(struct ranks *ranks, const struct event *step)
{
	/* With several front ends, each gets a message for a step. Only one has the statistics. */
	if (step->step.rank >= MAX_RANKS || !known(step->step.stamp_ns) ||
	    !known(step->step.running))
		return;

	int64_t lag_ns = step->time_ns - (step->step.stamp_ns - ranks->clock_offset_ns);

	ranks->has_other_clock = lag_ns < -MOST_AHEAD_NS || lag_ns > MOST_BEHIND_NS;
	ranks->shift_ns = (ranks->has_other_clock ? lag_ns : 0) - ranks->clock_offset_ns;
	ranks->scheduled_ns = known(step->step.scheduled_ns) ?
				      step->step.scheduled_ns + ranks->shift_ns :
				      UNKNOWN;
	ranks->pending = *step;
	ranks->pending_rank = rank_at(ranks, MAX(step->step.rank, 0));
}

/*
 * Takes the pending step's start from a request's mark. A mark from before the previous step ended
 * is ignored: it dates an earlier chunk of the prompt, or an async scheduler's early decision.
 */
static void take_mark(struct ranks *ranks, const struct event *mark)
{
	const struct rank *rank = ranks->pending_rank;
	int64_t at_ns = mark->mark.stamp_ns + ranks->shift_ns;

	if (rank && mark->mark.type == MARK_SCHEDULED && known(mark->mark.stamp_ns) &&
	    mark->time_ns == ranks->pending.time_ns && at_ns > rank->ended_ns &&
	    mark->mark.stamp_ns < ranks->pending.step.stamp_ns && !known(ranks->scheduled_ns))
		ranks->scheduled_ns = at_ns;
}

/* A submission or an abort names no rank, so it counts for every rank. */
static void take_request(struct ranks *ranks, const struct event *event)
{
	if (event->kind == EVENT_SUBMIT)
		ranks->submitted_ns = event->time_ns;
	for (size_t i = 0; i < ranks->count; i++) {
		struct rank *rank = ranks->ranks[i];

		if (rank && event->kind == EVENT_ABORT)
			rank->load--;
		else if (rank && (!known(rank->first_submit_ns) || ranks->count > 1))
			rank->first_submit_ns = event->time_ns;
	}
}

void ranks_take(struct canvas *canvas, const struct event *event)
{
	if (!canvas->ranks) {
		canvas->ranks = xzalloc(sizeof(struct ranks));
		canvas->ranks->submitted_ns = UNKNOWN;
	}

	struct ranks *ranks = canvas->ranks;

	switch (event->kind) {
	case EVENT_SERVER:
		if (known(event->server.clock_offset_ns))
			ranks->clock_offset_ns = event->server.clock_offset_ns;
		break;
	case EVENT_CHANNEL:
		ranks->traits = engine_or_default(event->channel.engine)->traits;
		break;
	case EVENT_STEP:
		ranks_flush(canvas);
		set_pending_step(ranks, event);
		break;
	case EVENT_MARK:
		take_mark(ranks, event);
		break;
	case EVENT_SUBMIT:
	case EVENT_ABORT:
		ranks_flush(canvas);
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
