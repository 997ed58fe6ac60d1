/* Matches replies to groups by their tokens' counts and times. */
#include "timeline/join/by_tokens.h"

/* A search gives up past this many groups or requests. */
#define MAX_SEARCHED 4096
#define MAX_ORDERED 512

bool request_had_token(const struct request *request)
{
	return known(request->written_ns) ||
	       (request_ended_normally(request) &&
		(request->choices_seen || request->output_tokens > 0));
}

/* Such a request had exactly one job, which has ended too. */
static bool has_one_whole_answer(const struct request *request)
{
	return request_ended_normally(request) && request->choices_seen == 1;
}

static int64_t answered_ns(const struct request *request)
{
	return known(request->written_ns) ? request->written_ns : request->ended_ns;
}

static bool counts_fit(const struct request *request, const struct job *job)
{
	if (known(request->prompt_tokens) && known(job->prompt_tokens) &&
	    request->prompt_tokens != job->prompt_tokens)
		return false;
	/* A front end that finds a stop string ends the reply, and then aborts the job. */
	if (known(job->aborted_ns))
		return request->chunks <= job->tokens || job->missed_some;

	/* A stop word's tokens are left out of the reply's count. */
	bool stopped = request->finish_reason && !strcmp(request->finish_reason, "stop");

	return job->last.seen_ns <= request->ended_ns &&
	       (job->missed_some || (request->chunks <= job->tokens &&
				     (stopped || !known(request->output_tokens) ?
					      request->output_tokens <= job->tokens :
					      request->output_tokens == job->tokens)));
}

/* Until a cohort is confirmed, requests from before the trace may have shifted all of them. */
static bool must_match_cohort(const struct request *request)
{
	const struct cohorts *cohorts = &request->front_end->cohorts;

	return cohorts->has_been_confirmed && cohort_is_sure(cohorts, request->join.cohort);
}

/* The group must be unclaimed, and have had a token. */
static bool fits(const struct request *request, const struct group *group)
{
	if (group->front_end != request->front_end || group->submitted_ns < request->read_ns ||
	    group->first_output_ns > answered_ns(request))
		return false;
	if (group->cohort != request->join.cohort && must_match_cohort(request))
		return false;
	return !has_one_whole_answer(request) ||
	       (!group->jobs->next_in_group && counts_fit(request, group->jobs));
}

/* The unclaimed groups that have ended, in the order of their first outputs. */
struct ended {
	struct group *groups[MAX_ORDERED];
	bool fits[MAX_ORDERED];
	int count;
};

/* Whether some group fits both requests, and every group that fits the other also fits ours. */
static bool is_interchangeable(const struct ended *ended, const struct request *other)
{
	bool shares = false;

	for (int i = 0; i < ended->count; i++) {
		if (!fits(other, ended->groups[i]))
			continue;
		if (!ended->fits[i])
			return false;
		shares = true;
	}
	return shares;
}

/*
 * Among the groups that fit, the one with these places in the order of submission and in the order
 * of first outputs. NULL if the two orders name different groups.
 */
static struct group *group_at(const struct ended *ended, int submitted, int answered)
{
	struct group *group = NULL;

	for (int i = 0; i < ended->count && !group; i++)
		if (ended->fits[i] && !answered--)
			group = ended->groups[i];
	for (int i = 0; i < ended->count && group; i++)
		submitted -= ended->fits[i] && ended->groups[i]->serial < group->serial;
	return submitted ? NULL : group;
}

/*
 * For replies that ended together, and that nothing else tells apart. A front end usually submits
 * requests in the order in which it read them, and writes replies in the order of their outputs.
 * Both orders must give the same group.
 */
static struct group *find_by_order(const struct request *request, const struct jobs *jobs,
				   const struct request *closing, int count)
{
	bool is_sure = must_match_cohort(request);
	int read_before = 0, answered_before = 0, searched = 0;
	struct ended ended = {};

	for (struct group *group = jobs->groups.with_tokens; group;
	     group = group->next_with_tokens) {
		if (!job_has_ended(group->jobs) ||
		    (is_sure && group->cohort != request->join.cohort))
			continue;
		if (ended.count == MAX_ORDERED)
			return NULL;
		ended.fits[ended.count] = fits(request, group);
		ended.groups[ended.count++] = group;
	}
	for (const struct request *other = closing; other; other = other->next) {
		if (++searched > MAX_SEARCHED)
			return NULL;
		if (other == request || other->join.group || !has_one_whole_answer(other) ||
		    !is_interchangeable(&ended, other))
			continue;
		count--;
		read_before += other->read_ns < request->read_ns;
		answered_before += answered_ns(other) < answered_ns(request);
	}
	return count == 1 ? group_at(&ended, read_before, answered_before) : NULL;
}

int groups_fitting_tokens(const struct request *request, const struct jobs *jobs,
			  const struct group *named, const struct request *closing,
			  struct group **found)
{
	int count = 0, searched = 0;

	for (struct group *group = jobs->groups.with_tokens; group;
	     group = group->next_with_tokens) {
		if (++searched > MAX_SEARCHED)
			return MAX_SEARCHED;
		if ((!named || group->key_entry == named->key_entry) && fits(request, group) &&
		    !count++)
			*found = group;
	}
	if (count > 1 && !named && closing && has_one_whole_answer(request) &&
	    (*found = find_by_order(request, jobs, closing, count)))
		return 1;
	return count;
}
