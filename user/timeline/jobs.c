#include "timeline/jobs.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/text.h"
#include "timeline/history/job_intervals.h"

/* Some engines never say that a job has ended. */
#define ABANDONED_JOB_TIMEOUT_NS (60 * NS_PER_S)

/* A job is matched against this many of the newest groups that have its key. */
#define MAX_FORMING_GROUPS 16

#define MARKS_AT_ONCE 4

struct key_entry {
	struct group *groups; /* the newest first */
	UT_hash_handle hh;
	char key[];
};

struct front_end *jobs_front_end(struct jobs *jobs, int64_t pid)
{
	struct front_end *front_end = jobs->last_found;

	if (!front_end || front_end->pid != pid)
		HASH_FIND(hh, jobs->front_ends, &pid, sizeof(pid), front_end);
	if (front_end)
		return jobs->last_found = front_end;
	if (HASH_COUNT(jobs->front_ends) == MAX_FRONT_ENDS)
		return NULL;
	front_end = xzalloc(sizeof(*front_end));
	front_end->pid = pid;
	front_end->engine = engine_or_default(NULL);
	front_end->caught_up_ns = UNKNOWN;
	HASH_ADD(hh, jobs->front_ends, pid, sizeof(pid), front_end);
	return front_end;
}

void jobs_miss_events(struct jobs *jobs, int64_t from_ns, int64_t until_ns)
{
	jobs->lost_until_ns = MAX(from_ns, until_ns);
	for (struct front_end *each = jobs->front_ends; each; each = each->hh.next)
		cohorts_miss_events(&each->cohorts, jobs->lost_until_ns);
}

struct group *jobs_with_key(const struct jobs *jobs, const char *key)
{
	struct key_entry *key_entry;

	HASH_FIND_STR(jobs->by_key, key, key_entry);
	return key_entry ? key_entry->groups : NULL;
}

const char *group_key(const struct group *group)
{
	return group->key_entry->key;
}

void jobs_claim(struct jobs *jobs, struct group *group)
{
	if (group->claimed)
		return;
	group->claimed = true;
	DL_DELETE(jobs->unclaimed, group);
	if (group->prev_with_tokens)
		DL_DELETE2(jobs->with_tokens, group, prev_with_tokens, next_with_tokens);
	if (group->cohort)
		DL_DELETE2(group->cohort->groups, group, prev_in_cohort, next_in_cohort);
	cohort_release(group->cohort);
	group->cohort = NULL;
}

void jobs_note_possible_loss(const struct jobs *jobs, struct group *group)
{
	for (struct job *job = group->jobs; job; job = job->next_in_group)
		job->missed_some |= !job->finish_reason &&
				    jobs->lost_until_ns > MAX(job->submitted_ns, job->last.seen_ns);
}

/* No job falls silent again, so each is passed once. */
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
	if (job->indexed)
		/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
		HASH_DEL(jobs->by_id, job);
	job->indexed = false;
}

/* No request can find it after this. */
static void move_to_released(struct jobs *jobs, struct group *group)
{
	struct key_entry *key_entry = group->key_entry;

	jobs_claim(jobs, group);
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	DL_DELETE2(key_entry->groups, group, prev_with_key, next_with_key);
	if (!key_entry->groups) {
		HASH_DEL(jobs->by_key, key_entry);
		free(key_entry);
	}
	group->key_entry = NULL;
	DL_APPEND(jobs->released, group);
}

static void free_released(struct jobs *jobs, struct group *group)
{
	DL_DELETE(jobs->released, group);
	for (struct job *job = group->jobs, *next; job; job = next) {
		next = job->next_in_group;
		unindex(jobs, job);
		if (job->prev)
			DL_DELETE(jobs->pending_starts, job);
		gpu_time_release(job->gpu_time);
		free(job->id);
		free(job->finish_reason);
		free(job->adapter);
		free(job->marks);
		free(job);
		jobs->count--;
	}
	free(group);
}

