/* Keeps outputs and spans until the GPU stage has used them, and builds batches from them. */
#include "timeline/batches.h"

#include <stdlib.h>
#include <utlist.h>

struct output {
	int64_t stamp_ns;
	struct gpu_time *gpu_time;
	bool is_first, is_last;
};

struct gpu_time *gpu_time_new(void)
{
	struct gpu_time *gpu_time = xzalloc(sizeof(*gpu_time));

	gpu_time->references = 1;
	gpu_time->started_ns = gpu_time->prefilled_ns = UNKNOWN;
	return gpu_time;
}

static struct gpu_time *retain(struct gpu_time *gpu_time)
{
	if (gpu_time)
		gpu_time->references++;
	return gpu_time;
}

void gpu_time_release(struct gpu_time *gpu_time)
{
	if (gpu_time && !--gpu_time->references)
		free(gpu_time);
}

static void drop_span(struct batches *batches, struct span *span)
{
	DL_DELETE(batches->spans, span);
	gpu_time_release(span->gpu_time);
	free(span);
}

void batches_enable(struct batches *batches)
{
	batches->enabled = true;
}

void batches_free(struct batches *batches)
{
	while (batches->spans)
		drop_span(batches, batches->spans);
	for (size_t rank = 0; rank < MAX_RANKS; rank++) {
		FOR_EACH_ITEM (struct output, output, &batches->outputs[rank])
			gpu_time_release(output->gpu_time);
		buffer_free(&batches->outputs[rank]);
	}
}

void batches_add_output(struct batches *batches, const struct event *output,
			struct gpu_time *gpu_time, bool is_first)
{
	int64_t rank = output->output.rank;

	if (!batches->enabled || rank < 0 || rank >= MAX_RANKS ||
	    ITEM_COUNT(struct output, &batches->outputs[rank]) == MAX_BATCH_OUTPUTS)
		return;

	struct buffer *outputs = &batches->outputs[rank];
	struct output new = { output->output.stamp_ns, retain(gpu_time), is_first,
			      output->output.finish_reason };

	buffer_append(outputs, &new, sizeof(new));

	/* Several front ends can receive their messages out of order. */
	struct output *all = (struct output *)outputs->data;
	size_t at = ITEM_COUNT(struct output, outputs) - 1;

	for (; at && all[at - 1].stamp_ns > new.stamp_ns; at--)
		all[at] = all[at - 1];
	all[at] = new;
}

void batches_add_abort(struct batches *batches, int64_t time_ns)
{
	batches->aborts_ns[batches->abort_count++ % ARRAY_SIZE(batches->aborts_ns)] = time_ns;
}

bool batches_any_abort(const struct batches *batches, int64_t from_ns, int64_t until_ns)
{
	const size_t most = ARRAY_SIZE(batches->aborts_ns);

	for (uint64_t back = 1; back <= MIN(batches->abort_count, most); back++) {
		int64_t time_ns = batches->aborts_ns[(batches->abort_count - back) % most];

		if (time_ns <= until_ns)
			return time_ns >= from_ns;
	}
	return batches->abort_count > most;
}

void batches_add_span(struct batches *batches, const struct steps *steps, struct span span)
{
	if (!span.gpu_time || span.rank < 0 || span.rank >= MAX_RANKS)
		return;
	if (span.gives_token && !steps->has_gaps)
		span.until_ns = steps_stamp_of(steps, span.rank, span.until_ns);

	int64_t count = steps_between(steps, span.rank, span.from_ns, span.until_ns);

	if (!count && !steps->has_gaps)
		return;

	struct span *new = xzalloc(sizeof(*new));

	/* After a preemption, the step that gives the token is already counted by its output. */
	span.gpu_time->steps_expected[span.phase] += count - (span.phase == PHASE_DECODE);
	*new = span;
	new->gpu_time = retain(span.gpu_time);
	new->steps = count;
	DL_APPEND(batches->spans, new);
}

static bool is_member_by_span(const struct batch *batch, size_t spans,
			      const struct gpu_time *gpu_time)
{
	const struct batch_member *members = (const struct batch_member *)batch->members.data;

	for (size_t i = 0; i < spans; i++)
		if (members[i].gpu_time == gpu_time)
			return true;
	return false;
}

