/* Weighs the evidence that joins a request to its jobs, in the order that join.h gives. */
#include "timeline/join/join.h"

#include <stdlib.h>

#include "timeline/join/by_tokens.h"
#include "timeline/request.h"

/* A key that more groups than this share is no evidence. */
#define MAX_GROUPS_WITH_KEY 64
/* A request whose record was made with no job may still be submitted for this long. */
#define LATE_JOB_NS (60 * NS_PER_S)
/* An unexplained abort this near to a client's leaving means that some departures go unseen. */
#define UNEXPLAINED_ABORT_NS NS_PER_S
/* A front end that is keeping up aborts a job within this time of its client's leaving. */
#define QUICK_ABORT_NS (20 * NS_PER_MS)
/* A front end that is keeping up submits a request within this time of reading it. */
#define QUICK_SUBMISSION_NS (200 * NS_PER_MS)

const char *const join_names[JOINS] = { NULL, "exact", "inferred", "ambiguous" };

/* Kept in jobs->client_ids under each id that a client has given. */
struct id_use {
	int64_t open, unjoined; /* requests with this id */
	int64_t given_up_ns;	/* when such a request last got its record with no job, or 0 */
};

static const char *header_id(const struct request *request)
{
	return request->header_id_is_used ? request->header_id : NULL;
}

static const char *client_id(const struct request *request)
{
	return header_id(request) ?: request->body_id;
}

static struct id_use *use_of(struct jobs *jobs, const char *id)
{
	return id ? lru_map_find(&jobs->client_ids, id, sizeof(struct id_use)) : NULL;
}

bool join_has_client_id(struct jobs *jobs, const char *id)
{
	return use_of(jobs, id);
}

void join_on_read(struct request *request, struct jobs *jobs)
{
	const char *id = client_id(request);

	request->join.cohort = cohorts_add_request(&request->front_end->cohorts, request->read_ns);
	if (id) {
		struct id_use *use =
			use_of(jobs, id) ?: lru_map_add(&jobs->client_ids, id, sizeof(*use));

		use->open++;
		use->unjoined++;
	}
	join_on_left(request, jobs);
}

static void count_out_of_connected(struct request *request)
{
	request->join.cohort->connected -= !request->join.is_counted_out;
	request->join.is_counted_out = true;
}

void join_on_left(struct request *request, const struct jobs *jobs)
{
	if (!known(request->left_ns) || !request->join.cohort || request->join.is_counted_out)
		return;
	count_out_of_connected(request);
	request->join.cohort->last_left_ns =
		MAX(request->join.cohort->last_left_ns, request->left_ns);
	departures_add(&request->front_end->departures, request->exchange, jobs->now_ns);
}

void join_on_abort(struct request *all, struct jobs *jobs, const struct event *abort)
{
	const struct job *job = jobs_find(jobs, abort->abort.id);
	struct group *group = job ? job->group : NULL;
	struct request *request = NULL;
	int64_t exchange;

	if (!group || group->claimed || group->is_of_other_api || known(group->aborted_ns))
		return;

	struct front_end *front_end = group->front_end;

	group_note_abort(group, abort->time_ns);
	/*
	 * After a token, an abort may be for a stop string, so it does not show that a client left.
	 */
	if (known(group->first_output_ns))
		return;

	bool is_explained = departures_take_abort(&front_end->departures, &exchange);

	if (exchange)
		HASH_FIND(hh, all, &exchange, sizeof(exchange), request);
	if (request && request->read_ns <= group->submitted_ns) {
		replace_string(&request->join.aborted_job_id, job->id);
		request->join.aborted_group = group->serial;
	} else if (request || !is_explained) {
		front_end->departures.unexplained_ns = abort->time_ns;
		cohorts_miscount(&front_end->cohorts, abort->time_ns);
	}
}

static void claim(struct request *request, struct jobs *jobs, struct group *group, enum join join)
{
	struct front_end *front_end = request->front_end;
	struct id_use *use = use_of(jobs, client_id(request));

	request->join.group = group;
	request->join.how = join;
	if (!known(request->left_ns))
		departures_forget_before(&front_end->departures, request->read_ns);
	if (request->join.cohort) {
		count_out_of_connected(request);
		cohorts_join(&front_end->cohorts, request->join.cohort, group->cohort,
			     jobs->now_ns);
		if (use)
			use->unjoined--;
	}
	group_claim(&jobs->groups, group);
	group_note_request(jobs, group, request->exchange, request->bytes, request->prompt_number);
}

/* What the reply shows about whether a request that has no job was ever submitted. */
static enum submission submission_of(const struct request *request)
{
	if (request->status / 100 == 3 || request->status / 100 == 4)
		return NEVER_SUBMITTED;
	return request->join.how == JOIN_AMBIGUOUS && request_had_token(request) ?
		       SURELY_SUBMITTED :
		       MAYBE_SUBMITTED;
}

