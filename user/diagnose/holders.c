/* Searches the history of jobs for those that a request was deferred for, or that pinned blocks. */
#include "diagnose/holders.h"

#include "diagnose/waiting.h"

#define MOST_JOBS_SEARCHED 1024
/* Whatever a job had pinned is free once the usage is under this, in parts per million. */
#define EMPTY_KV_PPM 1000

static bool keeps_out(const struct request_context *context, const struct interval *job)
{
	if (context->deferral == DEFERRAL_BATCHING)
		return true;
	return context->deferral == DEFERRAL_LORA && job->job.has_adapter &&
	       (!job->job.adapter_key || job->job.adapter_key != context->job->adapter_key);
}

struct buffer deferral_holders(const struct request_context *context)
{
	int64_t from_ns = context->deferred_from_ns, until_ns = context->deferred_until_ns;
	struct buffer holders = {};

	if (!known(from_ns))
		return holders;
	FOR_EACH_RUNNING (job, &context->jobs->job_intervals, from_ns, until_ns)
		if (context_is_other_job(context, job) && keeps_out(context, job) &&
		    overlap_ns(from_ns, until_ns, job->from_ns, job->job.ended_ns) >= NS_PER_MS)
			buffer_append(&holders, job, sizeof(*job));
	return holders;
}

struct buffer pinned_block_holders(const struct request_context *context)
{
	const struct interval_log *jobs = &context->jobs->job_intervals;
	int64_t last = interval_log_first_from(jobs, context->marks[STARTED]) - 1;
	struct buffer holders = {};
	const struct interval *job;

	if (!waited_for_pinned_blocks(context))
		return holders;
	for (int64_t index = last;
	     index > last - MOST_JOBS_SEARCHED && (job = interval_log_at(jobs, index)); index--) {
		const struct step *ended =
			context_step_after(context, job->job.ended_ns - NS_PER_MS);

		if (!context_is_other_job(context, job) || !ended)
			continue;

		const struct step *before =
			steps_before(&context->jobs->steps, context->rank, ended->stamp_ns);

		if (ended->kv_usage_ppm < EMPTY_KV_PPM)
			break;
		if (!before || ended->kv_usage_ppm >= before->kv_usage_ppm)
			buffer_append(&holders, job, sizeof(*job));
	}
	return holders;
}
