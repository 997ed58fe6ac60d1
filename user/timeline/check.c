/* Compares a request's jobs with its reply, and counts the disagreements. */
#include "timeline/check.h"

#include <stdlib.h>

#include "timeline/request.h"

/* The server can be preempted between reading its clock and reaching a probe. */
#define SLACK_NS (50 * NS_PER_MS)
#define SLACK_ONE_IN 5
#define MISREADS_IN_A_ROW 3

/* Only a reply that ended normally, with nothing lost, can be compared. */
static bool is_checkable(const struct request *request)
{
	return request_ended_normally(request) && !request_has_unseen_choices(request) &&
	       !request_spans_channel_loss(request);
}

static bool probes_agree(const struct request *request, const struct job *job)
{
	if (!job || !job->outputs || !job->mark_count || job->missed_first)
		return false;
	/*
	 * The uprobes read a position in the KV cache, and an image has more tokens than positions.
	 */
	if ((known(request->cached_tokens) && request->cached_tokens < job->cached_tokens) ||
	    (known(request->output_tokens) && request->output_tokens != job->tokens))
		return false;
	return !known(request->prompt_ns) ||
	       llabs(job->first.stamp_ns - job->marks[0].stamp_ns - request->prompt_ns) <=
		       SLACK_NS + request->prompt_ns / SLACK_ONE_IN;
}

static void check_probes(struct request *request)
{
	struct reading_check *reading = &request->front_end->reading;

	if (!is_checkable(request) || request->output_tokens <= 0 ||
	    request->read_ns <= request->front_end->channel_found_ns)
		return;
	request->check.is_misread = !probes_agree(
		request, request->join.group ? group_job(request->join.group, UNKNOWN) : NULL);
	reading->misreads = request->check.is_misread ? reading->misreads + 1 : 0;
	reading->is_misread |= reading->misreads == MISREADS_IN_A_ROW;
}

/* What the engine reported, summed over the jobs of one request. */
struct totals {
	int jobs;
	int64_t prompt_tokens, cached_tokens, output_tokens;
	bool saw_all_outputs;
	bool all_hit_limit, lacks_scheduled_mark;
};

static void add_up(int64_t *sum, int64_t part)
{
	*sum = known(*sum) && known(part) ? *sum + part : UNKNOWN;
}

static struct totals totals_of(const struct group *group)
{
	struct totals totals = { .saw_all_outputs = true, .all_hit_limit = true };

	for (const struct job *job = group->jobs; job; job = job->next_in_group) {
		totals.jobs++;
		totals.saw_all_outputs &= job->outputs && !job->missed_some;
		totals.output_tokens += job->tokens;
		/* Some engines say that a job has ended, and not why. */
		totals.all_hit_limit &=
			job->finish_reason &&
			(!*job->finish_reason || !strcmp(job->finish_reason, "length"));
		totals.lacks_scheduled_mark |=
			job->mark_count && !known(job_mark_ns(job, MARK_SCHEDULED));
		if (job->sample)
			continue;
		add_up(&totals.prompt_tokens, job->prompt_tokens);
		add_up(&totals.cached_tokens, job->cached_tokens);
	}
	return totals;
}

static bool says_length(const char *reason)
{
	return reason && (!strcmp(reason, "length") || !strcmp(reason, "max_tokens"));
}

static bool hit_token_limit(const struct request *request, const struct totals *totals)
{
	return totals->jobs == 1 && says_length(request->finish_reason);
}

static bool events_agree(const struct request *request, const struct totals *totals,
			 const struct jobs *jobs)
{
	const struct front_end *front_end = request->front_end;

	if (totals->lacks_scheduled_mark ||
	    (hit_token_limit(request, totals) && !totals->all_hit_limit))
		return false;
	return !front_end->engine->traits.marks_come_with_steps || !front_end->sends_marks ||
	       jobs->steps.rank_count;
}

/*
 * The reply's count can be the lower: the engine runs on after a stop string, and a stop word's
 * tokens are left out of the reply.
 */
static bool output_counts_agree(const struct request *request, const struct totals *totals)
{
	return hit_token_limit(request, totals) ? request->output_tokens == totals->output_tokens :
						  request->output_tokens <= totals->output_tokens;
}

static bool differ(int64_t a, int64_t b)
{
	return known(a) && known(b) && a != b;
}

static bool prompt_agrees(const struct request *request, const struct totals *totals)
{
	/* A decode server reports the hits of the prefill server's cache. */
	return !differ(request->prompt_tokens, totals->prompt_tokens) &&
	       (request->join.group->jobs->role == JOB_DECODE || totals->jobs > 1 ||
		!differ(request_cached_tokens(request), totals->cached_tokens));
}

/* A reply with no usage is no evidence about the counts, so it leaves their tallies alone. */
static void check_channel(struct request *request, const struct jobs *jobs)
{
	struct reading_check *reading = &request->front_end->reading;

	if (!request->join.group || !is_checkable(request) ||
	    request_has_unmatched_choices(request))
		return;

	struct totals totals = totals_of(request->join.group);

	if (!totals.saw_all_outputs || totals.jobs != __builtin_popcountll(request->choices_seen))
		return;
	reading->misreads = events_agree(request, &totals, jobs) ? 0 : reading->misreads + 1;
	request->check.is_misread = reading->misreads;
	if (known(request->output_tokens)) {
		reading->count_misreads =
			output_counts_agree(request, &totals) ? 0 : reading->count_misreads + 1;
		request->check.is_misread |= reading->count_misreads > 0;
	}
	reading->is_misread = MAX(reading->misreads, reading->count_misreads) >= MISREADS_IN_A_ROW;
	if (known(request->prompt_tokens))
		reading->prompt_misreads =
			prompt_agrees(request, &totals) ? 0 : reading->prompt_misreads + 1;
}

/*
 * On an engine that uses clients' ids, a reply's id always names a job. If none ever has, the ids
 * are being misread.
 */
static void check_ids(struct request *request, const struct jobs *jobs)
{
	struct reading_check *reading = &request->front_end->reading;

	if (!request_traits(request)->uses_client_ids || !request->response_id)
		return;
	reading->ids_have_matched |= join_named_groups(request, jobs) != NULL;
	request->check.is_misread |= !reading->ids_have_matched && is_checkable(request) &&
				     request->join.how == JOIN_AMBIGUOUS;
}

void check_reading(struct request *request, const struct jobs *jobs)
{
	const struct front_end *front_end = request->front_end;

	/* A server that only routes requests has the engine's functions, but never calls them. */
	if (!front_end->runs_jobs || !front_end->engine->name)
		return;
	if (request_traits(request)->job_source == FROM_UPROBES)
		check_probes(request);
	else
		check_channel(request, jobs);
	check_ids(request, jobs);
	request->check.is_misread |= front_end->reading.is_misread;
	request->check.prompt_is_misread = front_end->reading.prompt_misreads;
	if (!request->join.group || !request->check.is_misread)
		return;
	jobs_distrust(request->join.group);
	withheld_discard(request);
}