void join_forget(struct request *request, struct jobs *jobs)
{
	struct id_use *use = request->join.cohort ? use_of(jobs, client_id(request)) : NULL;
	enum submission submission = submission_of(request);
	const struct engine_traits *traits = request_traits(request);
	int choices = __builtin_popcountll(request->choices_seen);

	if (request->join.cohort && !request->join.group) {
		if (submission == NEVER_SUBMITTED)
			count_out_of_connected(request);
		cohorts_give_up(&request->front_end->cohorts, request->join.cohort, submission,
				jobs->now_ns);
	}
	if (request->join.cohort && traits->choices_have_own_keys && choices > 1)
		cohorts_explain_surplus(&request->front_end->cohorts,
					choices - 1 + traits->extra_jobs, jobs->now_ns);
	cohort_release(request->join.cohort);
	free(request->join.aborted_job_id);
	if (!use)
		return;
	use->unjoined -= !request->join.group;
	if (!request->join.group && submission != NEVER_SUBMITTED && request->front_end->runs_jobs)
		use->given_up_ns = jobs->now_ns;
	if (--use->open <= 0 &&
	    (!use->given_up_ns || jobs->now_ns - use->given_up_ns > LATE_JOB_NS))
		lru_map_remove(&jobs->client_ids, client_id(request));
}

struct group *join_named_groups(const struct request *request, const struct jobs *jobs)
{
	const struct engine_traits *traits = request_traits(request);
	struct group *groups = NULL;

	if (traits->key_of_response && request->response_id)
		return job_groups_with_key(&jobs->groups,
					   traits->key_of_response(request->response_id));
	if (!traits->uses_client_ids)
		return NULL;
	if (header_id(request))
		groups = job_groups_with_key(&jobs->groups, request->header_id);
	return groups || !request->body_id ? groups :
					     job_groups_with_key(&jobs->groups, request->body_id);
}

/* Whether another request with no job has this key as its id, or had it lately. */
static bool is_key_contested(const struct request *request, struct jobs *jobs, const char *key)
{
	const struct id_use *use = use_of(jobs, key);
	bool is_own = client_id(request) && !strcmp(client_id(request), key);

	return use && (use->unjoined > is_own ||
		       (use->given_up_ns && request->read_ns - use->given_up_ns < LATE_JOB_NS));
}

static bool may_own(const struct request *request, const struct group *group)
{
	/* A job with no token is aborted only after its client has left. */
	bool was_aborted_sooner = known(group->aborted_ns) && !known(group->first_output_ns) &&
				  group->aborted_ns < request->left_ns;

	return !group->claimed && group->front_end == request->front_end &&
	       group->submitted_ns >= request->read_ns && !was_aborted_sooner;
}

/* named is the newest of the groups whose key the request's id gives, or NULL. */
static struct group *find_by_id(const struct request *request, struct jobs *jobs,
				struct group *named)
{
	struct group *found = NULL;
	int searched = 0;

	for (struct group *group = named; group && group->submitted_ns >= request->read_ns;
	     group = group->next_with_key) {
		if (++searched > MAX_GROUPS_WITH_KEY || (found && may_own(request, group)))
			return NULL;
		found = may_own(request, group) ? group : found;
	}
	/*
	 * If the engine had refused the request, the job would have ended. So this job is
	 * another's.
	 */
	if (found && submission_of(request) == NEVER_SUBMITTED && !job_has_ended(found->jobs))
		return NULL;
	/*
	 * A request with no token may never have been submitted, and the group may be its retry's.
	 */
	if (found && !request_had_token(request) &&
	    is_key_contested(request, jobs, group_key(found)))
		return NULL;
	return found;
}

static struct group *find_by_abort(const struct request *request, const struct jobs *jobs)
{
	const struct job *job =
		request->join.aborted_job_id ? jobs_find(jobs, request->join.aborted_job_id) : NULL;

	if (!job || job->group->serial != request->join.aborted_group ||
	    !may_own(request, job->group) ||
	    request->front_end->departures.unexplained_ns > request->left_ns - UNEXPLAINED_ABORT_NS)
		return NULL;

	const struct cohorts *cohorts = &request->front_end->cohorts;
	bool is_quick = job->group->aborted_ns - request->left_ns <= QUICK_ABORT_NS;

	return is_quick || (cohorts->has_been_confirmed &&
			    cohort_is_sure(cohorts, request->join.cohort)) ?
		       job->group :
		       NULL;
}

static struct group *find_by_elimination(const struct request *request)
{
	const struct cohorts *cohorts = &request->front_end->cohorts;
	const struct cohort *cohort = request->join.cohort;
	struct group *group = cohort->groups;

	if (!cohort_is_sure(cohorts, cohort) || !cohort->is_closed || cohort->requests != 1 ||
	    !group || group->next_in_cohort || !may_own(request, group))
		return NULL;
	/*
	 * If the front end had a backlog when the trace began, it is submitting requests that ttft
	 * never saw. So until a cohort has been confirmed, trust this only if the front end is
	 * keeping up.
	 */
	if (!cohorts->has_been_confirmed &&
	    (group->submitted_ns - request->read_ns > QUICK_SUBMISSION_NS ||
	     (cohorts->open && cohorts->open->groups)))
		return NULL;
	return known(group->aborted_ns) && group->aborted_ns < request->left_ns ? NULL : group;
}

