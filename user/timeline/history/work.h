/*
 * Notes in each step what it computed, so that its time can be judged against its work.
 *
 * An engine shows a prompt only with its first token, and never says how it cut the prompt into
 * chunks. So each step gets two amounts: an even share of each prompt that was in it, which is
 * right on average, and the most that it can have held. Only the second is safe to judge a step by.
 * It also counts prompts that may have been in the step: those that were aborted, and those of
 * other ranks, which may step together. Under async scheduling, a step also notes the prompts that
 * start in the next one, whose launch can hold this step's output back.
 *
 * If an engine hides the steps that stream no token, one reported step stands for all since the
 * one before. While a stream goes on, those can only have been chunks of prompts.
 *
 * A job is *unplaced* until its prompt has been put in its steps. Stamps are on the engine's clock.
 */
#pragma once

#include "timeline/steps.h"

struct job;
struct jobs;

/* The part of a job that work.c writes. */
struct job_work {
	int64_t tokens;		 /* what it adds to unplaced_tokens */
	bool found_idle;	 /* the engine had no other job when it was submitted */
	struct job *prev, *next; /* among the unplaced jobs */
};

/* All zeros is the state at the start. */
struct work_state {
	struct job *unplaced; /* oldest first */
	int64_t unplaced_tokens;
	int64_t overtaken_ns; /* the latest start of a job that was ahead of all the unplaced */
	/* The first submission since the last step, or 0. It stays even if that job is aborted. */
	int64_t unanswered_ns, dropped_ns;
	int64_t dropped_tokens[2]; /* of aborted jobs, which the next two steps may still hold */
	int64_t context_tokens, context_jobs; /* summed over the outputs since the last step */
	int64_t hidden_until_ns;	      /* until this time, work or steps went unseen */
	int64_t inferred_pid;		      /* whose outputs the inferred steps come from */
	uint32_t last_adapter;
};

void work_submit(struct jobs *jobs, struct job *job);
/* Call this when a step with this stamp has been added to `steps`. */
void work_take_step(struct jobs *jobs, struct steps *steps, int64_t rank, int64_t stamp_ns);
/* Takes an EVENT_OUTPUT with a token, before its job does. job is NULL if it is not known. */
void work_take_output(struct jobs *jobs, const struct job *job, const struct event *output);
/* For a job whose start has just been worked out. */
void work_place(struct jobs *jobs, struct job *job);
/* For a job that has ended, or whose start will never be known. It may have been placed already. */
void work_drop(struct jobs *jobs, struct job *job);
/* A preempted job was computed again, in the steps between these stamps. */
void work_recompute(struct jobs *jobs, const struct job *job, int64_t from_ns, int64_t until_ns);
/* Events up to this time on the host's clock may have been missed. */
void work_miss_events(struct jobs *jobs, int64_t until_ns);

/* The steps that hold the work: the engine's own, or the inferred ones. */
const struct steps *work_steps(const struct jobs *jobs);
/* The rank under which work_steps() has a job's rank. */
int64_t work_rank(const struct jobs *jobs, int64_t rank);
/* No unplaced job was in a step that ended before this stamp. */
int64_t work_settled_ns(const struct jobs *jobs);
/* The tokens of the unplaced jobs that may have been in the step with this stamp. */
int64_t work_unplaced_tokens(const struct jobs *jobs, int64_t stamp_ns);
/* The work of a step that has begun and not ended. Only its upper bounds and wanted_ns are set. */
struct step_work work_in_flight(const struct jobs *jobs);
/* Adds a prompt that may have been in the step. */
void step_work_add_possible(struct step_work *work, int64_t tokens);
