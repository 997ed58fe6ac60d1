/* Fills in a record's GPU times, from what the GPU stage has attributed to its jobs. */
#include "timeline/split/internal.h"

/* More than any request can have, unless its capture is damaged. */
#define MAX_GPU_NS 1e18

static bool has_all_decode_steps(const struct job *job)
{
	const struct gpu_time *gpu_time = job->gpu_time;
	int64_t attributed = gpu_time->steps_attributed[PHASE_DECODE];

	if (!gpu_time->is_by_passes)
		return attributed == gpu_time->steps_expected[PHASE_DECODE] + job->outputs - 1;
	/* Nothing shows for which passes a preempted job was out of the batch. */
	return attributed == gpu_time->decode_passes && attributed >= job->outputs - 1 &&
	       !gpu_time->may_lack_passes && !job->preemptions;
}

/* Passes are surely the job's only if there was one for each of its later tokens. */
static bool has_doubtful_passes(const struct job *job)
{
	return job->gpu_time->is_by_passes && job->gpu_time->decode_passes != job->tokens - 1;
}

/* Whether every step of this phase of the job has had its GPU time attributed. */
static bool is_fully_attributed(const struct job *job, enum phase phase)
{
	const struct gpu_time *gpu_time = job->gpu_time;

	if (phase == PHASE_DECODE)
		return (job->finish_reason || known(job->aborted_ns)) && !job->some_are_undated &&
		       job_saw_all_outputs(job) && has_all_decode_steps(job) &&
		       (job->outputs > 1 || known(gpu_time->prefilled_ns) ||
			gpu_time->is_by_engine[PHASE_PREFILL]);
	if (phase == PHASE_SAMPLE)
		return gpu_time->has_sample;
	return (gpu_time->is_by_engine[phase] ||
		(known(gpu_time->prefilled_ns) && known(gpu_time->started_ns))) &&
	       gpu_time->steps_attributed[phase] == gpu_time->steps_expected[phase];
}

/* Sums over the request's choices, so the field is null unless every job is fully attributed. */
static void fill_gpu_time(const struct split *split, enum phase phase, enum field field)
{
	const char **source = &split->record->text[F_GPU_SOURCE];
	bool is_by_engine = false;
	double sum_ns = 0;

	for (const struct job *job = split->job->group->jobs; job; job = job->next_in_group) {
		if (!job->gpu_time || !is_fully_attributed(job, phase))
			return;
		sum_ns += job->gpu_time->gpu_ns[phase];
		is_by_engine |= job->gpu_time->is_by_engine[phase];
		split->record->estimated[field] |=
			job->gpu_time->estimated[phase] ||
			(phase == PHASE_DECODE && has_doubtful_passes(job)) ||
			(phase == PHASE_PREFILL && job_start_is_estimate(split->jobs, job));
	}
	split->record->number[field] = to_us((int64_t)MIN(sum_ns, MAX_GPU_NS));
	*source = is_by_engine ? "engine" : *source ?: "agent";
}

void split_fill_gpu(const struct split *split)
{
	const struct gpu_time *gpu_time = split->job ? split->job->gpu_time : NULL;
	int64_t *number = split->record->number;
	bool *estimated = split->record->estimated;

	if (!gpu_time)
		return;
	fill_gpu_time(split, PHASE_PREFILL, F_GPU_PREFILL);
	fill_gpu_time(split, PHASE_SAMPLE, F_GPU_SAMPLE);
	fill_gpu_time(split, PHASE_DECODE, F_GPU_DECODE);
	if (!known(split->marks[PREFILLED]) || gpu_time->is_by_engine[PHASE_PREFILL] ||
	    !is_fully_attributed(split->job, PHASE_PREFILL))
		return;
	number[F_PREFILL_IDLE] = number[F_PREFILL];
	move_time(split->record, F_PREFILL_IDLE, F_PREFILL_OTHERS, gpu_time->busy_ns);
	move_time(split->record, F_PREFILL_OTHERS, F_PREFILL_OWN, (int64_t)gpu_time->own_ns);
	estimated[F_PREFILL_OWN] = estimated[F_PREFILL_OTHERS] =
		gpu_time->estimated[PHASE_PREFILL] || estimated[F_PREFILL];
	estimated[F_PREFILL_IDLE] = estimated[F_PREFILL];
}