/* Tries the abort and elimination, which must not disagree. */
static struct group *find_by_counting(const struct request *request, struct jobs *jobs,
				      const struct group *named)
{
	struct group *aborted = find_by_abort(request, jobs), *last = find_by_elimination(request);
	struct group *group = aborted ?: last;

	if (!group || (last && last != group) ||
	    (named ? named->key_entry != group->key_entry :
		     join_has_client_id(jobs, group_key(group))))
		return NULL;
	if (group->cohort != request->join.cohort &&
	    cohort_is_sure(&request->front_end->cohorts, request->join.cohort))
		return NULL;
	return group;
}

/* Whether some unclaimed group could be the request's. */
static bool has_candidates(const struct request *request, const struct jobs *jobs)
{
	if (!request->front_end->runs_jobs)
		return false;
	if (cohort_is_sure(&request->front_end->cohorts, request->join.cohort)) {
		const struct group *oldest = request->join.cohort->groups;

		return oldest && oldest->prev_in_cohort->submitted_ns >= request->read_ns;
	}
	return jobs->groups.unclaimed &&
	       jobs->groups.unclaimed->prev->submitted_ns >= request->read_ns;
}

static bool can_be_joined(const struct request *request)
{
	return !request->join.group && request->join.cohort &&
	       !request_traits(request)->joins_by_thread;
}

static bool join_by_id(struct request *request, struct jobs *jobs, struct group *named)
{
	struct group *group = find_by_id(request, jobs, named);

	if (!group || (group->shares_key && request_spans_channel_loss(request)))
		return false;
	claim(request, jobs, group, group->shares_key ? JOIN_INFERRED : JOIN_EXACT);
	return true;
}

void join_at_first_token(struct request *request, struct jobs *jobs)
{
	struct group *named = join_named_groups(request, jobs), *group;

	if (can_be_joined(request) && named && !join_by_id(request, jobs, named) &&
	    !request_spans_channel_loss(request) &&
	    groups_fitting_tokens(request, jobs, named, NULL, &group) == 1)
		claim(request, jobs, group, JOIN_INFERRED);
}

static void infer(struct request *request, struct jobs *jobs, const struct group *named,
		  const struct request *closing)
{
	struct group *group = NULL;
	int count = 0;

	if (request_had_token(request))
		count = groups_fitting_tokens(request, jobs, named, closing, &group);
	if (count != 1)
		group = find_by_counting(request, jobs, named);
	if (group)
		claim(request, jobs, group, JOIN_INFERRED);
	else if (count || has_candidates(request, jobs))
		request->join.how = JOIN_AMBIGUOUS;
}

void join_at_end(struct request *request, struct jobs *jobs, const struct request *closing)
{
	if (!can_be_joined(request))
		return;

	struct group *named = join_named_groups(request, jobs);
	/* If the request had been submitted, its id would name a group. */
	bool has_no_job = !named && client_id(request) && !request_had_token(request) &&
			  request_traits(request)->uses_client_ids;

	if (!join_by_id(request, jobs, named) && !has_no_job && request->status < 300 &&
	    !request_spans_channel_loss(request))
		infer(request, jobs, named, closing);
	if (request->join.group)
		withheld_note_late_join(request);
}

void join_by_thread(struct request *all, struct jobs *jobs, const struct event *submit)
{
	const struct job *job = jobs_find(jobs, submit->submit.id);
	struct request *last = NULL;

	for (struct request *request = all; request; request = request->hh.next)
		if (request->thread == submit->submit.thread &&
		    request->front_end->pid == submit->pid)
			last = request;
	/* Once its last request is answered, the thread is on a call that gets no record. */
	if (!job || job->group->claimed || !last || last->join.group || known(last->status) ||
	    known(last->ended_ns))
		return;
	claim(last, jobs, job->group, JOIN_EXACT);
}

void join_without_http(struct request *request, struct jobs *jobs, struct group *group)
{
	request->join.group = group;
	group_claim(&jobs->groups, group);
	group_note_request(jobs, group, request->exchange, request->bytes, request->prompt_number);
}

void join_abandon_jobs(struct request *request, struct jobs *jobs)
{
	struct cohort *cohort = request->join.cohort;

	if (!known(request->left_ns) || request->join.jobs_are_abandoned || !cohort)
		return;

	struct group *group =
		request->join.group ?: find_by_id(request, jobs, join_named_groups(request, jobs));

	if (group) {
		request->join.jobs_are_abandoned = true;
		group_abandon(jobs, group, request->left_ns);
		return;
	}
	/*
	 * With no id to go by, a cohort's groups are abandoned once all of its clients have left.
	 */
	if (!cohort->is_closed || cohort->connected || cohort->is_abandoned ||
	    !cohort_is_sure(&request->front_end->cohorts, cohort))
		return;
	cohort->is_abandoned = true;
	for (group = cohort->groups; group; group = group->next_in_cohort)
		group_abandon(jobs, group, cohort->last_left_ns);
}
