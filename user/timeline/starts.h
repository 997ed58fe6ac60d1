/*
 * Works out when a job started: when the first step that held its prompt began. That moment divides
 * its wait in the queue from its prefill.
 *
 * The engine's MARK_SCHEDULED is not that moment. A sync engine schedules a step once the step
 * before has ended, but an async engine does so while the step before still runs, so its mark comes
 * up to a step early. The start is found by the first of these rules that applies:
 *
 * 1. The engine reports the start itself, with MARK_STARTED. MARK_MAYBE_STARTED is an estimate,
 *    unless the engine is sync.
 * 2. The engine hides steps. If a step that was scheduled earlier is reported before the job's
 *    first token, the job started at that step's end, and otherwise at its mark. Unless the engine
 *    was idle or is sync, that is an estimate until GPU records confirm it.
 * 3. The engine is async and had a step in flight, so the job started at that step's end. A step
 *    was in flight if the last one gave tokens or left jobs running, or if another job had been
 *    scheduled since. steps_effective_ns() applies this rule and the next.
 * 4. The job started at its mark, plus up to 1 ms for the scheduler to run.
 *
 * An engine that hides steps may send no marks at all. A job is then presumed to have started when
 * the step before its first token was reported. Only the search for causes uses that.
 *
 * A preemption before the first token, and the resumption after it, are dated by rules 3 and 4 too.
 * Rule 3 needs the scheduling mode, which scheduling.h observes from these same jobs.
 *
 * A job's marks come no later than its first token. Its start is then pending for a moment, until
 * the other messages of that step have arrived too.
 */
#pragma once

#include "base/base.h"

struct job;
struct jobs;

/* The part of a job that starts.c writes. */
struct job_start {
	int64_t stamp_ns;	    /* UNKNOWN while it is pending, or if nothing shows it */
	int64_t preempted_ns;	    /* how long the job was preempted before its first token */
	int64_t assumed_scheduling; /* the mode on which stamp_ns depends, or UNKNOWN if none */
	bool is_estimate;	    /* whatever the mode turns out to be */
	bool needs_gpu;		    /* it is an estimate unless GPU records show the start */
	bool is_presumed;	    /* the engine sent no mark, so no record shows it */
	bool has_shown_scheduling;  /* scheduling_learn() has had this job */
	int64_t interval;	    /* the job's index in jobs->job_intervals, or 0 */
	struct job *prev, *next;    /* in jobs->pending_starts */
};

#define UNKNOWN_START ((struct job_start){ .stamp_ns = UNKNOWN, .assumed_scheduling = UNKNOWN })

/* The job has had its first token, so its start is now pending. */
void starts_add(struct jobs *jobs, struct job *job);
/* Takes a job off the pending list, if it is there. */
void starts_cancel(struct jobs *jobs, struct job *job);
/* Works out the starts that have been pending long enough. */
void starts_resolve_older(struct jobs *jobs, int64_t now_ns);
/* Works out this job's start at once, and that of each job whose first token came no later. */
void starts_resolve_through(struct jobs *jobs, const struct job *job);
/* This is also true if the start rests on a scheduling mode that the engine has yet to show. */
bool job_start_is_estimate(const struct jobs *jobs, const struct job *job);
