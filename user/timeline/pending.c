/* Looks through the open requests and the live jobs. */
#include "timeline/pending.h"

#include "timeline/jobs.h"
#include "timeline/request.h"

const char *const wait_stage_names[WAIT_STAGES] = { "socket", "frontend", "engine", "upstream",
						    "server" };

static void note_wait(struct pending *pending, int64_t ns, enum wait_stage stage)
{
	if (ns <= pending->oldest_wait_ns)
		return;
	pending->oldest_wait_ns = ns;
	pending->stage = stage;
}

static void take_steps(struct pending *pending, const struct steps *steps)
{
	for (int64_t rank = 0, seen = 0; seen < steps->rank_count; rank++) {
		const struct step *step = steps_before(steps, rank, INT64_MAX);

		seen += steps->ranks[rank] != NULL;
		if (!step)
			continue;
		pending->running = MAX(pending->running, 0) + step->running;
		if (known(step->waiting))
			pending->queued = MAX(pending->queued, 0) + step->waiting;
		pending->kv_usage_ppm = MAX(pending->kv_usage_ppm, step->kv_usage_ppm);
	}
}

/* A reply that is not streamed shows its first token only here. */
static void take_jobs(struct pending *pending, const struct jobs *jobs)
{
	int64_t live = 0, since_ns = INT64_MAX;

	for (const struct job *job = jobs->by_id; job; job = job->hh.next) {
		if (job->stage == JOB_IS_OVER || job_is_released(job) || !job_saw_all_outputs(job))
			continue;
		live++;
		since_ns = MIN(since_ns, job->submitted_ns);
		if (job->stage != JOB_HAS_NO_TOKEN)
			continue;
		pending->waiting += job == job->group->jobs;
		note_wait(pending, jobs->now_ns - job->submitted_ns, STAGE_ENGINE);
	}
	take_steps(pending, &jobs->steps);
	if (live)
		pending->silent_ns = jobs->now_ns - MAX(since_ns, jobs->last_output_ns);
	/* An engine reports its queue with its steps, so the report goes stale when they stop. */
	if (jobs->groups.last_serial &&
	    (!known(pending->queued) || pending->silent_ns > NS_PER_S)) {
		pending->running = jobs->in_stage[JOB_HAS_TOKEN];
		pending->queued = jobs->in_stage[JOB_HAS_NO_TOKEN];
	}
}

/* A request is joined to its job only at its first token, so this goes by the oldest job's wait. */
static enum wait_stage stage_of(const struct request *request, int64_t wait_ns, int64_t engine_ns)
{
	if (request->is_client)
		return STAGE_UPSTREAM;
	if (2 * engine_ns >= wait_ns)
		return STAGE_ENGINE;
	return request->front_end->runs_jobs ? STAGE_FRONTEND : STAGE_SERVER;
}

/* A reply that is not streamed hides its first token, but it has none if the engine gave none. */
static bool shows_its_wait(const struct request *request, const struct jobs *jobs,
			   bool engine_is_idle)
{
	return request->stream == 1 || (request->front_end->runs_jobs && engine_is_idle &&
					jobs->last_output_ns < request->read_ns);
}

struct pending pending_of(const struct request *open, const struct jobs *jobs)
{
	struct pending pending = { .first_ns = open ? open->seen_ns : jobs->now_ns,
				   .running = UNKNOWN,
				   UNKNOWN,
				   UNKNOWN,
				   UNKNOWN };
	int64_t requests_waiting = 0, upstream_ns = 0;

	take_jobs(&pending, jobs);

	int64_t engine_ns = pending.oldest_wait_ns;

	for (const struct request *request = open; request; request = request->hh.next) {
		int64_t start_ns = request_start_ns(request);
		int64_t wait_ns = jobs->now_ns - (known(start_ns) ? start_ns : request->seen_ns);

		if (known(request->left_ns) || known(request->ended_ns))
			continue;
		if (request->forwarding.is_call) {
			upstream_ns = MAX(upstream_ns, known(request->written_ns) ? 0 : wait_ns);
			continue;
		}
		pending.open++;
		/* A client that is slow to send is not the server's trouble. */
		if (!known(request->read_ns) ||
		    !shows_its_wait(request, jobs, !known(pending.silent_ns)) ||
		    request->choices_finished || request->done)
			continue;
		if (known(request->written_ns)) {
			pending.longest_gap_ns =
				MAX(pending.longest_gap_ns, jobs->now_ns - request->last_chunk_ns);
			continue;
		}
		requests_waiting++;
		note_wait(&pending, wait_ns, stage_of(request, wait_ns, engine_ns));
	}
	if (pending.stage == STAGE_SERVER && 2 * upstream_ns >= pending.oldest_wait_ns)
		pending.stage = STAGE_UPSTREAM;
	pending.waiting = MIN(MAX(pending.waiting, requests_waiting), pending.open);
	return pending;
}

void pending_add_unread(struct pending *pending, int64_t count, int64_t oldest_ns)
{
	pending->open += count;
	pending->waiting += count;
	note_wait(pending, oldest_ns, STAGE_SOCKET);
}