static bool is_abandoned_but_running(const struct group *group, int64_t now_ns)
{
	for (const struct job *job = group->jobs; job && known(group->left_ns);
	     job = job->next_in_group)
		if (job->prev ||
		    (!job_has_ended(job) &&
		     job->channel_losses == group->front_end->channel_losses &&
		     now_ns - MAX(group->left_ns, job->last.seen_ns) < ABANDONED_JOB_TIMEOUT_NS))
			return true;
	return false;
}

void jobs_release(struct jobs *jobs, struct group *group)
{
	move_to_released(jobs, group);
	if (!is_abandoned_but_running(group, jobs->now_ns))
		free_released(jobs, group);
}

void jobs_free(struct jobs *jobs)
{
	struct front_end *front_end = jobs->front_ends;

	while (jobs->by_key)
		move_to_released(jobs, jobs->by_key->groups);
	while (jobs->released)
		free_released(jobs, jobs->released);
	buffer_free(&jobs->job_intervals.ring);
	buffer_free(&jobs->stalls.ring);
	HASH_CLEAR(hh, jobs->front_ends);
	for (struct front_end *next; front_end; front_end = next) {
		next = front_end->hh.next;
		cohorts_free(&front_end->cohorts);
		free(front_end);
	}
	lru_map_free(&jobs->client_ids);
	batches_free(&jobs->batches);
	steps_free(&jobs->steps);
}

static struct job *find_member(const struct group *group, int64_t prompt, int64_t sample)
{
	struct job *job = group->jobs;

	while (job && (job->prompt != prompt || job->sample != sample))
		job = job->next_in_group;
	return job;
}

struct job *group_job(const struct group *group, int64_t choice)
{
	struct job *earliest = NULL;
	int samples = 1;

	for (struct job *job = group->jobs; job; job = job->next_in_group) {
		samples = MAX(samples, job->sample + 1);
		if (!earliest || (job->outputs && (!earliest->outputs ||
						   job->first.seen_ns < earliest->first.seen_ns)))
			earliest = job;
	}
	return known(choice) ? find_member(group, choice / samples, choice % samples) : earliest;
}

int64_t job_mark_ns(const struct job *job, enum mark_type type)
{
	for (size_t i = 0; i < job->mark_count; i++)
		if (job->marks[i].type == type)
			return job->marks[i].stamp_ns;
	return UNKNOWN;
}

int64_t group_last_output_ns(const struct group *group)
{
	int64_t last_ns = UNKNOWN;

	for (const struct job *job = group->jobs; job; job = job->next_in_group)
		if (job->outputs && job_has_ended(job))
			last_ns = MAX(last_ns, job->last.seen_ns);
	return last_ns;
}

static bool has_sibling(const struct group *group, const struct job_name *name)
{
	for (const struct job *job = group->jobs; job && name->parent_id; job = job->next_in_group)
		if (ends_with(job->id, name->parent_id))
			return true;
	return false;
}

/* The group that a job belongs in, among those that have its key, or NULL if it starts one. */
static struct group *find_group(struct group *same_key, const struct front_end *front_end,
				const struct job_name *name)
{
	struct group *fitting[MAX_FORMING_GROUPS];
	size_t count = 0, searched = 0;

	for (struct group *group = same_key; group && searched++ < MAX_FORMING_GROUPS;
	     group = group->next_with_key) {
		if (group->front_end != front_end)
			continue;
		if (name->is_beam && group->choices_are_unmatched)
			return group;
		if (find_member(group, name->prompt, name->sample))
			continue;
		if (has_sibling(group, name))
			return group;
		/* Among namesakes, a later sample goes only with its first. */
		if (!name->sample || !name->parent_id || !group->shares_key)
			fitting[count++] = group;
	}
	/* Requests with one id are being submitted side by side, and this could be any one's. */
	for (size_t i = 0; count > 1 && i < count; i++)
		fitting[i]->choices_are_unmatched = true;
	return count ? fitting[0] : NULL;
}

