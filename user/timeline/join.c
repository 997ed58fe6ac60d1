/* Finds the engine's jobs for an HTTP request. A join that is not sure gives no jobs at all. */
#include "timeline/request.h"

#include "timeline/tenures.h"

#define MAX_ORDERED 512 /* replies that are told apart by their order alone */

/* Each test includes those before it. */
enum test { TEST_POSSIBLE, TEST_COHORT, TEST_STATE, TEST_TOKENS };

struct search {
	const struct request *request, *all;
	const struct jobs *jobs;
	struct group *first;
	bool by_key;
};

struct group *request_named_groups(const struct request *request, const struct jobs *jobs)
{
	const struct engine *engine = request->front_end->engine;
	struct group *groups = NULL;

	if (engine && !engine->key_of_response)
		return NULL;
	if (engine && request->response_id)
		return jobs_with_key(jobs, engine->key_of_response(request->response_id));
	if (engine && !engine->takes_request_ids)
		return NULL;
	if (request->header_id)
		groups = jobs_with_key(jobs, request->header_id);
	return groups || !request->body_id ? groups : jobs_with_key(jobs, request->body_id);
}

static int64_t aborted_ns(const struct group *group)
{
	int64_t latest_ns = UNKNOWN;

	for (const struct job *job = group->jobs; job; job = job->next_in_group)
		latest_ns = MAX(latest_ns, job->aborted_ns);
	return latest_ns;
}

static bool state_fits(const struct request *request, const struct group *group)
{
	const struct job *job = group_job(group, UNKNOWN);

	if (known(request->left_ns))
		return aborted_ns(group) >= request->left_ns;
	if (known(request->ended_ns) || request->stream != 1)
		return job->finish_reason || known(job->aborted_ns);
	return known(request->written_ns) && job->outputs;
}

/* Whether it ran to its end, so that its job must have been seen, and must have ended too. */
static bool is_answered(const struct request *request)
{
	return request->ending == ENDING_COMPLETE && request->status == 200 && !request->failed &&
	       !known(request->left_ns) && request->choices_seen == 1;
}

static int64_t answered_ns(const struct request *request)
{
	return request->stream == 1 && known(request->written_ns) ? request->written_ns :
								    request->ended_ns;
}

