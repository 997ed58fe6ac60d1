/* The simulated scheduler and its KV cache. */
#include "model/simulate.h"

#include <math.h>
#include <stdlib.h>

/* A step is beyond the fit if it is this many times as large as any that was fitted. */
#define FAR_BEYOND 1.5
#define MOST_NOISE 0.25
#define LONGEST_STEP_NS (3600.0 * NS_PER_S)

/* A job that has started. */
struct member {
	uint32_t job;
	int32_t computed, tokens; /* tokens is its prompt, and its output so far */
	int32_t cached, room;	  /* room is the tokens that its prefix and its own blocks hold */
	int32_t outputs_left;
	int64_t last_ns, longest_gap_ns;
	/* If it is preempted: the value of engine.allocated at which its last block is evicted. */
	double evicted_at;
};

struct engine_state {
	struct simulation *simulation;
	const struct scheduler *scheduler;
	const struct demand *jobs;
	struct service *served;
	size_t count, next, ended; /* next is the first job that has not started */
	struct buffer running;	   /* struct member */
	struct buffer preempted;   /* struct member; the last one resumes first */
	int64_t now_ns, busy_until_ns;
	size_t finishing; /* running jobs that need no more steps */

	double own_tokens, cached_tokens, allocated; /* allocated only grows */
	int32_t sharing;			     /* the jobs that cached_tokens is of */
	struct prefix_node *nodes;
};

struct planned_step {
	struct step_load load;
	int32_t budget, threshold;
	bool is_bound[LIMITS];
};

static size_t count_of(const struct buffer *members)
{
	return ITEM_COUNT(struct member, members);
}

static struct member *member_at(const struct buffer *members, size_t index)
{
	return (struct member *)members->data + index;
}

static double free_tokens(const struct engine_state *engine)
{
	return engine->scheduler->cache_tokens - engine->own_tokens -
	       prefix_tokens(engine->cached_tokens, engine->sharing,
			     engine->scheduler->distinct_prefixes);
}

/* The tokens in the blocks that the member lacks, if it is to hold that many. */
static int32_t room_needed(const struct engine_state *engine, const struct member *member,
			   int32_t tokens)
{
	int32_t block = engine->scheduler->block_tokens;

	return tokens <= member->room ? 0 : ((tokens - member->room - 1) / block + 1) * block;
}

/* `sign` is 1 to take the member's blocks, and -1 to free them. */
static void hold(struct engine_state *engine, const struct member *member, int sign)
{
	uint32_t node = engine->jobs[member->job].node;

	if (node) {
		engine->own_tokens +=
			sign * (member->room - sharing_hold(engine->nodes, node, sign));
		return;
	}
	engine->own_tokens += sign * (member->room - member->cached);
	engine->cached_tokens += sign * member->cached;
	engine->sharing += member->cached ? sign : 0;
}

/* In a closed loop, the job's client then sends the first job that has no arrival yet. */
static void end_job(struct engine_state *engine, int64_t time_ns)
{
	size_t sent = engine->simulation->clients + engine->ended++;

	if (engine->simulation->clients && sent < engine->count)
		engine->served[sent].arrival_ns = time_ns + engine->jobs[sent].lag_ns;
}

static void preempt_last(struct engine_state *engine)
{
	struct member *member = member_at(&engine->running, count_of(&engine->running) - 1);

	engine->running.size -= sizeof(*member);
	hold(engine, member, -1);
	if (!member->outputs_left) {
		engine->finishing--;
		return;
	}
	member->evicted_at = engine->allocated + free_tokens(engine);
	engine->simulation->totals.preemptions++;
	buffer_append(&engine->preempted, member, sizeof(*member));
}

static int32_t chunk_for(const struct member *member, struct planned_step *batch)
{
	int32_t wanted = member->tokens - member->computed;

	if (wanted > MIN(batch->budget, batch->threshold))
		batch->is_bound[batch->budget <= batch->threshold ? LIMIT_TOKENS :
								    LIMIT_THRESHOLD] = true;
	return MIN(wanted, MIN(batch->budget, batch->threshold));
}

static void compute(struct engine_state *engine, struct member *member, int32_t chunk,
		    struct planned_step *batch)
{
	int32_t room = room_needed(engine, member, member->computed + chunk);

	member->room += room;
	engine->own_tokens += room;
	engine->allocated += room;
	if (known(member->last_ns) && member->computed + 1 == member->tokens) {
		batch->load.decodes++;
		batch->load.decode_context += member->tokens;
	} else {
		step_load_add_chunk(&batch->load, member->computed, chunk);
	}
	member->computed += chunk;
	batch->budget -= chunk;
}