/* Whether the front end surely holds no request that a new group could be for. */
static bool is_unexpected(const struct jobs *jobs, const struct front_end *front_end,
			  int64_t time_ns)
{
	return !front_end->cohorts.open && !front_end->cohorts.is_distrusted &&
	       !front_end->engine->traits.choices_have_own_keys &&
	       time_ns - jobs->first_ns > LONG_PREPROCESS_NS;
}

static struct group *add_group(struct jobs *jobs, struct front_end *front_end,
			       const struct job_name *name, int64_t time_ns)
{
	struct group *others = jobs_with_key(jobs, name->key), *group = xzalloc(sizeof(*group));

	group->front_end = front_end;
	group->serial = ++jobs->groups;
	group->submitted_ns = time_ns;
	group->left_ns = group->first_output_ns = group->aborted_ns = UNKNOWN;
	group->choices_are_unmatched = name->is_beam;
	group->is_of_other_api = name->is_of_other_api;
	group->is_unexpected = front_end->serves &&
			       (name->is_of_other_api || is_unexpected(jobs, front_end, time_ns));
	if (!name->is_of_other_api)
		group->cohort = cohorts_add_group(&front_end->cohorts, time_ns);
	if (group->cohort)
		DL_APPEND2(group->cohort->groups, group, prev_in_cohort, next_in_cohort);
	if (others) {
		group->key_entry = others->key_entry;
		group->shares_key = others->shares_key = true;
	} else {
		size_t size = strlen(name->key) + 1;

		group->key_entry = xzalloc(sizeof(*group->key_entry) + size);
		memcpy(group->key_entry->key, name->key, size);
		HASH_ADD_STR(jobs->by_key, key, group->key_entry);
	}
	DL_PREPEND2(group->key_entry->groups, group, prev_with_key, next_with_key);
	DL_APPEND(jobs->unclaimed, group);
	return group;
}

struct job *jobs_find(const struct jobs *jobs, const char *id)
{
	struct job *job;

	HASH_FIND_STR(jobs->by_id, id, job);
	return job;
}

static void submit(struct jobs *jobs, struct front_end *front_end, const struct event *event)
{
	struct job_name name;

	if (jobs->count == MAX_JOBS) {
		jobs->over_limit++;
		if (!jobs->released && jobs->unclaimed)
			move_to_released(jobs, jobs->unclaimed);
		if (!jobs->released)
			return;
		free_released(jobs, jobs->released);
	}

	struct job *duplicate = jobs_find(jobs, event->submit.id), *job = xzalloc(sizeof(*job));

	engine_name_job(front_end->engine, event->submit.id, event->submit.external_id, &name);
	if (*name.whole_key && jobs_has_client_id(jobs, name.whole_key)) {
		memcpy(name.key, name.whole_key, sizeof(name.key));
		name.prompt = 0;
	}
	*job = (struct job){
		.id = xstrdup(event->submit.id),
		.adapter = xstrdup(event->submit.adapter),
		.group = find_group(jobs_with_key(jobs, name.key), front_end, &name) ?:
				 add_group(jobs, front_end, &name, event->time_ns),
		.prompt = name.prompt,
		.sample = name.sample,
		.submitted_ns = event->time_ns,
		.aborted_ns = UNKNOWN,
		.began_stamp_ns = UNKNOWN,
		.prefilled_stamp_ns = UNKNOWN,
		.prompt_tokens = event->submit.prompt_tokens,
		.cached_tokens = UNKNOWN,
		.external_cached_tokens = UNKNOWN,
		.assumed_scheduling = UNKNOWN,
		.rank = UNKNOWN,
		.role = event->submit.role > 0 && event->submit.role < SERVING_ROLES ?
				event->submit.role :
				0,
		.deferral = event->submit.deferral > 0 && event->submit.deferral < DEFERRALS ?
				    event->submit.deferral :
				    DEFERRAL_NONE,
		.channel_losses = front_end->channel_losses,
		.started_stamp_ns = UNKNOWN,
		.resumed_ns = UNKNOWN,
		.indexed = true,
	};
	if (duplicate) {
		/* While both run under one id, no output can be told from the other's. */
		if (!job_has_ended(duplicate)) {
			duplicate->missed_some = job->missed_some = job->missed_first = true;
			duplicate->has_duplicate_id = job->has_duplicate_id = true;
		}
		unindex(jobs, duplicate);
	}
	HASH_ADD_KEYPTR(hh, jobs->by_id, job->id, strlen(job->id), job);
	jobs->oldest_without_token = jobs->oldest_without_token ?: job;
	LL_APPEND2(job->group->jobs, job, next_in_group);
	jobs->count++;
}

