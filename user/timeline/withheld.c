/* Tells tokens that the server kept back from those that a stalled front end was late to write. */
#include "timeline/withheld.h"

#include "base/warm.h"
#include "timeline/request.h"

/* A front end can be preempted for this long between a preamble and the token that goes with it. */
#define MIN_WITHHELD_NS NS_PER_MS

/* Call this when the first token is written. */
static void estimate_withheld(struct request *request, const struct job *job)
{
	int64_t since_ns;

	if (job->outputs < 2 || job->missed_some)
		return;
	/* The engine itself kept the tokens back, and sent them all together. */
	if (request_traits(request)->hides_steps && job->last.seen_ns == job->first.seen_ns) {
		request->withheld.ns = job->last.stamp_ns - job->first.stamp_ns;
		request->withheld.tokens = job->tokens - 1;
		return;
	}
	if (request->front_end->writes.caught_up_ns > job->first.stamp_ns)
		since_ns = job->first.seen_ns; /* it has written a later step's token */
	else if (request->withheld.preamble_ns >= job->first.seen_ns)
		since_ns = request->withheld.preamble_ns; /* it answered the first output */
	else
		since_ns = UNKNOWN;

	/*
	 * Most APIs answer a first output at once, so writing nothing means a stall. Some servers
	 * do not, and the Responses API writes nothing until its parser knows what kind the tokens
	 * are.
	 */
	bool may_write_nothing =
		request_uses_responses_api(request) ||
		(request_traits(request)->may_skip_empty_outputs && !known(since_ns));

	if (!known(since_ns) || job->last.seen_ns - since_ns < MIN_WITHHELD_NS) {
		request->withheld.is_possible =
			may_write_nothing &&
			job->last.seen_ns - job->first.seen_ns >= MIN_WITHHELD_NS;
		return;
	}
	/* A front end that took longer than this over the preamble may just be slow. */
	if (since_ns == request->withheld.preamble_ns &&
	    job->last.seen_ns - since_ns < request->withheld.preamble_lag_ns) {
		request->withheld.is_possible = true;
		return;
	}
	if (request_uses_responses_api(request))
		since_ns = job->first.seen_ns;
	request->withheld.ns = job->last.seen_ns - since_ns;
	request->withheld.tokens = job->last.tokens_before;
}

void withheld_take_preamble(struct request *request, int64_t now_ns, const struct jobs *jobs)
{
	if (known(request->withheld.preamble_ns))
		return;

	const struct group *group = request->join.group ?: join_named_groups(request, jobs);
	const struct job *job = group ? group_job(group, UNKNOWN) : NULL;

	if (!job || !job->outputs)
		return;
	request->withheld.preamble_ns = now_ns;
	request->withheld.preamble_lag_ns = now_ns - job->last.seen_ns;
}

void withheld_take_token(struct request *request, bool is_first)
{
	const struct job *job =
		request->join.group ? group_job(request->join.group, request->choice) : NULL;

	if (job) {
		warm_use(request->join.group, sizeof(struct group));
		warm_use(job, sizeof(*job));
	}
	if (job && is_first && !request->join.group->choices_are_unmatched)
		estimate_withheld(request, job);
	/* With one chunk for each output so far, this chunk must be from the newest output. */
	if (job && job->outputs == request->chunks && !job->missed_some)
		request->front_end->writes.caught_up_ns =
			MAX(request->front_end->writes.caught_up_ns, job->last.stamp_ns);
}

void withheld_note_late_join(struct request *request)
{
	const struct job *job = request->join.group->jobs;

	request->withheld.is_possible |=
		job->outputs > 1 && job->second_seen_ns < request->written_ns;
}

void withheld_discard(struct request *request)
{
	request->withheld.ns = request->withheld.tokens = 0;
}
