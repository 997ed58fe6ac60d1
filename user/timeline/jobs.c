/* Follows each job through the engine's events. */
#include "timeline/jobs.h"

#include <stdlib.h>
#include <zlib.h>

#include "base/warm.h"
#include "timeline/cache/uses.h"
#include "timeline/history/job_intervals.h"
#include "timeline/inferred_steps.h"
#include "timeline/join/join.h"
#include "timeline/scheduling.h"

#define MARKS_AT_ONCE 4 /* a job's array of marks grows by this many */

void jobs_init(struct jobs *jobs)
{
	jobs->first_ns = UNKNOWN;
	scheduling_set_hint(&jobs->steps, UNKNOWN, false);
}

void jobs_forget_history(struct jobs *jobs)
{
	buffer_free(&jobs->job_intervals.ring);
	buffer_free(&jobs->stalls.ring);
	cache_history_free(&jobs->cache);
	steps_free(&jobs->steps);
	steps_free(&jobs->inferred_steps);
	jobs->job_intervals = jobs->stalls = (struct interval_log){};
	jobs->cache = (struct cache_history){};
	jobs->steps = jobs->inferred_steps = (struct steps){};
}

void jobs_free(struct jobs *jobs)
{
	job_groups_free(jobs);
	front_ends_free(&jobs->front_ends);
	calls_free(&jobs->calls);
	router_free(&jobs->router);
	lru_map_free(&jobs->client_ids);
	batches_free(&jobs->batches);
	jobs_forget_history(jobs);
}

void jobs_advance(struct jobs *jobs, int64_t time_ns)
{
	if (!known(jobs->first_ns))
		jobs->first_ns = time_ns;
	jobs->now_ns = MAX(jobs->now_ns, time_ns);
}

void jobs_miss_events(struct jobs *jobs, int64_t from_ns, int64_t until_ns)
{
	jobs->lost_until_ns = MAX(from_ns, until_ns);
	front_ends_miss_events(&jobs->front_ends, jobs->lost_until_ns);
	work_miss_events(jobs, jobs->lost_until_ns);
}

void jobs_note_possible_loss(const struct jobs *jobs, const struct group *group)
{
	for (struct job *job = group->jobs; job; job = job->next_in_group)
		job->missed_some |= !job->finish_reason &&
				    jobs->lost_until_ns > MAX(job->submitted_ns, job->last.seen_ns);
}

void jobs_distrust(const struct group *group)
{
	for (struct job *job = group->jobs; job; job = job->next_in_group)
		job->missed_first = job->missed_some = true;
}

/* Searches from this job on. No job loses its token, so each is passed only once. */
static void find_oldest_without_token(struct jobs *jobs, struct job *job)
{
	while (job && (job->outputs || job->deferral || job_has_ended(job)))
		job = job->hh.next;
	jobs->oldest_without_token = job;
}

static void unindex(struct jobs *jobs, struct job *job)
{
	if (job == jobs->oldest_without_token)
		find_oldest_without_token(jobs, job->hh.next);
	if (job == jobs->likely_next)
		jobs->likely_next = job->hh.next;
	if (job->indexed)
		/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
		HASH_DEL(jobs->by_id, job);
	job->indexed = false;
}

static void set_stage(struct jobs *jobs, struct job *job, enum job_stage stage)
{
	jobs->in_stage[job->stage] -= job->stage != JOB_IS_OVER;
	jobs->in_stage[stage] += stage != JOB_IS_OVER;
	job->stage = stage;
}

void jobs_update_stage(struct jobs *jobs, struct job *job)
{
	if (job_has_ended(job) || known(job->group->left_ns))
		set_stage(jobs, job, JOB_IS_OVER);
	else
		set_stage(jobs, job, job->outputs ? JOB_HAS_TOKEN : JOB_HAS_NO_TOKEN);
}

void jobs_remove(struct jobs *jobs, struct job *job)
{
	set_stage(jobs, job, JOB_IS_OVER);
	unindex(jobs, job);
	starts_cancel(jobs, job);
	work_drop(jobs, job);
	cache_use_end_job(jobs, job);
	gpu_time_release(job->gpu_time);
	free(job->id);
	free(job->finish_reason);
	free(job->adapter);
	free(job->shared_id);
	free(job->marks);
	free(job);
	jobs->count--;
}