/* A job that runs alone is never preempted, so that the simulation always ends. */
static void continue_running(struct engine_state *engine, struct planned_step *batch)
{
	for (size_t i = 0; i < count_of(&engine->running); i++) {
		struct member *member = member_at(&engine->running, i);
		int32_t chunk = member->outputs_left ? chunk_for(member, batch) : 0;
		int32_t room = room_needed(engine, member, member->computed + chunk);

		while (room && room > free_tokens(engine) &&
		       count_of(&engine->running) > MAX(i, 1)) {
			batch->is_bound[LIMIT_BLOCKS] = true;
			preempt_last(engine);
		}
		if (chunk && i < count_of(&engine->running))
			compute(engine, member, chunk, batch);
	}
}

static bool has_arrived(const struct engine_state *engine, size_t job)
{
	return job < engine->count && known(engine->served[job].arrival_ns) &&
	       engine->served[job].arrival_ns + engine->scheduler->wake_ns <= engine->now_ns;
}

/* Gives the job at the head of the queue as it would start. False if the queue is empty. */
static bool peek_waiting(struct engine_state *engine, struct member *member)
{
	if (engine->preempted.size) {
		*member = *member_at(&engine->preempted, count_of(&engine->preempted) - 1);

		double kept = engine->scheduler->caches_prefixes ?
				      MAX(member->evicted_at - engine->allocated, 0) :
				      0;
		int32_t own = (int32_t)MIN(kept, member->computed - member->cached);

		member->computed = member->cached + own - own % engine->scheduler->block_tokens;
		member->room = member->cached;
		return true;
	}
	for (; has_arrived(engine, engine->next); engine->next++) {
		const struct demand *job = &engine->jobs[engine->next];

		*member = (struct member){ (uint32_t)engine->next,
					   job->cached_tokens,
					   job->prompt_tokens,
					   job->cached_tokens,
					   job->cached_tokens,
					   job->outputs,
					   UNKNOWN };
		if (engine->now_ns - engine->served[engine->next].arrival_ns <= job->patience_ns)
			return true;
		end_job(engine, engine->now_ns);
	}
	return false;
}

static bool fits_in_cache(struct engine_state *engine, const struct member *member, int32_t chunk)
{
	int32_t tokens =
		engine->scheduler->reserves_prompt ? member->tokens : member->computed + chunk;

	hold(engine, member, 1);

	bool fits = room_needed(engine, member, tokens) <= free_tokens(engine);

	hold(engine, member, -1);
	return fits || !engine->running.size;
}

/* The limit that keeps the job from starting, or LIMITS. */
static enum limit limit_against(struct engine_state *engine, const struct member *member,
				const struct planned_step *batch)
{
	const struct scheduler *scheduler = engine->scheduler;
	int32_t wanted = member->tokens - member->computed;

	if (count_of(&engine->running) >= (size_t)scheduler->sequences)
		return LIMIT_SEQUENCES;
	if (!batch->budget || (!scheduler->chunks_prompts && wanted > batch->budget &&
			       batch->budget < scheduler->chunking.budget))
		return LIMIT_TOKENS;
	return fits_in_cache(engine, member, MIN(wanted, MIN(batch->budget, batch->threshold))) ?
		       LIMITS :
		       LIMIT_BLOCKS;
}

static void start_waiting(struct engine_state *engine, struct planned_step *batch)
{
	struct member member;

	while (peek_waiting(engine, &member)) {
		enum limit limit = limit_against(engine, &member, batch);

		if (limit < LIMITS) {
			batch->is_bound[limit] = true;
			return;
		}
		if (engine->preempted.size)
			engine->preempted.size -= sizeof(member);
		else
			engine->next++;
		hold(engine, &member, 1);
		compute(engine, &member, chunk_for(&member, batch), batch);
		buffer_append(&engine->running, &member, sizeof(member));
	}
}

static struct planned_step schedule(struct engine_state *engine)
{
	const struct chunking *chunking = &engine->scheduler->chunking;
	struct planned_step batch = { .budget = chunking->budget,
				      .threshold = chunking->threshold };
	size_t present = count_of(&engine->running) + count_of(&engine->preempted) +
			 has_arrived(engine, engine->next) + has_arrived(engine, engine->next + 1);

	if (!engine->scheduler->chunks_prompts ||
	    (chunking->lifts_threshold_when_alone && present <= 1))
		batch.threshold = NO_LIMIT;
	continue_running(engine, &batch);
	if (!batch.is_bound[LIMIT_BLOCKS])
		start_waiting(engine, &batch);
	return batch;
}

