/* Dates each prompt's use of the cache from its job, or failing that from its request. */
#include "timeline/cache/uses.h"

#include "timeline/request.h"

static int64_t prompt_of(const struct job *job)
{
	return job->prompt_number ?: job->group->prompt_number;
}

/* An engine on another host has a clock of its own, so a stamp is kept to when it can have been. */
static int64_t to_host_ns(const struct jobs *jobs, const struct job *job, int64_t stamp_ns,
			  int64_t otherwise_ns)
{
	int64_t time_ns = stamp_ns - jobs->steps.clock_offset_ns;

	return known(stamp_ns) && time_ns >= job->submitted_ns && time_ns <= job->last.seen_ns ?
		       time_ns :
		       otherwise_ns;
}

static struct cache_start start_of(const struct jobs *jobs, const struct job *job)
{
	return (struct cache_start){
		.rank = job->rank,
		.started_ns =
			to_host_ns(jobs, job, job_mark_ns(job, MARK_SCHEDULED), job->submitted_ns),
		.first_token_ns = to_host_ns(jobs, job, job->first.stamp_ns, job->first.seen_ns),
		.cached_tokens = job->cached_tokens,
		.prompt_tokens = job->prompt_tokens,
	};
}

void cache_use_output(struct jobs *jobs, const struct job *job, int64_t tokens)
{
	int64_t number = prompt_of(job);

	if (!number)
		return;
	if (job->outputs == 1)
		cache_history_start(&jobs->cache, number, start_of(jobs, job));
	cache_history_add_output(&jobs->cache, number, tokens,
				 to_host_ns(jobs, job, job->last.stamp_ns, job->last.seen_ns));
}

void cache_use_end_job(struct jobs *jobs, const struct job *job)
{
	cache_history_end(&jobs->cache, job->prompt_number);
}

static const struct job *first_job(const struct request *request)
{
	return request->join.group ? group_job(request->join.group, UNKNOWN) : NULL;
}

void cache_use_start_request(struct jobs *jobs, const struct request *request)
{
	const struct job *job = request->prompt_number ? first_job(request) : NULL;
	int64_t first_ns = known(request->written_ns) ? request->written_ns : request->ended_ns;
	bool has_token = known(request->written_ns) || request->output_tokens > 0;

	for (const struct job *each = request->join.group ? request->join.group->jobs : NULL; each;
	     each = each->next_in_group)
		cache_history_describe(&jobs->cache, each->prompt_number, request->exchange,
				       UNKNOWN, UNKNOWN);
	if (job && job->outputs)
		cache_history_start(&jobs->cache, request->prompt_number, start_of(jobs, job));
	else if (has_token && jobs->steps.rank_count <= 1)
		cache_history_start(&jobs->cache, request->prompt_number,
				    (struct cache_start){ steps_only_rank(&jobs->steps),
							  request->read_ns, first_ns, UNKNOWN,
							  UNKNOWN });
}

void cache_use_end_request(struct jobs *jobs, const struct request *request)
{
	const struct past_prompt *prompt = cache_history_find(&jobs->cache, request->prompt_number);

	cache_use_start_request(jobs, request);
	if (!prompt)
		return;

	const struct job *job = first_job(request);

	/* Its job has counted the tokens that came after the two were joined. */
	cache_history_add_output(&jobs->cache, request->prompt_number,
				 MAX(request->output_tokens, request->all_chunks) -
					 prompt->output_tokens,
				 job && job->outputs ? job->last.seen_ns : request->last_chunk_ns);
	cache_history_end(&jobs->cache, request->prompt_number);
}