int64_t job_mark_ns(const struct job *job, enum mark_type type)
{
	for (size_t i = 0; i < job->mark_count; i++)
		if (job->marks[i].type == type)
			return job->marks[i].stamp_ns;
	return UNKNOWN;
}

static struct job *find(const struct jobs *jobs, const char *id)
{
	struct job *job;

	HASH_FIND_STR(jobs->by_id, id, job);
	return job;
}

/* An engine mostly lists a step's outputs in the order in which their jobs came. */
static struct job *find_for_output(struct jobs *jobs, const char *id)
{
	struct job *job = jobs->likely_next;

	if (!job || strcmp(job->id, id) != 0)
		job = find(jobs, id);
	jobs->likely_next = job ? job->hh.next : NULL;
	return job;
}

const struct job *jobs_find(const struct jobs *jobs, const char *id)
{
	return find(jobs, id);
}

static uint32_t adapter_key(const char *name)
{
	return name ? (uint32_t)crc32_z(0, (const Bytef *)name, strlen(name)) | 1 : 0;
}

static void submit(struct jobs *jobs, struct front_end *front_end, const struct event *event)
{
	struct job_name name;

	if (jobs->count == MAX_JOBS) {
		jobs->over_limit++;
		if (!job_groups_evict(jobs))
			return;
	}

	struct job *duplicate = find(jobs, event->submit.id), *job = xzalloc(sizeof(*job));

	engine_name_job(front_end->engine, event->submit.id, event->submit.external_id, &name);
	if (*name.whole_key && join_has_client_id(jobs, name.whole_key)) {
		memcpy(name.key, name.whole_key, sizeof(name.key));
		name.prompt = 0;
	}
	*job = (struct job){
		.id = xstrdup(event->submit.id),
		.adapter = xstrdup(event->submit.adapter),
		.adapter_key = adapter_key(event->submit.adapter),
		.shared_id = xstrdup(event->submit.shared_id),
		.prompt = name.prompt,
		.sample = name.sample,
		.submitted_ns = event->time_ns,
		.aborted_ns = UNKNOWN,
		.began_stamp_ns = UNKNOWN,
		.prefilled_stamp_ns = UNKNOWN,
		.got_slot_stamp_ns = UNKNOWN,
		.prompt_tokens = event->submit.prompt_tokens,
		.cached_tokens = UNKNOWN,
		.external_cached_tokens = UNKNOWN,
		.rank = UNKNOWN,
		.role = event->submit.role > 0 && event->submit.role < SERVING_ROLES ?
				event->submit.role :
				0,
		.deferral = event->submit.deferral > 0 && event->submit.deferral < DEFERRALS ?
				    event->submit.deferral :
				    DEFERRAL_NONE,
		.extras = (uint8_t)MAX(event->submit.extras, 0),
		.channel_losses = front_end->channel_losses,
		.start = UNKNOWN_START,
		.resumed_ns = UNKNOWN,
		.indexed = true,
	};
	job->group = job_groups_add(jobs, front_end, job, &name);
	job->others_preparing = front_end->cohorts.unsubmitted;
	if (duplicate) {
		/* While two jobs run under one id, their outputs cannot be told apart. */
		if (!job_has_ended(duplicate)) {
			duplicate->missed_some = job->missed_some = job->missed_first = true;
			duplicate->has_duplicate_id = job->has_duplicate_id = true;
		}
		unindex(jobs, duplicate);
	}
	HASH_ADD_KEYPTR(hh, jobs->by_id, job->id, strlen(job->id), job);
	jobs->oldest_without_token = jobs->oldest_without_token ?: job;
	jobs->count++;
	jobs_update_stage(jobs, job);
	work_submit(jobs, job);
}

