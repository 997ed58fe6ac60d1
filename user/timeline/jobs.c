#include "timeline/jobs.h"

#include <stdlib.h>
#include <utlist.h>

#include "timeline/starts.h"
#include "timeline/tenures.h"

/* Several front ends receive the messages of one step at slightly different times. */
#define SETTLE_DELAY_NS (20 * NS_PER_MS)

/* Some engines never say that a job has ended. */
#define ORPHAN_SILENCE_NS (60 * NS_PER_S)

struct keyed {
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
	front_end->caught_up_ns = UNKNOWN;
	HASH_ADD(hh, jobs->front_ends, pid, sizeof(pid), front_end);
	return front_end;
}

void front_end_count_submitted(struct front_end *front_end)
{
	if (front_end->unsubmitted && !--front_end->unsubmitted)
		front_end->cohort++;
}

struct group *jobs_with_key(const struct jobs *jobs, const char *key)
{
	struct keyed *keyed;

	HASH_FIND_STR(jobs->by_key, key, keyed);
	return keyed ? keyed->groups : NULL;
}

const char *group_key(const struct group *group)
{
	return group->keyed->key;
}

void jobs_claim(struct jobs *jobs, struct group *group)
{
	if (!group->claimed)
		DL_DELETE(jobs->unclaimed, group);
	group->claimed = true;
}

void jobs_doubt_ends(const struct jobs *jobs, struct group *group)
{
	for (struct job *job = group->jobs; job; job = job->next_in_group)
		job->missed_some |= !job->finish_reason &&
				    jobs->lost_until_ns > MAX(job->submitted_ns, job->last.seen_ns);
}

/* No job falls silent again, so each is passed once. */
static void find_silent_from(struct jobs *jobs, struct job *job)
{
	while (job && (job->outputs || job->deferral || job_has_ended(job)))
		job = job->hh.next;
	jobs->first_silent = job;
}

static void unindex(struct jobs *jobs, struct job *job)
{
	if (job == jobs->first_silent)
		find_silent_from(jobs, job->hh.next);
	if (job->indexed)
		/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
		HASH_DEL(jobs->by_id, job);
	job->indexed = false;
}

/* No request can find it after this. */
static void orphan(struct jobs *jobs, struct group *group)
{
	struct keyed *keyed = group->keyed;

	jobs_claim(jobs, group);
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	DL_DELETE2(keyed->groups, group, prev_keyed, next_keyed);
	if (!keyed->groups) {
		HASH_DEL(jobs->by_key, keyed);
		free(keyed);
	}
	group->keyed = NULL;
	DL_APPEND(jobs->orphans, group);
}

static void free_orphan(struct jobs *jobs, struct group *group)
{
	DL_DELETE(jobs->orphans, group);
	for (struct job *job = group->jobs, *next; job; job = next) {
		next = job->next_in_group;
		unindex(jobs, job);
		if (job->prev)
			DL_DELETE(jobs->unsettled, job);
		account_release(job->account);
		free(job->id);
		free(job->finish_reason);
		free(job);
		jobs->count--;
	}
	free(group);
}

static bool may_run_for_nobody(const struct group *group, int64_t now_ns)
{
	for (const struct job *job = group->jobs; job && known(group->left_ns);
	     job = job->next_in_group)
		if (job->prev ||
		    (!job_has_ended(job) && job->link_losses == group->front_end->link_losses &&
		     now_ns - MAX(group->left_ns, job->last.seen_ns) < ORPHAN_SILENCE_NS))
			return true;
	return false;
}

void jobs_release(struct jobs *jobs, struct group *group)
{
	orphan(jobs, group);
	if (!may_run_for_nobody(group, jobs->now_ns))
		free_orphan(jobs, group);
}

