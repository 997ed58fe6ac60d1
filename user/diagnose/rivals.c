#include "diagnose/rivals.h"

#include <stdlib.h>

static int by_request_and_start(const void *a, const void *b)
{
	const struct interval *left = a, *right = b;

	if (left->job.group != right->job.group)
		return left->job.group < right->job.group ? -1 : 1;
	return (left->from_ns > right->from_ns) - (left->from_ns < right->from_ns);
}

/* Jobs come in the order of their starts, so time that two of them share is counted once. */
static void extend(struct presence *presence, const struct request_context *context,
		   const struct interval *job, int64_t from_ns, int64_t until_ns)
{
	if (!context_overlap_ns(context, SUBMITTED, SAMPLED, from_ns, until_ns))
		return;

	int64_t new_from_ns = MAX(from_ns, presence->until_ns);

	presence->in_wait_ns += context_waited_ns(context, new_from_ns, until_ns);
	presence->in_prefill_ns +=
		context_overlap_ns(context, STARTED, SAMPLED, new_from_ns, until_ns);
	if (!presence->jobs++)
		presence->from_ns = from_ns;
	presence->until_ns = MAX(presence->until_ns, until_ns);
	presence->tokens += job->job.tokens;
}

static void add_job(struct rival *rival, const struct request_context *context,
		    const struct interval *job)
{
	extend(&rival->prefilling, context, job, job->from_ns, job->until_ns);
	extend(&rival->running, context, job, job->from_ns, job->job.ended_ns);
	if (known(job->job.left_ns))
		extend(&rival->abandoned, context, job, MAX(job->job.left_ns, job->from_ns),
		       job->job.ended_ns);
	rival->tokens_are_guess |= job->job.tokens_are_guess;
	rival->start_is_guess |= job->job.start_is_guess;
}

struct buffer rivals_of(const struct request_context *context, struct buffer *jobs)
{
	const struct presence absent = { UNKNOWN, UNKNOWN };
	struct buffer rivals = {};
	struct rival *rival = NULL;

	if (jobs->size)
		qsort(jobs->data, ITEM_COUNT(struct interval, jobs), sizeof(struct interval),
		      by_request_and_start);
	FOR_EACH_ITEM (const struct interval, job, jobs) {
		if (!rival || rival->group != job->job.group) {
			buffer_append(&rivals,
				      &(struct rival){ job->job.group, absent, absent, absent },
				      sizeof(*rival));
			rival = (struct rival *)(rivals.data + rivals.size) - 1;
		}
		add_job(rival, context, job);
	}
	buffer_free(jobs);
	return rivals;
}
