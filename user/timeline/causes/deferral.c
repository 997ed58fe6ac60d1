/*
 * A scheduler passes over a request that waits for a remote KV cache, a grammar or a LoRA slot, and
 * says nothing of it. What shows is that the request had such a need, and the engine had room.
 */
#include "timeline/causes/scene.h"

/* From a request's sending to the scheduler's seeing it, and from a step's end to the next. */
#define HAND_OVER_NS (2 * NS_PER_MS)
#define LEAST_DEFERRED_NS (5 * NS_PER_MS)
#define ROOMY_KV_PPM 800000

const char *const deferral_names[DEFERRALS] = { NULL, "remote_kv", "grammar", "lora" };

struct passes {
	int64_t first_ns, last_ns;
};

static void pass_over(struct passes *passes, int64_t time_ns)
{
	passes->first_ns = MIN(passes->first_ns, time_ns);
	passes->last_ns = MAX(passes->last_ns, time_ns);
}

/* Returns when the last job that was ahead of it in the queue started. */
static int64_t find_overtakers(const struct scene *scene, struct passes *passes)
{
	int64_t submitted_ns = scene->marks[SUBMITTED], started_ns = scene->marks[STARTED];
	int64_t ahead_ns = submitted_ns;

	FOR_EACH_HOLD (other, &scene->jobs->tenures, submitted_ns, started_ns) {
		if (!scene_has_rival(scene, other) || other->job.start_is_guess ||
		    other->from_ns > started_ns + HAND_OVER_NS)
			continue;
		if (other->job.submitted_ns <= submitted_ns + HAND_OVER_NS &&
		    !other->job.is_deferrable)
			ahead_ns = MAX(ahead_ns, other->from_ns);
		else if (other->job.submitted_ns > submitted_ns + HAND_OVER_NS &&
			 other->from_ns < started_ns - HAND_OVER_NS)
			pass_over(passes, other->from_ns);
	}
	return ahead_ns;
}

static void find_room(const struct scene *scene, int64_t from_ns, struct passes *passes)
{
	const struct steps *steps = &scene->jobs->steps;
	int64_t rank = scene->rank, decided_ns = job_scheduled_ns(scene->job) + scene->shift_ns;
	const struct step *before = steps_before(steps, rank, from_ns - scene->shift_ns);
	const struct step *next = scene_step_after(scene, from_ns);

	/* An engine that was idle may have been given a prompt just before this one. */
	if ((!before || !before->running) && next &&
	    (scene_step_end_ns(scene, next) > decided_ns || !(next->running || next->outputs)))
		pass_over(passes, from_ns);
	FOR_EACH_STEP (step, scene, from_ns + HAND_OVER_NS, decided_ns - HAND_OVER_NS) {
		next = steps_after(steps, rank, step->stamp_ns);
		if (!step->running ||
		    (next && scene_step_end_ns(scene, next) < decided_ns &&
		     step->kv_usage_ppm < ROOMY_KV_PPM && steps_had_room(steps, rank, step)))
			pass_over(passes, scene_step_end_ns(scene, step));
	}
}

void scene_find_deferral(struct scene *scene)
{
	struct passes passes = { INT64_MAX, UNKNOWN };

	if (!scene_has_engine(scene) || !scene->job->deferral)
		return;
	find_room(scene, find_overtakers(scene, &passes), &passes);
	if (!known(passes.last_ns))
		return;

	/* It could next have started when that step ended, or on an async engine the one after. */
	int64_t until_ns = passes.last_ns;

	for (int left = steps_are_sync(&scene->jobs->steps) ? 2 : 3; left--;) {
		const struct step *step = scene_step_after(scene, until_ns);

		until_ns = step ? scene_step_end_ns(scene, step) : INT64_MAX / 2;
		/* If it did not, something else kept it. */
		if (!left && until_ns < scene->marks[STARTED])
			until_ns =
				scene_step_end_ns(scene, scene_step_after(scene, passes.last_ns));
	}
	until_ns = MIN(until_ns, scene->marks[STARTED]);
	passes.first_ns = MAX(passes.first_ns, scene->marks[SUBMITTED]);
	if (until_ns - passes.first_ns < LEAST_DEFERRED_NS)
		return;
	scene->deferred_from_ns = passes.first_ns;
	scene->deferred_until_ns = until_ns;
}