void jobs_free(struct jobs *jobs)
{
	struct front_end *front_end = jobs->front_ends;

	while (jobs->by_key)
		orphan(jobs, jobs->by_key->groups);
	while (jobs->orphans)
		free_orphan(jobs, jobs->orphans);
	buffer_free(&jobs->tenures.ring);
	buffer_free(&jobs->hindrances.ring);
	HASH_CLEAR(hh, jobs->front_ends);
	for (struct front_end *next; front_end; front_end = next) {
		next = front_end->hh.next;
		free(front_end);
	}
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

static struct group *group_for(struct jobs *jobs, struct front_end *front_end,
			       const struct job_name *name, int64_t time_ns)
{
	struct group *others = jobs_with_key(jobs, name->key), *group;

	for (group = others; group; group = group->next_keyed)
		if (group->front_end == front_end &&
		    !find_member(group, name->prompt, name->sample))
			return group;
	group = xzalloc(sizeof(*group));
	group->front_end = front_end;
	group->serial = ++jobs->groups;
	group->submitted_ns = time_ns;
	group->left_ns = UNKNOWN;
	group->cohort = front_end->unsubmitted ? front_end->cohort : UNKNOWN;
	if (!front_end->unsubmitted)
		front_end->miscounted_ns = time_ns;
	front_end_count_submitted(front_end);
	if (others) {
		group->keyed = others->keyed;
		group->shares_key = others->shares_key = true;
	} else {
		size_t size = strlen(name->key) + 1;

		group->keyed = xzalloc(sizeof(*group->keyed) + size);
		memcpy(group->keyed->key, name->key, size);
		HASH_ADD_STR(jobs->by_key, key, group->keyed);
	}
	DL_PREPEND2(group->keyed->groups, group, prev_keyed, next_keyed);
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
		if (!jobs->orphans && jobs->unclaimed)
			orphan(jobs, jobs->unclaimed);
		if (!jobs->orphans)
			return;
		free_orphan(jobs, jobs->orphans);
	}

	struct job *twin = jobs_find(jobs, event->submit.id), *job = xzalloc(sizeof(*job));

	front_end->engine->name_job(event->submit.id, event->submit.external_id, &name);
	*job = (struct job){
		.id = xstrdup(event->submit.id),
		.group = group_for(jobs, front_end, &name, event->time_ns),
		.prompt = name.prompt,
		.sample = name.sample,
		.submitted_ns = event->time_ns,
		.aborted_ns = UNKNOWN,
		.began_stamp_ns = UNKNOWN,
		.prefilled_stamp_ns = UNKNOWN,
		.prompt_tokens = event->submit.prompt_tokens,
		.cached_tokens = UNKNOWN,
		.rank = UNKNOWN,
		.role = event->submit.role > 0 && event->submit.role < JOB_ROLES ?
				event->submit.role :
				0,
		.deferral = event->submit.deferral > 0 && event->submit.deferral < DEFERRALS ?
				    event->submit.deferral :
				    DEFERRAL_NONE,
		.link_losses = front_end->link_losses,
		.started_stamp_ns = UNKNOWN,
		.resumed_ns = UNKNOWN,
		.indexed = true,
	};
	if (twin) {
		/* While both run under one id, no output can be told from the other's. */
		if (!job_has_ended(twin))
			twin->missed_some = job->missed_some = job->missed_first = true;
		unindex(jobs, twin);
	}
	HASH_ADD_KEYPTR(hh, jobs->by_id, job->id, strlen(job->id), job);
	jobs->first_silent = jobs->first_silent ?: job;
	LL_APPEND2(job->group->jobs, job, next_in_group);
	jobs->count++;
}