static void take_mark(struct jobs *jobs, struct job *job, const struct event *event)
{
	if (event->mark.type == MARK_PREEMPTED)
		interval_log_add(&jobs->stalls,
				 (struct interval){ INTERVAL_PREEMPTION, event->time_ns,
						    event->time_ns, job->rank });
	job->group->front_end->sends_marks |= known(event->mark.stamp_ns);
	job->preemptions += event->mark.type == MARK_PREEMPTED;
	job->missed_some |= event->mark.type == MARK_UNCOUNTED;
	job->some_are_undated |= event->mark.type == MARK_UNDATED;
	job->first_is_undated |= event->mark.type == MARK_UNDATED && !job->outputs;
	if (job->outputs && event->mark.type == MARK_SCHEDULED && !known(job->resumed_ns))
		job->resumed_ns = event->mark.stamp_ns;
	if (job->outputs || !known(event->mark.stamp_ns))
		return;
	if (event->mark.type == MARK_PREFILLED) {
		job->prefilled_stamp_ns = event->mark.stamp_ns;
		return;
	}
	if (event->mark.type == MARK_STARTED) {
		job->began_stamp_ns = event->mark.stamp_ns;
		return;
	}
	if (job->mark_count == MAX_JOB_MARKS) {
		job->start_estimated = true;
		return;
	}
	if (job->mark_count % MARKS_AT_ONCE == 0)
		job->marks = xrealloc(job->marks,
				      (job->mark_count + MARKS_AT_ONCE) * sizeof(*job->marks));
	job->marks[job->mark_count++] = (struct job_mark){ event->mark.type, event->mark.stamp_ns };
}

/* After a preemption, the prompt and all its tokens so far are computed again. */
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
	job->resumed_ns = UNKNOWN;
}

static void note_first_output(struct jobs *jobs, struct group *group, int64_t time_ns)
{
	group->front_end->reading.has_outputs = true;
	if (known(group->first_output_ns))
		return;
	group->first_output_ns = time_ns;
	if (!group->claimed && !group->is_of_other_api)
		DL_APPEND2(jobs->with_tokens, group, prev_with_tokens, next_with_tokens);
}

/* job is NULL for one that was submitted before the trace. */
static void take_output(struct jobs *jobs, struct job *job, const struct event *event)
{
	bool has_token = event->output.tokens > 0 && known(event->output.stamp_ns);

	if (has_token && job && !job->outputs && jobs->batches.enabled && !job_is_released(job))
		job->gpu_time = gpu_time_new();
	if (has_token)
		batches_add_output(&jobs->batches, event, job ? job->gpu_time : NULL,
				   job && !job->outputs);
	if (!job)
		return;
	job->missed_some |= job->channel_losses != job->group->front_end->channel_losses;
	job->rank = event->output.rank;
	if (event->output.finish_reason) {
		replace_string(&job->finish_reason, event->output.finish_reason);
		job->ended_ns = event->time_ns;
	} else if (job->finish_reason && has_token && *job->finish_reason) {
		/* What was taken for its finish reason was some other field. */
		replace_string(&job->finish_reason, NULL);
	}
	if (!has_token)
		return;
	job->last = (struct job_output){ event->time_ns, event->output.stamp_ns, job->tokens };
	job->tokens += event->output.tokens;
	job_interval_prolong(jobs, job);
	if (known(job->resumed_ns))
		resume(jobs, job);
	if (job->outputs == 1)
		job->second_seen_ns = event->time_ns;
	if (job->outputs++)
		return;
	job->first = job->last;
	note_first_output(jobs, job->group, event->time_ns);
	/* An engine that sends marks sends them with the first output, so this is a later one. */
	job->missed_some |= job->group->front_end->sends_marks && !job->mark_count;
	job->missed_first |= job->missed_some;
	job->cached_tokens = event->output.cached_tokens;
	job->external_cached_tokens = event->output.external_cached_tokens;
	if (event->output.prompt_tokens > 0)
		job->prompt_tokens = event->output.prompt_tokens;
	for (size_t i = 0; i < job->mark_count; i++)
		if (job->marks[i].type == MARK_SCHEDULED)
			steps_mark_scheduled(&jobs->steps, job->rank, job->marks[i].stamp_ns);
	if (!job->missed_first && !job->first_is_undated)
		DL_APPEND(jobs->pending_starts, job);
}

