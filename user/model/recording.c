/* Copies jobs and steps out of the timeline, as each request's record is made. */
#include "model/recording.h"

#include "engine/engine.h"
#include "timeline/request_context.h"

/* A stretch also ends when it has this many steps for each job that it may have. */
#define STEPS_FOR_EACH_JOB 16

const enum field metric_fields[METRICS] = { F_TTFT, F_TPOT, F_MAX_ITL };

static int32_t to_count(int64_t count)
{
	return (int32_t)MIN(MAX(count, 0), MOST_TOKENS);
}

static bool has_inferred_steps(const struct job *job)
{
	return job->group->front_end->engine->traits.reports_no_steps;
}

static int64_t *copied_ns_of(struct recording *recording, int64_t rank)
{
	while (ITEM_COUNT(int64_t, &recording->copied_ns) <= (size_t)rank)
		buffer_append(&recording->copied_ns, &(int64_t){ 0 }, sizeof(int64_t));
	return (int64_t *)recording->copied_ns.data + rank;
}

/* A step's outputs can come in several messages, so only steps up to the job's last are whole. */
static void copy_steps(struct recording *recording, const struct request_context *context,
		       const struct job *job, int64_t rank)
{
	const struct steps *steps =
		has_inferred_steps(job) ? &context->jobs->inferred_steps : &context->jobs->steps;
	int64_t *copied_ns = copied_ns_of(recording, rank);
	int64_t until_ns = steps_stamp_of(steps, rank, job->last.stamp_ns);

	for (const struct step *step = steps_after(steps, rank, *copied_ns);
	     step && step->stamp_ns <= until_ns; step = steps_next(steps, rank, step)) {
		struct recorded_step copy = {
			.end_ns = step->stamp_ns - steps->clock_offset_ns,
			.rank = (int32_t)rank,
			.outputs = to_count(step->outputs),
			.running = to_count(step->running),
			.kv_usage_ppm =
				known(step->kv_usage_ppm) ? to_count(step->kv_usage_ppm) : -1,
		};

		buffer_append(&recording->current.steps, &copy, sizeof(copy));
		*copied_ns = step->stamp_ns;
	}
}

static void describe_job(struct recorded_job *copy, const struct request_context *context,
			 const struct job *job)
{
	const struct steps *steps = &context->jobs->steps;

	copy->submitted_ns = job->submitted_ns;
	copy->prompt_tokens = to_count(job->prompt_tokens) ?: copy->prompt_tokens;
	copy->cached_tokens = MIN(to_count(job->cached_tokens), MAX(copy->prompt_tokens - 1, 0));
	copy->output_tokens = to_count(job->tokens);
	copy->outputs = to_count(job->outputs);
	copy->rank = job->rank > 0 && job->rank < MAX_RANKS ? (int32_t)job->rank : 0;
	copy->was_preempted = job->preemptions;
	if (!job->outputs) {
		copy->aborted_ns = job->aborted_ns;
		return;
	}
	if (known(job->start.stamp_ns))
		copy->started_ns = job->start.stamp_ns - steps->clock_offset_ns;
	copy->first_ns =
		steps_stamp_of(steps, job->rank, job->first.stamp_ns) - steps->clock_offset_ns;
	copy->last_ns =
		steps_stamp_of(steps, job->rank, job->last.stamp_ns) - steps->clock_offset_ns;
}

/* job is NULL for a request that was not seen to reach the engine. */
static void add_job(struct recording *recording, const struct record *record, const struct job *job,
		    bool is_counted)
{
	struct recorded_job copy = { UNKNOWN,
				     UNKNOWN,
				     UNKNOWN,
				     UNKNOWN,
				     UNKNOWN,
				     .prompt_tokens = to_count(record->number[F_PROMPT_TOKENS]),
				     .passed_filter = is_counted };

	for (enum metric metric = 0; metric < METRICS; metric++)
		copy.observed_us[metric] =
			is_counted ? record->number[metric_fields[metric]] : UNKNOWN;
	if (job) {
		describe_job(&copy, record->context, job);
		copy.repeated_tokens =
			MAX(MIN(record->miss.shared, copy.prompt_tokens), copy.cached_tokens);
		copy.is_compared = record->miss.is_compared;
		if (job->prompt_number ? job->prompt_number == record->miss.number :
					 !job->next_in_group)
			memcpy(copy.reuses, record->miss.reuses, sizeof(copy.reuses));
		if (job->prompt_number && job->prompt_number == record->miss.number)
			copy.prompt =
				(struct shared_prompt){ record->miss.number, record->miss.parent,
							recording->run_id, record->miss.shared };
		recording->has_other_waits |= job->deferral || job->role == JOB_PREFILL;
	}
	if (job && job->outputs)
		copy_steps(recording, record->context, job, copy.rank);
	buffer_append(&recording->current.jobs, &copy, sizeof(copy));
	recording->current.waited_us += (double)MAX(copy.observed_us[METRIC_TTFT], 0);
}

static void start_stretch(struct recording *recording)
{
	struct recorded_stretch ended = recording->current;

	if (ended.waited_us >= recording->worst.waited_us) {
		recording->current = recording->worst;
		recording->worst = ended;
	}
	recording->current.jobs.size = recording->current.steps.size = 0;
	recording->current.waited_us = 0;
	recording->is_partial = true;
}

static struct recording *recording_of(struct recordings *recordings, const struct run *run)
{
	size_t count = ITEM_COUNT(struct recording, &recordings->all);

	FOR_EACH_ITEM (struct recording, recording, &recordings->all)
		if (recording->run == run && recording->run_id == run->id)
			return recording;
	if (recordings->has_too_many_servers || count == recordings->most_servers) {
		recordings_free(recordings);
		recordings->has_too_many_servers = true;
		return NULL;
	}
	buffer_append(&recordings->all, &(struct recording){ run, run->id },
		      sizeof(struct recording));
	return (struct recording *)recordings->all.data + count;
}

void recordings_add(struct recordings *recordings, const struct record *record,
		    const struct run *run, bool is_counted)
{
	const struct job *own = record->context ? record->context->job : NULL;
	bool is_proxys = !own && (record->forwarding.final_call || run->proxy);
	bool is_served =
		record->side == SIDE_SERVER && !is_proxys && (own || known(record->number[F_TTFT]));
	struct recording *recording = is_served ? recording_of(recordings, run) : NULL;

	if (!recording)
		return;
	if (ITEM_COUNT(struct recorded_job, &recording->current.jobs) >= recordings->most_jobs ||
	    ITEM_COUNT(struct recorded_step, &recording->current.steps) >=
		    recordings->most_jobs * STEPS_FOR_EACH_JOB)
		start_stretch(recording);
	if (known(record->number[F_START_TIME]))
		recording->wall_offset_ns = record->number[F_START_TIME] - record->start_ns;
	if (!own)
		add_job(recording, record, NULL, is_counted);
	for (const struct job *job = own ? own->group->jobs : NULL; job; job = job->next_in_group)
		add_job(recording, record, job, is_counted && job == own);
}

const struct recorded_stretch *recording_stretch(const struct recording *recording)
{
	return recording->worst.waited_us > recording->current.waited_us ? &recording->worst :
									   &recording->current;
}

void recordings_free(struct recordings *recordings)
{
	FOR_EACH_ITEM (struct recording, recording, &recordings->all) {
		buffer_free(&recording->worst.jobs);
		buffer_free(&recording->worst.steps);
		buffer_free(&recording->current.jobs);
		buffer_free(&recording->current.steps);
		buffer_free(&recording->copied_ns);
	}
	buffer_free(&recordings->all);
}
