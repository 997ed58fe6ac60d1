/* Sorts jobs into groups by their keys, and decides how long each group is kept. */
#include "timeline/job_groups.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/text.h"
#include "timeline/history/job_intervals.h"
#include "timeline/jobs.h"

/* An abandoned job with no output for this long has ended. Some engines never report that. */
#define ABANDONED_JOB_TIMEOUT_NS (60 * NS_PER_S)
/* A new job is matched against this many of the newest groups that have its key. */
#define MAX_FORMING_GROUPS 16

struct key_entry {
	struct group *groups; /* the newest first */
	UT_hash_handle hh;
	char key[];
};

struct group *job_groups_with_key(const struct job_groups *groups, const char *key)
{
	struct key_entry *key_entry;

	HASH_FIND_STR(groups->by_key, key, key_entry);
	return key_entry ? key_entry->groups : NULL;
}

const char *group_key(const struct group *group)
{
	return group->key_entry->key;
}

void group_claim(struct job_groups *groups, struct group *group)
{
	if (group->claimed)
		return;
	group->claimed = true;
	DL_DELETE(groups->unclaimed, group);
	if (group->prev_with_tokens)
		DL_DELETE2(groups->with_tokens, group, prev_with_tokens, next_with_tokens);
	if (group->cohort)
		DL_DELETE2(group->cohort->groups, group, prev_in_cohort, next_in_cohort);
	cohort_release(group->cohort);
	group->cohort = NULL;
}

/* After this, no request can find the group. */
static void move_to_released(struct jobs *jobs, struct group *group)
{
	struct key_entry *key_entry = group->key_entry;

	group_claim(&jobs->groups, group);
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	DL_DELETE2(key_entry->groups, group, prev_with_key, next_with_key);
	if (!key_entry->groups) {
		HASH_DEL(jobs->groups.by_key, key_entry);
		free(key_entry);
	}
	group->key_entry = NULL;
	DL_APPEND(jobs->groups.released, group);
}

static void free_released(struct jobs *jobs, struct group *group)
{
	DL_DELETE(jobs->groups.released, group);
	for (struct job *job = group->jobs, *next; job; job = next) {
		next = job->next_in_group;
		jobs_remove(jobs, job);
	}
	free(group);
}

static bool is_abandoned_but_running(const struct group *group, int64_t now_ns)
{
	for (const struct job *job = group->jobs; job && known(group->left_ns);
	     job = job->next_in_group)
		if (job_start_is_pending(job) ||
		    (!job_has_ended(job) &&
		     job->channel_losses == group->front_end->channel_losses &&
		     now_ns - MAX(group->left_ns, job->last.seen_ns) < ABANDONED_JOB_TIMEOUT_NS))
			return true;
	return false;
}

void group_release(struct jobs *jobs, struct group *group)
{
	move_to_released(jobs, group);
	if (!is_abandoned_but_running(group, jobs->now_ns))
		free_released(jobs, group);
}

bool job_groups_evict(struct jobs *jobs)
{
	if (!jobs->groups.released && jobs->groups.unclaimed)
		move_to_released(jobs, jobs->groups.unclaimed);
	if (!jobs->groups.released)
		return false;
	free_released(jobs, jobs->groups.released);
	return true;
}

void job_groups_free(struct jobs *jobs)
{
	while (jobs->groups.by_key)
		move_to_released(jobs, jobs->groups.by_key->groups);
	while (jobs->groups.released)
		free_released(jobs, jobs->groups.released);
}

void job_groups_release_older(struct jobs *jobs, int64_t oldest_request_ns)
{
	struct group *group, *next;

	DL_FOREACH_SAFE (jobs->groups.released, group, next)
		if (!is_abandoned_but_running(group, jobs->now_ns))
			free_released(jobs, group);
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	while (jobs->groups.unclaimed && jobs->groups.unclaimed->submitted_ns < oldest_request_ns) {
		jobs->groups.has_run_unseen_requests |= jobs->groups.unclaimed->is_unexpected;
		group_release(jobs, jobs->groups.unclaimed);
	}
}

