#include "gpu/prefill_times.h"

/* How late CUPTI may put the end of a kernel. */
#define CLOCK_SLACK_NS (250 * NS_PER_US)
/* A host that was waiting for a pass stamps it within this. */
#define WAKE_NS (3 * NS_PER_MS)

struct dates {
	int64_t started_ns, prefilled_ns;
	bool is_guess;
};

static int64_t first_launch_ns(const struct pass *pass, int64_t scheduled_ns)
{
	FOR_EACH_ITEM (const struct work, work, &pass->works)
		if (work->launched_ns >= scheduled_ns && !work_is_aside(work, pass))
			return work->launched_ns;
	return UNKNOWN;
}

/* Whether the stamp came with its end, and not with its last launch. */
static bool was_awaited(const struct pass *pass, int64_t stamp_ns)
{
	const struct work *end = (const struct work *)(pass->works.data + pass->works.size);

	return stamp_ns - pass->end_ns < WAKE_NS && stamp_ns - end[-1].launched_ns > WAKE_NS;
}

static bool add_source(struct dates *dates, const struct span *span, const struct source *source,
		       bool is_sync)
{
	const struct pass *first = source->passes.closed, *before = NULL, *last = NULL;

	for (; first && first->launched_ns < span->scheduled_ns; first = first->next)
		before = first;
	for (const struct pass *pass = first;
	     pass && pass->forward_end_ns <= span->until_ns + CLOCK_SLACK_NS; pass = pass->next)
		last = pass;
	if (!last || source->forgotten_ns >= span->scheduled_ns ||
	    !source_saw_all(source, span->scheduled_ns, span->until_ns))
		return false;

	/* One pass is launched ahead at the most. If none is running, the last may be that one. */
	bool is_sure = is_sync || last == first ||
		       (last->next && last->next->launched_ns < span->until_ns);

	if (!is_sure && !was_awaited(last, span->until_ns)) {
		last = last->prev;
		dates->is_guess = true;
	}
	dates->started_ns = MAX(dates->started_ns, MAX(first_launch_ns(first, span->scheduled_ns),
						       before ? before->end_ns : UNKNOWN));
	dates->prefilled_ns = MAX(dates->prefilled_ns, last->forward_end_ns);
	dates->is_guess |= !last->has_sampler;
	return true;
}

void prompt_date(const struct span *span, const struct pairing *pairings, size_t count,
		 bool is_sync)
{
	struct dates dates = { span->scheduled_ns, UNKNOWN };

	for (const struct pairing *pairing = pairings; pairing < pairings + count; pairing++)
		if ((pairing->source->has_passes || pairing->source->state != GPU_TRACING) &&
		    !add_source(&dates, span, pairing->source, is_sync))
			return;
	if (!known(dates.prefilled_ns))
		return;
	span->gpu_time->started_ns = dates.started_ns;
	span->gpu_time->prefilled_ns = dates.prefilled_ns;
	span->gpu_time->prefilled_is_guess = dates.is_guess;
	span->gpu_time->is_dated_only = true;
}
