/*
 * Probes read structs whose layout is no ABI, so a new release can make them wrong without a sign.
 * A server that reports its own figures shows when that has happened.
 */
#include <stdlib.h>

#include "timeline/request.h"

/* The server can be preempted between reading its clock and reaching a probe. */
#define SLACK_NS (50 * NS_PER_MS)
#define SLACK_ONE_IN 5
#define MISREADS_IN_A_ROW 3

bool request_has_unseen_choices(const struct request *request)
{
	const struct engine *engine = request->front_end->engine;

	return request->choices_seen > 1 &&
	       (known(request->prompt_ns) || engine_has_calls_only(engine));
}

static bool agrees(const struct request *request, const struct job *job)
{
	if (!job || !job->outputs || !job->mark_count || job->missed_first)
		return false;
	/* The probes read a position, and an image can have more tokens than positions. */
	if ((known(request->cached_tokens) && request->cached_tokens < job->cached_tokens) ||
	    (known(request->output_tokens) && request->output_tokens != job->tokens))
		return false;
	return !known(request->prompt_ns) ||
	       llabs(job->first.stamp_ns - job->marks[0].stamp_ns - request->prompt_ns) <=
		       SLACK_NS + request->prompt_ns / SLACK_ONE_IN;
}

void request_check_probes(struct request *request)
{
	struct front_end *front_end = request->front_end;
	struct job *job = request->group ? group_job(request->group, UNKNOWN) : NULL;

	/* A router has the engine's functions, and never calls them. */
	if (!front_end->runs_jobs || !engine_has_calls_only(front_end->engine))
		return;

	/* Only a reply that ran to its end, with nothing lost, is a witness. */
	bool is_witness = request->ending == ENDING_COMPLETE && request->status == 200 &&
			  !request->failed && !known(request->left_ns) &&
			  request->output_tokens > 0 && !request_has_unseen_choices(request) &&
			  request->link_losses == front_end->link_losses &&
			  request->read_ns > front_end->linked_ns;
	bool is_wrong = is_witness && !agrees(request, job);

	if (is_witness)
		front_end->misreads = is_wrong ? front_end->misreads + 1 : 0;
	front_end->is_misread |= front_end->misreads == MISREADS_IN_A_ROW;
	if (job && is_witness && known(request->cached_tokens))
		job->cached_tokens = request->cached_tokens;
	if (job && (is_wrong || front_end->is_misread)) {
		job->missed_first = job->missed_some = true;
		request->withheld_ns = request->withheld_tokens = 0;
	}
}