static const struct job *find_member(const struct group *group, int64_t prompt, int64_t sample)
{
	const struct job *job = group->jobs;

	while (job && (job->prompt != prompt || job->sample != sample))
		job = job->next_in_group;
	return job;
}

const struct job *group_job(const struct group *group, int64_t choice)
{
	const struct job *earliest = NULL;
	int samples = 1;

	for (const struct job *job = group->jobs; job; job = job->next_in_group) {
		samples = MAX(samples, job->sample + 1);
		if (!earliest || (job->outputs && (!earliest->outputs ||
						   job->first.seen_ns < earliest->first.seen_ns)))
			earliest = job;
	}
	return known(choice) ? find_member(group, choice / samples, choice % samples) : earliest;
}

int64_t group_last_output_ns(const struct group *group)
{
	int64_t last_ns = UNKNOWN;

	for (const struct job *job = group->jobs; job; job = job->next_in_group)
		if (job->outputs && job_has_ended(job))
			last_ns = MAX(last_ns, job->last.seen_ns);
	return last_ns;
}

/* Whether the group has another sample of the same prompt. */
static bool has_sibling(const struct group *group, const struct job_name *name)
{
	for (const struct job *job = group->jobs; job && name->parent_id; job = job->next_in_group)
		if (ends_with(job->id, name->parent_id))
			return true;
	return false;
}

/* The group that a job belongs in, among those with its key, or NULL if it starts a new one. */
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
		/* If requests share the key, a later sample goes only with its own first sample. */
		if (!name->sample || !name->parent_id || !group->shares_key)
			fitting[count++] = group;
	}
	/* Several requests with one id are being submitted at once. The job could belong to any. */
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
	struct group *others = job_groups_with_key(&jobs->groups, name->key),
		     *group = xzalloc(sizeof(*group));

	group->front_end = front_end;
	group->serial = ++jobs->groups.last_serial;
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
		HASH_ADD_STR(jobs->groups.by_key, key, group->key_entry);
	}
	DL_PREPEND2(group->key_entry->groups, group, prev_with_key, next_with_key);
	DL_APPEND(jobs->groups.unclaimed, group);
	return group;
}

struct group *job_groups_add(struct jobs *jobs, struct front_end *front_end, struct job *job,
			     const struct job_name *name)
{
	struct group *same_key = job_groups_with_key(&jobs->groups, name->key);
	struct group *group = find_group(same_key, front_end, name) ?:
				      add_group(jobs, front_end, name, job->submitted_ns);

	LL_APPEND2(group->jobs, job, next_in_group);
	return group;
}

void group_note_output(struct job_groups *groups, struct group *group, int64_t time_ns)
{
	if (known(group->first_output_ns))
		return;
	group->first_output_ns = time_ns;
	if (!group->claimed && !group->is_of_other_api)
		DL_APPEND2(groups->with_tokens, group, prev_with_tokens, next_with_tokens);
}

void group_note_abort(struct group *group, int64_t time_ns)
{
	group->aborted_ns = time_ns;
}

static void update_intervals(struct jobs *jobs, const struct group *group)
{
	for (const struct job *job = group->jobs; job; job = job->next_in_group)
		job_interval_prolong(jobs, job);
}

void group_note_request(struct jobs *jobs, struct group *group, int64_t exchange, int64_t bytes,
			int64_t prompt_number)
{
	group->exchange = exchange;
	group->prompt_number = prompt_number;
	group->request_bytes = MAX(bytes, 0);
	update_intervals(jobs, group);
}

void group_abandon(struct jobs *jobs, struct group *group, int64_t left_ns)
{
	group->left_ns = left_ns;
	for (struct job *job = group->jobs; job; job = job->next_in_group)
		jobs_update_stage(jobs, job);
	update_intervals(jobs, group);
}