void jobs_take(struct jobs *jobs, const struct event *event)
{
	struct front_end *front_end = jobs_front_end(jobs, event->pid);
	struct job *job;

	if (!front_end) {
		jobs->over_limit++;
		return;
	}
	front_end->runs_jobs |= event->kind >= EVENT_SUBMIT;
	switch (event->kind) {
	case EVENT_CHANNEL:
		front_end->engine = engine_or_default(event->channel.engine);
		front_end->channel_found_ns = event->time_ns;
		jobs->steps.has_gaps |= front_end->engine->traits.hides_steps;
		break;
	case EVENT_CHANNEL_LOST:
		for (struct front_end *each = jobs->front_ends; each; each = each->hh.next) {
			if (each != front_end && front_end->serves)
				continue;
			each->channel_losses++;
			cohorts_miss_events(&each->cohorts, event->time_ns);
		}
		break;
	case EVENT_SUBMIT:
		if (front_end->engine->name)
			submit(jobs, front_end, event);
		break;
	case EVENT_ABORT:
		batches_add_abort(&jobs->batches, event->time_ns);
		if (!(job = jobs_find(jobs, event->abort.id)))
			break;
		job_interval_abort(jobs, job);
		job->aborted_ns = event->time_ns;
		break;
	case EVENT_STEP:
		steps_add(&jobs->steps, event);
		break;
	case EVENT_STEP_COUNTS:
		steps_add_counts(&jobs->steps, event);
		break;
	case EVENT_ITERATION:
		steps_add_iteration(&jobs->steps, event);
		break;
	case EVENT_MARK:
		front_end->sends_marks |= known(event->mark.stamp_ns);
		if ((job = jobs_find(jobs, event->mark.id)))
			take_mark(jobs, job, event);
		break;
	case EVENT_OUTPUT:
		take_output(jobs, jobs_find(jobs, event->output.id), event);
		break;
	default:
		break;
	}
	find_oldest_without_token(jobs, jobs->oldest_without_token);
}

bool jobs_any_silent(const struct jobs *jobs, int64_t stamp_ns)
{
	for (const struct job *job = jobs->by_id; job; job = job->hh.next) {
		bool is_live = !job_has_ended(job);

		if (!job_is_released(job) &&
		    job->submitted_ns + jobs->steps.clock_offset_ns < stamp_ns &&
		    (job->prev || (is_live && (!job->outputs || job->last.stamp_ns < stamp_ns))))
			return true;
	}
	return false;
}

void jobs_release_older(struct jobs *jobs, int64_t oldest_request_ns)
{
	struct group *group, *next;

	DL_FOREACH_SAFE (jobs->released, group, next)
		if (!is_abandoned_but_running(group, jobs->now_ns))
			free_released(jobs, group);
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	while (jobs->unclaimed && jobs->unclaimed->submitted_ns < oldest_request_ns) {
		jobs->has_run_unseen_requests |= jobs->unclaimed->is_unexpected;
		jobs_release(jobs, jobs->unclaimed);
	}
}