static void take_mark(struct jobs *jobs, struct job *job, const struct event *event)
{
	if (event->mark.type == MARK_PREEMPTED)
		stalls_add_preemption(jobs, job->rank, event->time_ns);
	front_end_note_mark(job->group->front_end, event);
	job->preemptions += event->mark.type == MARK_PREEMPTED;
	job->missed_some |= event->mark.type == MARK_UNCOUNTED;
	job->some_are_undated |= event->mark.type == MARK_UNDATED;
	job->first_is_undated |= event->mark.type == MARK_UNDATED && !job->outputs;
	if (job->outputs && event->mark.type == MARK_SCHEDULED && !known(job->resumed_ns))
		job->resumed_ns = event->mark.stamp_ns;
	if (job->outputs || !known(event->mark.stamp_ns))
		return;
	if (event->mark.type == MARK_GOT_SLOT) {
		job->got_slot_stamp_ns = event->mark.stamp_ns;
		return;
	}
	if (event->mark.type == MARK_PREFILLED) {
		job->prefilled_stamp_ns = event->mark.stamp_ns;
		return;
	}
	if (event->mark.type == MARK_STARTED || event->mark.type == MARK_MAYBE_STARTED) {
		job->began_stamp_ns = event->mark.stamp_ns;
		job->began_is_guess = event->mark.type == MARK_MAYBE_STARTED;
		return;
	}
	if (event->mark.type == MARK_KV_REQUESTED)
		job->deferral = DEFERRAL_REMOTE_KV;
	if (job->mark_count == MAX_JOB_MARKS) {
		job->has_too_many_marks = true;
		return;
	}
	if (job->mark_count % MARKS_AT_ONCE == 0)
		job->marks = xrealloc(job->marks,
				      (job->mark_count + MARKS_AT_ONCE) * sizeof(*job->marks));
	job->marks[job->mark_count++] = (struct job_mark){ event->mark.type, event->mark.stamp_ns };
}

/* After a preemption, the job's prompt and all its tokens so far are computed again. */
static void resume(struct jobs *jobs, struct job *job)
{
	struct start_caveats caveats = {};

	batches_add_span(
		&jobs->batches, &jobs->steps,
		(struct span){ job->gpu_time, job->rank, job->resumed_ns,
			       steps_effective_ns(&jobs->steps, job->rank, job->resumed_ns,
						  job->last.stamp_ns, &caveats),
			       job->last.stamp_ns,
			       .tokens = (double)(MAX(job->prompt_tokens, 0) + job->tokens),
			       .phase = PHASE_DECODE, .gives_token = true });
	work_recompute(jobs, job, job->resumed_ns, job->last.stamp_ns);
	job->resumed_ns = UNKNOWN;
}

static void take_first_output(struct jobs *jobs, struct job *job, const struct event *event)
{
	job->first = job->last;
	front_end_note_output(job->group->front_end);
	group_note_output(&jobs->groups, job->group, event->time_ns);
	/* A channel's marks come no later than a job's first output. With none, it was missed. */
	job->missed_some |= job->group->front_end->sends_marks && !job->mark_count &&
			    job->group->front_end->engine->traits.mark_source != FROM_UPROBES;
	job->missed_first |= job->missed_some;
	job->cached_tokens = event->output.cached_tokens;
	job->external_cached_tokens = event->output.external_cached_tokens;
	if (event->output.prompt_tokens > 0)
		job->prompt_tokens = event->output.prompt_tokens;
	for (size_t i = 0; i < job->mark_count; i++)
		if (job->marks[i].type == MARK_SCHEDULED)
			steps_mark_scheduled(&jobs->steps, job->rank, job->marks[i].stamp_ns);
	if (!job->missed_first && !job->first_is_undated)
		starts_add(jobs, job);
	else
		work_drop(jobs, job);
}

