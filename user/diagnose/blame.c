/* Measures every cause for one request, and picks the costliest. */
#include "diagnose/blame.h"

#include "diagnose/cause_table.h"
#include "diagnose/waiting.h"

/* A cause is named only if it took at least one part in this many of the TTFT. */
#define LEAST_ONE_IN 4

#define AS_UNKNOWN(figure) .figure = UNKNOWN,

struct blame blame_empty(enum cause cause)
{
	return (struct blame){ cause, .from_ns = UNKNOWN, .until_ns = UNKNOWN,
			       BLAME_FIGURES(AS_UNKNOWN) };
}

void blame_set_blocker(struct blame *blame, const struct record *record, const struct interval *job)
{
	if (job->job.exchange)
		record_id_of(blame->blocker_id, record->run_id, job->job.exchange);
}

bool blame_is_notable(enum cause cause, int64_t ns, int64_t wait_ns)
{
	return ns >= MAX(cause_table[cause].least_ns, wait_ns / LEAST_ONE_IN);
}

/* False if the TTFT is too short for any cause. */
static bool may_have_cause(int64_t ttft_ns)
{
	for (enum cause cause = CAUSE_NONE + 1; cause < CAUSES; cause++)
		if (ttft_ns >= cause_table[cause].least_ns)
			return true;
	return false;
}

static void measure_all(const struct record *record, int64_t ttft_ns, enum binding binding,
			struct blame blames[CAUSES])
{
	bool knows_engine = context_is_remembered(record->context);

	for (enum cause cause = CAUSE_NONE; cause < CAUSES; cause++) {
		blames[cause] = blame_empty(cause);
		blames[cause].binding = binding;
	}
	for (const struct cause_row *row = cause_table; row < cause_table + CAUSES; row++)
		if (row->measure && ttft_ns >= row->least_ns &&
		    (knows_engine || !row->needs_engine))
			row->measure(record, blames);
}

static int64_t discounted_ns(const struct blame blames[CAUSES], enum cause cause)
{
	unsigned int discounted_by = cause_table[cause].discounted_by;
	double throttled_share = blames[CAUSE_THROTTLED].throttled_share;
	int64_t ns = blames[cause].ns;

	for (enum cause other = 0; other < CAUSES && discounted_by & BY_SLOW_STEPS; other++)
		ns -= blames[other].slow_steps_ns;
	if (discounted_by & BY_CACHE_MISSES)
		ns -= blames[CAUSE_CACHE_MISSES].cache.waited_ns;
	if (discounted_by & BY_THROTTLING && throttled_share > 0)
		ns = (int64_t)((double)ns * (1 - throttled_share));
	return ns;
}

static struct blame blame_of_wait(const struct record *record, int64_t ttft_ns)
{
	struct blame blames[CAUSES], worst = {};

	worst.binding = binding_find(record->context);
	if (!may_have_cause(ttft_ns))
		return worst;
	measure_all(record, ttft_ns, worst.binding, blames);
	for (enum cause cause = CAUSE_NONE + 1; cause < CAUSES; cause++) {
		int64_t ns = discounted_ns(blames, cause);

		if (blame_is_notable(cause, ns, ttft_ns) &&
		    cause_outranks(cause, ns, worst.cause, worst.ns)) {
			worst = blames[cause];
			worst.ns = ns;
		}
	}
	worst.ns = MIN(worst.ns, ttft_ns);
	return worst;
}

struct blame blame_find(const struct record *record)
{
	/* Lost events may have held the evidence for the true cause. */
	if (record->side == SIDE_CLIENT || record->number[F_EVENTS_LOST])
		return (struct blame){};
	if (!known(record->number[F_WAITED]))
		return blame_of_wait(record, field_ns(record, F_TTFT));

	const struct request_context context = context_until_giving_up(record);
	struct record waiter = *record;

	waiter.context = &context;
	return blame_of_wait(&waiter, field_ns(record, F_WAITED));
}
