/* One request's marks, among all else that the server was doing. */
#pragma once

#include "timeline/jobs.h"
#include "timeline/record.h"

/* From here on a long prompt may not fit in the KV cache. */
#define TIGHT_KV_PPM 500000

enum mark {
	ARRIVED,
	RECEIVED,
	READ,
	SUBMITTED,
	STARTED,
	PREFILLED,
	SAMPLED,
	WRITTEN,
	TRANSMITTED,
	MARKS
};

struct scene {
	const struct jobs *jobs;
	const struct job *job; /* that which the marks follow, or NULL */
	int64_t rank;
	int64_t marks[MARKS];			     /* in order, on the host's clock */
	int64_t shift_ns;			     /* from the engine's clock to that */
	int64_t deferred_from_ns, deferred_until_ns; /* or UNKNOWN */
	int64_t withheld_ns, repeated_bytes;
	bool held_by_nagle, shows_submissions;
};

static inline bool scene_has_engine(const struct scene *scene)
{
	return scene->job && known(scene->marks[STARTED]) && known(scene->marks[SAMPLED]);
}

/* After a very long reply, what the engine did in its wait has been forgotten. */
static inline bool scene_is_remembered(const struct scene *scene)
{
	return scene_has_engine(scene) &&
	       holds_reach(&scene->jobs->tenures, scene->marks[SUBMITTED]) &&
	       steps_reach(&scene->jobs->steps, scene->rank,
			   scene->marks[SUBMITTED] - scene->shift_ns);
}

static inline int64_t scene_overlap_ns(const struct scene *scene, enum mark from, enum mark until,
				       int64_t from_ns, int64_t until_ns)
{
	return overlap_ns(scene->marks[from], scene->marks[until], from_ns, until_ns);
}

/* How much of that time it waited for the engine, and was not deferred. */
static inline int64_t scene_waited_ns(const struct scene *scene, int64_t from_ns, int64_t until_ns)
{
	return scene_overlap_ns(scene, SUBMITTED, STARTED, from_ns, until_ns) -
	       overlap_ns(scene->deferred_from_ns, scene->deferred_until_ns, from_ns, until_ns);
}

/* How much of that time it lay in the front end, unread or with its token unwritten. */
static inline int64_t scene_unserved_ns(const struct scene *scene, int64_t from_ns,
					int64_t until_ns)
{
	int64_t released_ns =
		known(scene->marks[SAMPLED]) ? scene->marks[SAMPLED] + scene->withheld_ns : UNKNOWN;

	return scene_overlap_ns(scene, RECEIVED, READ, from_ns, until_ns) +
	       overlap_ns(released_ns, scene->marks[WRITTEN], from_ns, until_ns);
}

/* Whether what the front end had in hand in a silence was there for most of what that cost it. */
static inline bool scene_has_culprit(const struct scene *scene, const struct hold *hold)
{
	return (scene->shows_submissions || !hold->silence.exchange) &&
	       scene_unserved_ns(scene, hold->silence.since_ns, hold->until_ns) >
		       scene_unserved_ns(scene, hold->from_ns, hold->until_ns) / 2;
}

/* Whether it is another request's job, on the same rank. */
static inline bool scene_has_rival(const struct scene *scene, const struct hold *job)
{
	return job->job.group != scene->job->group->serial && job->place == scene->rank;
}

/* Any request waits for the steps in flight, and one that was deferred does so again afterwards. */
static inline bool scene_had_no_place(const struct scene *scene, int64_t steps_waited)
{
	int64_t in_flight = steps_are_sync(&scene->jobs->steps) ? 1 : 2;

	return steps_waited > (known(scene->deferred_from_ns) ? 2 * in_flight + 2 : in_flight);
}

/* The step of its rank that ended next after that time on the host's clock, or NULL. */
static inline const struct step *scene_step_after(const struct scene *scene, int64_t time_ns)
{
	/* A mark is rounded to the microsecond, and may be a step's end. */
	return steps_after(&scene->jobs->steps, scene->rank, time_ns - scene->shift_ns + NS_PER_US);
}

static inline int64_t scene_step_end_ns(const struct scene *scene, const struct step *step)
{
	return step->stamp_ns + scene->shift_ns;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration */
/* Visits the steps of its rank that ended after the one time, and by the other. */
#define FOR_EACH_STEP(step, scene, from_ns, until_ns) \
	for (const struct step *step = scene_step_after(scene, from_ns); \
	     step && scene_step_end_ns(scene, step) <= (until_ns) + NS_PER_US; \
	     step = steps_next(&(scene)->jobs->steps, (scene)->rank, step))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Sets the time in which the engine passed it over, though it had room. */
void scene_find_deferral(struct scene *scene);
extern const char *const deferral_names[DEFERRALS];
/* A job that has no token yet, and was most likely prefilled in the same steps. False if none. */
bool scene_silent_sharer(const struct scene *scene, struct hold *sharer);
/* Fills in the causes that lie in the engine's queue and batches. */
void scene_blame_engine(const struct scene *whole, const struct record *record,
			struct blame blames[CAUSES]);