/* The engine counts the drafts that a step checked, but does not say whose they were. */
static void spread_drafts(struct batch *batch, size_t spans, const struct step *step)
{
	struct batch_member *members = (struct batch_member *)batch->members.data;
	size_t count = ITEM_COUNT(struct batch_member, &batch->members);

	for (size_t i = spans; i < count; i++)
		members[i].tokens +=
			MAX(step->details.counts[STEP_DRAFTED], 0) / (double)(count - spans);
}

void batches_gather(const struct batches *batches, const struct steps *steps, int64_t rank,
		    const struct step *step, struct batch *batch)
{
	const struct step *before = steps_before(steps, rank, step->stamp_ns);
	int64_t stamp_ns = step->stamp_ns, shown = 0;

	batch->members.size = batch->outputs = batch->last_outputs = 0;
	batch->scheduled_ns = UNKNOWN;
	for (struct span *span = batches->spans; span; span = span->next) {
		if (span->rank != rank)
			continue;
		/*
		 * An async engine counts a job as running one step early. A job that got a token
		 * from this step is counted below, by its output.
		 */
		shown += span->scheduled_ns <= stamp_ns &&
			 stamp_ns < span->until_ns + !span->gives_token;
		if (stamp_ns <= span->from_ns || stamp_ns > span->until_ns)
			continue;

		struct batch_member member = {
			span->gpu_time, span, MAX(span->tokens / (double)span->steps, 1),
			!before || before->stamp_ns <= MAX(span->from_ns, span->skipped_ns),
			span->gives_token && stamp_ns == span->until_ns
		};

		buffer_append(&batch->members, &member, sizeof(member));
		batch->scheduled_ns = MAX(batch->scheduled_ns, span->scheduled_ns);
	}

	size_t spans = ITEM_COUNT(struct batch_member, &batch->members);

	FOR_EACH_ITEM (const struct output, output, &batches->outputs[rank]) {
		int64_t of_ns = steps_stamp_of(steps, rank, output->stamp_ns);
		struct batch_member member = { output->is_first ? NULL : output->gpu_time, NULL, 1,
					       false, true };

		if (of_ns > stamp_ns)
			break;
		if (of_ns < stamp_ns)
			continue;
		batch->outputs++;
		batch->last_outputs += output->is_last;
		if (!is_member_by_span(batch, spans, output->gpu_time))
			buffer_append(&batch->members, &member, sizeof(member));
	}
	spread_drafts(batch, spans, step);
	if (known(step->members))
		batch->hidden = MAX(
			step->members - (int64_t)ITEM_COUNT(struct batch_member, &batch->members),
			0);
	else
		batch->hidden =
			MAX(step->running - shown - (batch->outputs - batch->last_outputs), 0);
}

void batches_skip(const struct batch *batch, const struct step *step)
{
	FOR_EACH_MEMBER (member, batch) {
		member->span->skipped_ns = step->stamp_ns;
		member->span->steps = MAX(member->span->steps - 1, 1);
		member->gpu_time->steps_expected[member->span->phase]--;
	}
}

void batches_place_span(struct span *span, int64_t from_ns, int64_t steps)
{
	span->from_ns = from_ns;
	span->steps = span->gpu_time->steps_expected[span->phase] = steps;
}

void batches_forget(struct batches *batches, const struct steps *steps, int64_t rank,
		    int64_t stamp_ns)
{
	struct span *span, *next;
	size_t count = 0;

	DL_FOREACH_SAFE (batches->spans, span, next)
		if (span->rank == rank && span->until_ns <= stamp_ns)
			drop_span(batches, span);
	FOR_EACH_ITEM (struct output, output, &batches->outputs[rank]) {
		if (steps_stamp_of(steps, rank, output->stamp_ns) > stamp_ns)
			break;
		gpu_time_release(output->gpu_time);
		count++;
	}
	buffer_drop_front(&batches->outputs[rank], count * sizeof(struct output));
}