/* job is NULL if it was submitted before the trace began. */
static void take_output(struct jobs *jobs, struct job *job, const struct event *event)
{
	bool has_token = event->output.tokens > 0 && known(event->output.stamp_ns);

	if (has_token && job && !job->outputs && jobs->batches.enabled && !job_is_released(job))
		job->gpu_time = gpu_time_new();
	if (has_token)
		batches_add_output(&jobs->batches, event, job ? job->gpu_time : NULL,
				   job && !job->outputs);
	if (has_token)
		work_take_output(jobs, job, event);
	if (!job)
		return;
	warm_use(job, sizeof(*job));
	warm_use(job->id, 1);
	warm_use(job->group, sizeof(*job->group));
	job->missed_some |= job->channel_losses != job->group->front_end->channel_losses;
	job->rank = event->output.rank;
	if (event->output.finish_reason) {
		replace_string(&job->finish_reason, event->output.finish_reason);
		job->ended_ns = event->time_ns;
	} else if (job->finish_reason && has_token && *job->finish_reason) {
		/* The job has gone on, so what was read as its finish reason was another field. */
		replace_string(&job->finish_reason, NULL);
	}
	if (!has_token && !job->outputs && job->finish_reason)
		work_drop(jobs, job);
	if (!has_token)
		return;
	job->last = (struct job_output){ event->time_ns, event->output.stamp_ns, job->tokens };
	job->tokens += event->output.tokens;
	job_interval_prolong(jobs, job);
	if (known(job->resumed_ns))
		resume(jobs, job);
	if (job->outputs == 1)
		job->second_seen_ns = event->time_ns;
	if (!job->outputs++)
		take_first_output(jobs, job, event);
	cache_use_output(jobs, job, event->output.tokens);
}

void jobs_take(struct jobs *jobs, const struct event *event)
{
	struct front_end *front_end = front_ends_get(&jobs->front_ends, event->pid);
	struct job *job = NULL;

	if (!front_end) {
		jobs->over_limit++;
		return;
	}
	front_ends_take(&jobs->front_ends, front_end, event);
	if (event->kind == EVENT_STEP || event->kind == EVENT_OUTPUT)
		jobs->last_output_ns = event->time_ns;
	switch (event->kind) {
	case EVENT_CHANNEL:
		if (front_end->engine->traits.hides_steps)
			steps_expect_gaps(&jobs->steps);
		break;
	case EVENT_CHANNEL_LOST:
		work_miss_events(jobs, event->time_ns);
		break;
	case EVENT_SUBMIT:
		if (front_end->engine->name)
			submit(jobs, front_end, event);
		break;
	case EVENT_ABORT:
		batches_add_abort(&jobs->batches, event->time_ns);
		if (!(job = find(jobs, event->abort.id)))
			break;
		job_interval_abort(jobs, job);
		job->aborted_ns = event->time_ns;
		if (!job->outputs)
			work_drop(jobs, job);
		cache_use_end_job(jobs, job);
		break;
	case EVENT_JOB_PROMPT:
		if ((job = find(jobs, event->prompt.id)) && !job->prompt_number)
			job->prompt_number =
				cache_history_add(&jobs->cache, &event->prompt.match, UNKNOWN);
		break;
	case EVENT_STEP:
		steps_add(&jobs->steps, event);
		cache_history_take_step(&jobs->cache, event);
		if (known(event->step.running))
			work_take_step(jobs, &jobs->steps, event->step.rank, event->step.stamp_ns);
		break;
	case EVENT_STEP_COUNTS:
		steps_add_counts(&jobs->steps, event);
		break;
	case EVENT_ITERATION:
		steps_add_iteration(&jobs->steps, event);
		break;
	case EVENT_MARK:
		if ((job = find(jobs, event->mark.id)))
			take_mark(jobs, job, event);
		break;
	case EVENT_OUTPUT:
		job = find_for_output(jobs, event->output.id);
		if (front_end->engine->traits.reports_no_steps &&
		    inferred_steps_take(&jobs->inferred_steps, job, event))
			work_take_step(jobs, &jobs->inferred_steps, 0, event->output.stamp_ns);
		take_output(jobs, job, event);
		if (job && job->finish_reason)
			cache_use_end_job(jobs, job);
		break;
	default:
		break;
	}
	if (job)
		jobs_update_stage(jobs, job);
	find_oldest_without_token(jobs, jobs->oldest_without_token);
}

bool jobs_may_be_unseen_in_step(const struct jobs *jobs, int64_t stamp_ns)
{
	for (const struct job *job = jobs->by_id; job; job = job->hh.next) {
		bool is_live = !job_has_ended(job);

		if (!job_is_released(job) &&
		    job->submitted_ns + jobs->steps.clock_offset_ns < stamp_ns &&
		    (job_start_is_pending(job) ||
		     (is_live && (!job->outputs || job->last.stamp_ns < stamp_ns))))
			return true;
	}
	return false;
}
