/* Groups an engine's outputs into steps. */
#include "timeline/inferred_steps.h"

#include "engine/engine.h"

bool inferred_steps_take(struct steps *steps, const struct job *job, const struct event *output)
{
	int64_t stamp_ns = output->output.stamp_ns;
	const struct step *last = steps_before(steps, 0, INT64_MAX);

	if (!job || output->output.tokens <= 0 || !known(stamp_ns))
		return false;

	int64_t earliest_ns = job->outputs ? job->last.stamp_ns : job->prefilled_stamp_ns;
	bool is_new = !last || !known(earliest_ns) || earliest_ns >= last->stamp_ns;
	/* An event with no count of running jobs adds its outputs to the step with its stamp. */
	struct event step =
		is_new ? step_event(0, stamp_ns, 1, 0) : step_event(0, last->stamp_ns, 1, UNKNOWN);

	step.time_ns = output->time_ns;
	steps_add(steps, &step);
	return is_new;
}