static void take_mark(struct jobs *jobs, struct job *job, const struct event *event)
{
	if (event->mark.type == MARK_PREEMPTED)
		holds_add(&jobs->hindrances, (struct hold){ HOLD_PREEMPTION, event->time_ns,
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
	job->marks[job->mark_count].type = event->mark.type;
	job->marks[job->mark_count++].stamp_ns = event->mark.stamp_ns;
}

/* After a preemption, the prompt and all its tokens so far are computed again. */
static void resume(struct jobs *jobs, struct job *job)
{
	bool estimated = false;

	batches_add_span(
		&jobs->batches, &jobs->steps,
		(struct span){ job->account, job->rank, job->resumed_ns,
			       steps_effective_ns(&jobs->steps, job->rank, job->resumed_ns,
						  job->last.stamp_ns, &estimated),
			       job->last.stamp_ns,
			       .tokens = (double)(MAX(job->prompt_tokens, 0) + job->tokens),
			       .phase = PHASE_DECODE, .gives_token = true });
	job->resumed_ns = UNKNOWN;
}

/* job is NULL for one that was submitted before the trace. */
static void take_output(struct jobs *jobs, struct job *job, const struct event *event)
{
	bool has_token = event->output.tokens > 0 && known(event->output.stamp_ns);

	if (has_token && job && !job->outputs && jobs->batches.enabled && !job_is_orphan(job))
		job->account = account_new();
	if (has_token)
		batches_add_output(&jobs->batches, event, job ? job->account : NULL,
				   job && !job->outputs);
	if (!job)
		return;
	job->missed_some |= job->link_losses != job->group->front_end->link_losses;
	job->rank = event->output.rank;
	if (event->output.finish_reason) {
		replace_string(&job->finish_reason, event->output.finish_reason);
		job->ended_ns = event->time_ns;
	}
	if (!has_token)
		return;
	job->last = (struct job_output){ event->time_ns, event->output.stamp_ns, job->tokens };
	job->tokens += event->output.tokens;
	tenure_prolong(jobs, job);
	if (known(job->resumed_ns))
		resume(jobs, job);
	if (job->outputs == 1)
		job->second_seen_ns = event->time_ns;
	if (job->outputs++)
		return;
	job->first = job->last;
	job->answered_place = jobs->first_outputs++;
	/* An engine that sends marks sends them with the first output, so this is a later one. */
	job->missed_some |= job->group->front_end->sends_marks && !job->mark_count;
	job->missed_first |= job->missed_some;
	job->cached_tokens = event->output.cached_tokens;
	if (event->output.prompt_tokens > 0)
		job->prompt_tokens = event->output.prompt_tokens;
	for (size_t i = 0; i < job->mark_count; i++)
		if (job->marks[i].type == MARK_SCHEDULED)
			steps_note_scheduled(&jobs->steps, job->rank, job->marks[i].stamp_ns);
	if (!job->missed_first && !job->first_is_undated)
		DL_APPEND(jobs->unsettled, job);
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
	case EVENT_LINK:
		front_end->engine = engine_named(event->link.engine);
		front_end->linked_ns = event->time_ns;
		jobs->steps.has_gaps |= front_end->engine && front_end->engine->hides_steps;
		break;
	case EVENT_LINK_LOST:
		for (struct front_end *each = jobs->front_ends; each; each = each->hh.next)
			each->link_losses += each == front_end || !front_end->serves;
		break;
	case EVENT_SUBMIT:
		if (front_end->engine)
			submit(jobs, front_end, event);
		break;
	case EVENT_ABORT:
		batches_add_abort(&jobs->batches, event->time_ns);
		if (!(job = jobs_find(jobs, event->abort.id)))
			break;
		tenure_abort(jobs, job);
		job->aborted_ns = event->time_ns;
		break;
	case EVENT_STEP:
		steps_add(&jobs->steps, event);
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
	find_silent_from(jobs, jobs->first_silent);
}

static int64_t start_of(struct jobs *jobs, struct job *job, int64_t scheduled_ns)
{
	if (known(job->began_stamp_ns)) {
		job->start_estimated |= !known(jobs->steps.scheduling);
		job->start_needs_gpu = job->began_stamp_ns > scheduled_ns;
		return job->began_stamp_ns;
	}
	if (jobs->steps.has_gaps)
		return start_among_hidden_steps(jobs, job, scheduled_ns);
	steps_learn(&jobs->steps, job->rank, scheduled_ns, job->first.stamp_ns);
	return steps_effective_ns(&jobs->steps, job->rank, scheduled_ns, job->first.stamp_ns,
				  &job->start_estimated);
}

static void settle(struct jobs *jobs, struct job *job)
{
	int64_t sampled_ns = job->first.stamp_ns, paused_ns = UNKNOWN;
	struct span span = { job->account, job->rank, .from_ns = UNKNOWN,
			     .tokens = (double)(MAX(job->prompt_tokens, 0) -
						MAX(job->cached_tokens, 0)) };

	DL_DELETE(jobs->unsettled, job);
	job->prev = NULL;
	for (size_t i = 0; i < job->mark_count; i++) {
		int64_t type = job->marks[i].type, stamp_ns = job->marks[i].stamp_ns;

		if (type != MARK_SCHEDULED && type != MARK_PREEMPTED)
			continue;

		int64_t effect_ns = type == MARK_SCHEDULED && !known(job->started_stamp_ns) ?
					    start_of(jobs, job, stamp_ns) :
					    steps_effective_ns(&jobs->steps, job->rank, stamp_ns,
							       sampled_ns, &job->start_estimated);

		if (type == MARK_SCHEDULED && !known(job->started_stamp_ns))
			job->started_stamp_ns = effect_ns;
		else if (type == MARK_SCHEDULED && known(paused_ns))
			job->preempted_ns += MAX(effect_ns - paused_ns, 0);
		paused_ns = type == MARK_PREEMPTED ? effect_ns : UNKNOWN;
		span.until_ns = effect_ns;
		if (type == MARK_PREEMPTED && known(span.from_ns))
			batches_add_span(&jobs->batches, &jobs->steps, span);
		span.is_first = effect_ns == job->started_stamp_ns;
		span.scheduled_ns = stamp_ns;
		span.from_ns = type == MARK_SCHEDULED ? effect_ns : UNKNOWN;
	}
	/* A start that was estimated can lie before the report of the step that it waited for. */
	for (const struct step *step; job->start_needs_gpu && known(span.from_ns) &&
				      (step = steps_after(&jobs->steps, job->rank, span.from_ns)) &&
				      known(step->members) &&
				      step->scheduled_ns < span.scheduled_ns;)
		span.from_ns = step->stamp_ns;
	span.until_ns = sampled_ns;
	span.gives_token = true;
	if (known(span.from_ns))
		batches_add_span(&jobs->batches, &jobs->steps, span);
	tenure_begin(jobs, job);
}

void jobs_settle_older(struct jobs *jobs, int64_t now_ns)
{
	while (jobs->unsettled && now_ns - jobs->unsettled->first.seen_ns > SETTLE_DELAY_NS)
		settle(jobs, jobs->unsettled);
}

void jobs_settle_through(struct jobs *jobs, const struct job *job)
{
	while (jobs->unsettled &&
	       (job->prev || jobs->unsettled->first.seen_ns <= job->first.seen_ns))
		settle(jobs, jobs->unsettled);
}

bool jobs_any_silent(const struct jobs *jobs, int64_t stamp_ns)
{
	for (const struct job *job = jobs->by_id; job; job = job->hh.next) {
		bool is_live = !job_has_ended(job);

		if (!job_is_orphan(job) &&
		    job->submitted_ns + jobs->steps.clock_offset_ns < stamp_ns &&
		    (job->prev || (is_live && (!job->outputs || job->last.stamp_ns < stamp_ns))))
			return true;
	}
	return false;
}

void jobs_release_older(struct jobs *jobs, int64_t oldest_request_ns)
{
	struct group *group, *next;

	DL_FOREACH_SAFE (jobs->orphans, group, next)
		if (!may_run_for_nobody(group, jobs->now_ns))
			free_orphan(jobs, group);
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	while (jobs->unclaimed && jobs->unclaimed->submitted_ns < oldest_request_ns)
		jobs_release(jobs, jobs->unclaimed);
}
