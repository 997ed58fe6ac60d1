/* Opens and ends the requests that have no HTTP exchange. */
#include "timeline/embedded.h"

/* The probe on the send can run after the engine has taken the request in. */
#define SEND_PROBE_LAG_NS (50 * NS_PER_MS)

struct request *embedded_open(struct jobs *jobs, const struct event *submit)
{
	const struct job *job = jobs_find(jobs, submit->submit.id);
	struct group *group = job ? job->group : NULL;

	if (!group || group->claimed || group->front_end->serves ||
	    !group->front_end->engine->traits.runs_without_http)
		return NULL;

	struct event opening = { EVENT_REQUEST, submit->time_ns, -group->serial,
				 .request = { .arrived_ns = UNKNOWN,
					      .first_read_ns = submit->time_ns } };
	struct request *request = request_new(&opening, group->front_end);

	request->read_ns = submit->time_ns - SEND_PROBE_LAG_NS;
	request->body_id = xstrdup(group_key(group));
	request->may_have_had_http =
		jobs->lost_until_ns && submit->time_ns - jobs->lost_until_ns < LONG_PREPROCESS_NS;
	join_without_http(request, jobs, group);
	return request;
}

void embedded_check(struct request *request)
{
	int64_t ended_ns = UNKNOWN, tokens = 0;
	bool is_aborted = false;

	for (const struct job *job = request->join.group->jobs; job; job = job->next_in_group) {
		if (!job_has_ended(job) && request_spans_channel_loss(request)) {
			request->ended_ns = MAX(request->seen_ns, job->last.seen_ns);
			request->ending = ENDING_LOST;
		}
		if (!job_has_ended(job))
			return;
		ended_ns = MAX(ended_ns, job->finish_reason ? job->ended_ns : job->aborted_ns);
		request->failed |= job->finish_reason && !strcmp(job->finish_reason, "error");
		is_aborted |= !job->finish_reason;
		tokens += job->tokens;
	}
	request->ended_ns = ended_ns;
	request->ending = ENDING_COMPLETE;
	/*
	 * After a token, an abort may be for a stop string, so it does not show that the caller
	 * left.
	 */
	if (is_aborted && tokens)
		replace_string(&request->finish_reason, "abort");
	else if (is_aborted)
		request->left_ns = ended_ns;
}