static void give_tokens(struct engine_state *engine, int64_t end_ns)
{
	FOR_EACH_ITEM (struct member, member, &engine->running) {
		if (member->computed < member->tokens)
			continue;
		if (known(member->last_ns))
			member->longest_gap_ns =
				MAX(member->longest_gap_ns, end_ns - member->last_ns);
		else
			engine->served[member->job].first_ns = end_ns;
		member->last_ns = end_ns;
		member->tokens++;
		if (--member->outputs_left)
			continue;
		engine->served[member->job].last_ns = end_ns;
		engine->served[member->job].longest_gap_ns = member->longest_gap_ns;
		engine->finishing++;
		end_job(engine, end_ns);
	}
}

/* A job keeps its slot and its blocks until its last step has ended. */
static void release_ended(struct engine_state *engine)
{
	size_t kept = 0;

	if (!engine->finishing)
		return;
	FOR_EACH_ITEM (const struct member, member, &engine->running) {
		if (member->outputs_left || member->last_ns > engine->now_ns) {
			*member_at(&engine->running, kept++) = *member;
			continue;
		}
		hold(engine, member, -1);
		engine->finishing--;
	}
	engine->running.size = kept * sizeof(struct member);
}

/* The sum of two uniform numbers, scaled so that its mean distance from 1 is the fit's noise. */
static double noise_of(const struct simulation *simulation)
{
	unsigned short *random = simulation->random;

	if (!random)
		return 1;

	double first = erand48(random);

	return 1 + 3 * MIN(simulation->cost->noise, MOST_NOISE) * (first + erand48(random) - 1);
}

static void add_to_totals(struct simulation *simulation, const struct planned_step *batch,
			  double ns)
{
	struct step_totals *totals = &simulation->totals;
	int32_t tokens = batch->load.prompt_tokens + batch->load.decodes;

	totals->busy_ns += ns;
	for (enum limit limit = 0; limit <= LIMIT_BLOCKS; limit++)
		totals->bound_ns[limit] += batch->is_bound[limit] ? ns : 0;
	totals->more_tokens_ns += tokens > FAR_BEYOND * simulation->cost->most_tokens ? ns : 0;
	totals->more_decodes_ns +=
		batch->load.decodes > FAR_BEYOND * simulation->cost->most_decodes ? ns : 0;
	totals->sizes_ns[step_size_of(&batch->load)] += ns;
	totals->most_tokens = MAX(totals->most_tokens, tokens);
	totals->most_decodes = MAX(totals->most_decodes, batch->load.decodes);
}

static void run_step(struct engine_state *engine, const struct planned_step *batch)
{
	struct simulation *simulation = engine->simulation;
	int64_t begin_ns = MAX(engine->now_ns, engine->busy_until_ns);
	double ns = cost_of(simulation->cost, &batch->load) * noise_of(simulation);

	ns *= drift_factor_at(&simulation->drift,
			      ((double)begin_ns + ns / 2) * simulation->drift_pace);
	engine->busy_until_ns = begin_ns + (int64_t)MIN(ns, LONGEST_STEP_NS);
	engine->now_ns = engine->scheduler->is_async ? begin_ns : engine->busy_until_ns;
	give_tokens(engine, engine->busy_until_ns);
	add_to_totals(simulation, batch, ns);
}

bool simulate(struct simulation *simulation, const struct demand *jobs, struct service *served,
	      size_t count)
{
	struct engine_state engine = { simulation, simulation->scheduler, jobs, served, count };
	struct buffer nodes = {};

	if (simulation->sharing)
		buffer_append(&nodes, simulation->sharing->nodes.data,
			      simulation->sharing->nodes.size);
	engine.nodes = (struct prefix_node *)nodes.data;
	for (size_t i = 0; i < count; i++) {
		bool awaits_reply = simulation->clients && i >= simulation->clients;

		served[i] = (struct service){ awaits_reply ? UNKNOWN : jobs[i].arrival_ns, UNKNOWN,
					      UNKNOWN, UNKNOWN };
	}
	while (engine.ended < count && simulation->steps_left-- > 0 &&
	       engine.busy_until_ns < INT64_MAX / 2) {
		release_ended(&engine);

		struct planned_step batch = schedule(&engine);

		if (batch.load.prompt_tokens || batch.load.decodes)
			run_step(&engine, &batch);
		else if (engine.now_ns < engine.busy_until_ns)
			engine.now_ns = engine.busy_until_ns;
		else if (!engine.running.size && !engine.preempted.size && engine.next < count)
			engine.now_ns = served[engine.next].arrival_ns + engine.scheduler->wake_ns;
	}
	buffer_free(&nodes);
	buffer_free(&engine.running);
	buffer_free(&engine.preempted);
	return engine.ended == count;
}