static bool tokens_fit(const struct request *request, const struct group *group)
{
	const struct job *job = group->jobs;

	if (!is_answered(request) || job->next_in_group || !job->outputs ||
	    job->first.seen_ns > answered_ns(request))
		return false;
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

/* A job with no request that ttft saw, such as a transcription, puts the cohorts out of step. */
static bool cohort_holds(const struct request *request)
{
	return request->front_end->miscounted_ns < request->read_ns;
}

static bool passes(const struct request *request, const struct group *group, enum test test)
{
	return !group->claimed && group->front_end == request->front_end &&
	       group->submitted_ns >= request->read_ns &&
	       (test < TEST_COHORT || group->cohort == request->cohort || !cohort_holds(request)) &&
	       (test < TEST_STATE || state_fits(request, group)) &&
	       (test < TEST_TOKENS || tokens_fit(request, group));
}

static struct group *next_group(const struct search *search, const struct group *group)
{
	return search->by_key ? group->next_keyed : group->next;
}

/* Counts the groups that pass, and gives the one that was aborted first. */
static int count_passing(const struct search *search, enum test test, struct group **found)
{
	int count = 0;

	for (struct group *group = search->first; group; group = next_group(search, group))
		if (passes(search->request, group, test) &&
		    (!count++ || aborted_ns(group) < aborted_ns(*found)))
			*found = group;
	return count;
}

static bool has_rival(const struct search *search, const struct group *group, enum test test)
{
	for (const struct request *other = search->all; other; other = other->hh.next) {
		if (other == search->request || other->group || !known(other->read_ns) ||
		    !passes(other, group, test))
			continue;

		const struct group *named = request_named_groups(other, search->jobs);

		if (named ? named->keyed == group->keyed : !search->by_key)
			return true;
	}
	return false;
}

/* The unclaimed groups that have ended, in the order of their submission. */
struct ended {
	struct group *groups[MAX_ORDERED];
	bool fits[MAX_ORDERED];
	int count;
};

/* Whether some group fits both, and each that fits the other fits this request too. */
static bool is_twin(const struct ended *ended, const struct request *other)
{
	bool shares = false;

	for (int i = 0; i < ended->count; i++) {
		if (!passes(other, ended->groups[i], TEST_TOKENS))
			continue;
		if (!ended->fits[i])
			return false;
		shares = true;
	}
	return shares;
}

/* Of those that fit, the one that has those places in both orders. */
static struct group *group_at(const struct ended *ended, int submitted, int answered)
{
	struct group *group = NULL;

	for (int i = 0; i < ended->count && !group; i++)
		if (ended->fits[i] && !submitted--)
			group = ended->groups[i];
	for (int i = 0; i < ended->count && group; i++)
		answered -= ended->fits[i] &&
			    ended->groups[i]->jobs->answered_place < group->jobs->answered_place;
	return answered ? NULL : group;
}

/*
 * For replies that ended together, and that nothing else tells apart. A front end mostly submits in
 * the order in which it read, and mostly writes in that of the outputs. The two must agree.
 */
static struct group *find_by_order(const struct search *search, int count)
{
	const struct request *request = search->request;
	int read_before = 0, answered_before = 0;
	struct ended ended = {};

	for (struct group *group = search->first; group; group = next_group(search, group)) {
		if (!group->jobs->finish_reason && !known(group->jobs->aborted_ns))
			continue;
		if (group->cohort != request->cohort && cohort_holds(request))
			continue;
		if (ended.count == MAX_ORDERED)
			return NULL;
		ended.fits[ended.count] = passes(request, group, TEST_TOKENS);
		ended.groups[ended.count++] = group;
	}
	for (const struct request *other = search->all; other; other = other->hh.next) {
		if (other == request || other->group || !is_answered(other) ||
		    !is_twin(&ended, other))
			continue;
		count--;
		read_before += other->read_ns < request->read_ns;
		answered_before += answered_ns(other) < answered_ns(request);
	}
	return count == 1 ? group_at(&ended, read_before, answered_before) : NULL;
}

static enum join find_group(const struct search *search, struct group **group)
{
	const struct request *request = search->request;
	int count = count_passing(search, search->by_key ? TEST_POSSIBLE : TEST_COHORT, group);

	if (!count)
		return JOIN_NONE;
	/* One with no reply may never have been submitted, and the group be its retry's. */
	if (search->by_key && count == 1 &&
	    (request->response_id || !has_rival(search, *group, TEST_POSSIBLE)))
		return (*group)->shares_key ? JOIN_INFERRED : JOIN_EXACT;
	/* A closed cohort has a group for each request, so the only one left is this one's. */
	if (request->cohort != request->front_end->cohort && cohort_holds(request) &&
	    count_passing(search, TEST_COHORT, group) == 1)
		return JOIN_INFERRED;
	if (!search->by_key && is_answered(request) &&
	    (count = count_passing(search, TEST_TOKENS, group))) {
		if (count > 1)
			*group = find_by_order(search, count);
		return *group && !(*group)->contested ? JOIN_INFERRED : JOIN_AMBIGUOUS;
	}
	/* Of several aborts, the first is this client's if no other had left by then. */
	count = count_passing(search, TEST_STATE, group);
	if ((count == 1 || (count && known(request->left_ns))) && !(*group)->contested &&
	    !has_rival(search, *group, TEST_STATE))
		return JOIN_INFERRED;
	return JOIN_AMBIGUOUS;
}

/* Once this request has gone, nothing else would show that these groups may be its. */
static void contest(const struct search *search)
{
	struct group *group;
	enum test test = count_passing(search, TEST_TOKENS, &group) ? TEST_TOKENS : TEST_STATE;

	for (group = search->first; group; group = next_group(search, group))
		group->contested |= passes(search->request, group, test);
}

void request_join(struct request *request, struct jobs *jobs, const struct request *all, bool final)
{
	struct front_end *front_end = request->front_end;

	if (request->group || request->is_client || !known(request->read_ns) ||
	    (front_end->engine && !front_end->engine->key_of_response))
		return;

	struct search search = { request, all, jobs, request_named_groups(request, jobs), true };
	struct group *group = NULL;
	bool rejected = request->status >= 300;

	if (!search.first && final && !rejected && request->link_losses == front_end->link_losses)
		search = (struct search){ request, all, jobs, jobs->unclaimed, false };
	request->join = find_group(&search, &group);
	if (request->join == JOIN_EXACT || request->join == JOIN_INFERRED) {
		request->group = group;
		jobs_claim(jobs, group);
		/* It is too late to weigh whether they were kept back. */
		request->may_have_withheld |= final && group->jobs->outputs > 1 &&
					      group->jobs->second_seen_ns < request->written_ns;
		if (group->cohort != request->cohort)
			front_end->miscounted_ns =
				MAX(front_end->miscounted_ns, group->submitted_ns);
	} else if (final) {
		contest(&search);
		if (request->cohort == front_end->cohort)
			front_end_count_submitted(front_end); /* it never will be */
	}
}

void request_join_by_thread(struct request *all, struct jobs *jobs, const struct event *submit)
{
	struct job *job = jobs_find(jobs, submit->submit.id);
	struct request *last = NULL;

	for (struct request *request = all; request; request = request->hh.next)
		if (request->thread == submit->submit.thread &&
		    request->front_end->pid == submit->pid)
			last = request;
	/* Once it has been answered, the thread has gone on to something that gets no record. */
	if (!job || job->group->claimed || !last || last->group || known(last->status) ||
	    known(last->ended_ns))
		return;
	last->group = job->group;
	last->group->request_bytes = MAX(last->bytes, 0);
	last->join = JOIN_EXACT;
	jobs_claim(jobs, job->group);
}

static void disown(struct jobs *jobs, struct group *group, int64_t left_ns)
{
	group->left_ns = left_ns;
	for (const struct job *job = group->jobs; job; job = job->next_in_group)
		tenure_prolong(jobs, job);
}

void request_tell_of_leaving(struct request *request, struct jobs *jobs, const struct request *all)
{
	int64_t left_ns = request->left_ns;
	struct group *group = request->group;

	if (!known(left_ns) || request->told_of_leaving || request->is_client ||
	    !known(request->read_ns))
		return;
	if (!group && (group = request_named_groups(request, jobs)) &&
	    (group->shares_key || !passes(request, group, TEST_POSSIBLE)))
		group = NULL;
	request->told_of_leaving = group || request->cohort != request->front_end->cohort;
	if (group)
		disown(jobs, group, left_ns);
	if (group || !request->told_of_leaving || !cohort_holds(request))
		return;
	/* With no id, they are all nobody's once every client that could own one has left. */
	for (const struct request *other = all; other; other = other->hh.next) {
		if (other->group || other->front_end != request->front_end ||
		    other->cohort != request->cohort || other->is_client)
			continue;
		if (!known(other->left_ns))
			return;
		left_ns = MAX(left_ns, other->left_ns);
	}
	for (group = jobs->unclaimed; group; group = group->next)
		if (group->front_end == request->front_end && group->cohort == request->cohort)
			disown(jobs, group, left_ns);
}
