/* Finds the first and last pass of a prefill, from the two stamps of its prompt. */
#include "gpu/prefill_times.h"

/* A host that waits for a pass stamps the token within this time of its end. */
#define WAKE_NS (3 * NS_PER_MS)

struct times {
	int64_t started_ns, prefilled_ns, passes;
	bool is_guess;	      /* which pass is the last, or where its forward part ends */
	bool may_hold_decode; /* a late stamp would have put the next pass among the prompt's */
};

static int64_t first_launch_ns(const struct pass *pass, int64_t scheduled_ns)
{
	FOR_EACH_ITEM (const struct work, work, &pass->works)
		if (work->launched_ns >= scheduled_ns && !work_is_kv_transfer(work, pass))
			return work->launched_ns;
	return UNKNOWN;
}

/* Whether the stamp followed the pass's end on the device, and not merely its last launch. */
static bool host_waited_for(const struct pass *pass, int64_t stamp_ns)
{
	const struct work *end = (const struct work *)(pass->works.data + pass->works.size);

	return stamp_ns - pass->end_ns < WAKE_NS && stamp_ns - end[-1].launched_ns > WAKE_NS;
}

/* Raises the times to those of this process. Returns false if its passes do not show them. */
static bool add_process(struct times *times, const struct span *span,
			const struct gpu_process *process, bool is_sync)
{
	const struct pass *first = process->passes.closed, *last = NULL;
	int64_t before_ns = process->dropped_end_ns, count = 0;

	for (; first && first->launched_ns < span->scheduled_ns; first = first->next)
		before_ns = first->end_ns;
	for (const struct pass *pass = first;
	     pass && pass->forward_end_ns <= span->until_ns + CLOCK_SLACK_NS; pass = pass->next) {
		last = pass;
		count++;
	}
	if (!last || process->dropped_launch_ns >= span->scheduled_ns ||
	    !gpu_process_saw_all(process, span->scheduled_ns, span->until_ns))
		return false;

	/*
	 * An async engine launches at most one pass ahead. Unless a later pass had been launched by
	 * the stamp, `last` may be that extra pass.
	 */
	bool is_sure = is_sync || last == first ||
		       (last->next && last->next->launched_ns < span->until_ns);

	times->may_hold_decode |= !is_sure;
	if (!is_sure && !host_waited_for(last, span->until_ns)) {
		last = last->prev;
		count--;
		times->is_guess = true;
	}
	times->started_ns =
		MAX(times->started_ns, MAX(first_launch_ns(first, span->scheduled_ns), before_ns));
	times->prefilled_ns = MAX(times->prefilled_ns, last->forward_end_ns);
	times->passes = MIN(times->passes, count);
	times->is_guess |= last->end_is_guess;
	return true;
}

void prefill_times_find(struct span *span, const struct process_pass *process_passes, size_t count,
			bool is_sync)
{
	struct times times = { span->scheduled_ns, UNKNOWN, INT64_MAX };
	struct gpu_time *gpu_time = span->gpu_time;

	span->was_sought = true;
	for (const struct process_pass *each = process_passes; each < process_passes + count;
	     each++)
		if (gpu_process_may_run_model(each->process, span->scheduled_ns, span->until_ns) &&
		    !add_process(&times, span, each->process, is_sync))
			return;
	if (!known(times.prefilled_ns))
		return;
	batches_place_span(span, times.started_ns, times.passes);
	gpu_time->started_ns = times.started_ns;
	gpu_time->prefilled_ns = times.prefilled_ns;
	gpu_time->prefilled_is_guess = times.is_guess;
	gpu_time->is_by_passes = true;
	for (enum phase phase = 0; phase < PHASES; phase++)
		gpu_time->estimated[phase] |= times.may_hold_decode;
}
