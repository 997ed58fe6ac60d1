/* Walks through each rank's steps, fitting their cost and gathering the slow ones into runs. */
#include "diagnose/pace.h"

#include "diagnose/waiting.h"

/* A slow step takes this many times its cost, or more if the fit is noisy, and this much longer. */
#define SLOW_TIMES 2
#define TIMES_FOR_EACH_ERROR 4
#define LEAST_EXCESS_NS (5 * NS_PER_MS)
#define WAITING_ONE_IN 4
/* An idle engine starts a job within this time. */
#define LONGEST_WAKE_NS (50 * NS_PER_MS)
/* A run is logged only if it lost this much. Waits for a service are certain, so less will do. */
#define LEAST_RUN_EXCESS_NS (100 * NS_PER_MS)
#define LEAST_RUN_WAITS_NS (10 * NS_PER_MS)
/* A long run survives this many usual steps in a row. */
#define MOST_USUAL_STEPS 2
/* A step whose excess differs this many times from the run's mean has some other reason. */
#define UNLIKE_TIMES 8
#define NEW_PACE_NS (60 * NS_PER_S)

#define SAMPLED_STEPS 256
/* Once the sample is full, it takes one in this many of the steps that only decoded. */
#define DECODE_STRIDE 16
#define LEAST_SAMPLE 4
/* The fit is made again after an eighth more prompts, half as many more decodes, or this many. */
#define MOST_STEPS_BETWEEN_FITS 1024
#define MOST_JOINED_STEPS 32
#define MOST_RUNS_GIVEN 256

struct rank_pace {
	int64_t judged_ns; /* the stamp of the last step that was judged */
	bool is_caught_up; /* no prompt from before the trace is left */
	struct interval run;
	int64_t usual_steps, usual_ns; /* since the run's last slow step */
	/* Steps that have a known amount of work only together. Its weight counts them. */
	struct timed_step joined;
	bool is_joined_spoiled;
	/* The first steps of a run join the sample only if the run stays short. */
	struct timed_step held[LONG_RUN_STEPS];
	size_t held_count;
};

/* One step, with its times on the host's clock. */
struct judged_step {
	const struct step *step, *before, *next; /* the last two may be NULL */
	struct step_work work;
	int64_t rank, decodes;
	int64_t wanted_ns, begin_ns, end_ns; /* the engine was idle between the first two */
};

static struct step_load load_of(struct prompt_work prompts, const struct judged_step *judged)
{
	double decodes = (double)MIN(judged->decodes, INT32_MAX / 2);

	return (struct step_load){ (int32_t)MIN((double)prompts.tokens, INT32_MAX / 2),
				   (int32_t)decodes, decodes * judged->work.mean_context,
				   prompts.context };
}

static struct step_load most_load_of(const struct jobs *jobs, struct prompt_work most,
				     const struct judged_step *judged)
{
	const struct steps *steps = work_steps(jobs);
	float budget = (float)(steps->has_gaps ? INT32_MAX :
						 limit_or(&steps->limits, LIMIT_TOKENS, INT32_MAX));

	/* A prompt's last chunk attends to twice as much as its average one. */
	if (most.tokens > budget)
		most = (struct prompt_work){ budget,
					     most.context * MIN(2 * budget / most.tokens, 1) };
	return load_of(most, judged);
}

/* By how much the time exceeds the load's cost, or 0 if that does not make it slow. */
static int64_t excess_ns(const struct pace *pace, struct step_load load, int64_t ns)
{
	if (!pace->cost.term_count || ns <= LEAST_EXCESS_NS)
		return 0;

	double cost_ns = cost_at_most(&pace->cost, &load);
	double times = SLOW_TIMES + TIMES_FOR_EACH_ERROR * pace->cost.error;

	return (double)ns > times * cost_ns + LEAST_EXCESS_NS ? ns - (int64_t)cost_ns : 0;
}

static void fit(struct pace *pace)
{
	struct buffer all = {};

	for (size_t i = 0; i < ARRAY_SIZE(pace->samples); i++) {
		FOR_EACH_ITEM (const struct timed_step, step, &pace->samples[i].steps)
			buffer_append(&all, step, sizeof(*step));
		pace->samples[i].kept_at_fit = pace->samples[i].kept;
	}
	cost_fit(&pace->cost, &all);
	buffer_free(&all);
}

static void add_to_sample(struct pace *pace, struct timed_step step)
{
	struct step_sample *sample = &pace->samples[step.load.prompt_tokens > 0];

	if (sample->seen++ % DECODE_STRIDE && !step.load.prompt_tokens &&
	    sample->kept >= SAMPLED_STEPS)
		return;
	if (sample->kept < SAMPLED_STEPS)
		buffer_append(&sample->steps, &step, sizeof(step));
	else
		((struct timed_step *)sample->steps.data)[sample->kept % SAMPLED_STEPS] = step;
	sample->kept++;
	if (pace->samples[0].kept + pace->samples[1].kept >= LEAST_SAMPLE &&
	    sample->kept - sample->kept_at_fit >
		    MIN(sample->kept_at_fit / (step.load.prompt_tokens ? 8 : 2),
			MOST_STEPS_BETWEEN_FITS))
		fit(pace);
}

static bool is_long_run(const struct interval *run)
{
	return run->slow.steps >= LONG_RUN_STEPS && !run->slow.waited_on_calls;
}

/* Steps that share a prompt are sampled as their mean, since only their sum is known. */
static void learn(struct pace *pace, struct rank_pace *rank, const struct judged_step *judged,
		  int64_t ns)
{
	const struct step_load load = load_of(judged->work.even, judged);
	struct timed_step *sum = &rank->joined;

	rank->is_joined_spoiled |= judged->work.is_unknown || is_long_run(&rank->run) ||
				   (judged->work.has_unseen_prompt &&
				    (!pace->cost.term_count || excess_ns(pace, load, ns)));
	sum->load.prompt_tokens += MIN(load.prompt_tokens, INT32_MAX / 2 / MOST_JOINED_STEPS);
	sum->load.decodes += MIN(load.decodes, INT32_MAX / 2 / MOST_JOINED_STEPS);
	sum->load.decode_context += load.decode_context;
	sum->load.prompt_context += load.prompt_context;
	sum->ns += MIN(ns, INT64_MAX / MOST_JOINED_STEPS);
	if (++sum->weight < MOST_JOINED_STEPS && judged->work.runs_into_next)
		return;

	int32_t count = (int32_t)sum->weight;
	struct timed_step mean = { { sum->load.prompt_tokens / count, sum->load.decodes / count,
				     sum->load.decode_context / count,
				     sum->load.prompt_context / count },
				   judged->end_ns,
				   sum->ns / count,
				   1 };
	bool is_usable = !rank->is_joined_spoiled && mean.ns > 0 &&
			 (mean.load.prompt_tokens || mean.load.decodes);

	if (is_usable && (!rank->run.slow.steps || rank->run.slow.waited_on_calls))
		add_to_sample(pace, mean);
	else if (is_usable && rank->held_count < ARRAY_SIZE(rank->held))
		rank->held[rank->held_count++] = mean;
	*sum = (struct timed_step){};
	rank->is_joined_spoiled = false;
}

static bool is_worth_logging(const struct interval *run)
{
	return run->slow.excess_ns >=
	       (run->slow.waited_on_calls ? LEAST_RUN_WAITS_NS : LEAST_RUN_EXCESS_NS);
}

static void end_run(struct pace *pace, struct rank_pace *rank)
{
	rank->run.slow.goes_on = false;
	if (is_worth_logging(&rank->run))
		interval_log_add(&pace->slow_runs, rank->run);
	for (size_t i = 0; i < rank->held_count && !is_long_run(&rank->run); i++)
		add_to_sample(pace, rank->held[i]);
	rank->held_count = 0;
	rank->run = (struct interval){};
	rank->usual_steps = rank->usual_ns = 0;
}

static struct interval slow_step(int64_t rank, int64_t from_ns, int64_t until_ns, int64_t lost_ns)
{
	return (struct interval){ INTERVAL_SLOW_STEPS, from_ns, until_ns, rank,
				  .slow = { 1, until_ns, until_ns, until_ns - from_ns,
					    until_ns - from_ns - lost_ns, lost_ns,
					    .goes_on = true } };
}

static bool are_alike(double one, double other)
{
	return MAX(one, other) < UNLIKE_TIMES * MIN(one, other);
}

/* One reason adds the same time to each step, or slows each by the same factor. */
static bool is_as_slow(const struct interval *run, const struct interval *step)
{
	double excess_ns = (double)step->slow.excess_ns, run_ns = (double)run->slow.excess_ns;
	double mean_ns = run_ns / (double)run->slow.steps;

	return MAX(mean_ns, excess_ns) < LEAST_RUN_EXCESS_NS || are_alike(mean_ns, excess_ns) ||
	       are_alike(run_ns * (double)step->slow.cost_ns,
			 excess_ns * (double)run->slow.cost_ns);
}

static bool continues_run(const struct interval *run, const struct interval *step)
{
	return run->slow.steps && !run->slow.was_idle && !step->slow.was_idle &&
	       run->slow.changes_adapter == step->slow.changes_adapter &&
	       run->slow.waited_on_calls == step->slow.waited_on_calls && is_as_slow(run, step);
}

static void add_slow_step(struct pace *pace, struct rank_pace *rank, struct interval step)
{
	struct interval *run = &rank->run;

	if (!continues_run(run, &step)) {
		end_run(pace, rank);
		*run = step;
		return;
	}
	run->until_ns = run->slow.unsure_until_ns = step.until_ns;
	run->slow.steps++;
	run->slow.busy_ns += rank->usual_ns + step.slow.busy_ns;
	run->slow.cost_ns += step.slow.cost_ns;
	run->slow.excess_ns += step.slow.excess_ns;
	rank->usual_steps = rank->usual_ns = 0;
}

/* Takes a step that was not shown to be slow. It ends a long run only if it was surely not. */
static void add_other_step(struct pace *pace, struct rank_pace *rank,
			   const struct judged_step *judged, int64_t ns)
{
	struct interval *run = &rank->run;

	if (!run->slow.steps)
		return;

	const struct step_load load = load_of(judged->work.even, judged);

	/* The run's excess would not show in a step that is long anyway. */
	rank->usual_steps += (double)ns < SLOW_TIMES * cost_of(&pace->cost, &load) &&
			     ns < 2 * run->slow.busy_ns / run->slow.steps;
	rank->usual_ns += ns;
	if (!rank->usual_steps)
		run->slow.unsure_until_ns = judged->end_ns;
	if (run->slow.steps < LONG_RUN_STEPS || run->slow.waited_on_calls ||
	    rank->usual_steps > MOST_USUAL_STEPS || rank->usual_ns > run->slow.busy_ns)
		end_run(pace, rank);
}

static void forget_fit(struct pace *pace)
{
	for (size_t i = 0; i < ARRAY_SIZE(pace->samples); i++) {
		buffer_free(&pace->samples[i].steps);
		pace->samples[i] = (struct step_sample){};
	}
	pace->cost = (struct cost_model){};
}

/* The launch of the next step can have taken as much of this one's time as the next one lacks. */
static int64_t launch_ns(const struct pace *pace, const struct jobs *jobs,
			 const struct judged_step *judged)
{
	if (judged->work.launched.tokens < 1 || !judged->next)
		return 0;

	const struct step_load load = most_load_of(jobs, judged->work.launched, judged);
	double lacks_ns = cost_at_most(&pace->cost, &load) -
			  (double)(judged->next->stamp_ns - judged->step->stamp_ns);

	return (int64_t)MIN(MAX(lacks_ns, 0), (double)(judged->end_ns - judged->begin_ns));
}

static void judge(struct pace *pace, const struct jobs *jobs, struct rank_pace *rank,
		  const struct judged_step *judged)
{
	const struct step_load most = most_load_of(jobs, judged->work.most, judged);
	int64_t ns = judged->end_ns - judged->begin_ns;
	int64_t waits_ns =
		calls_of_engine(&jobs->calls, judged->rank, judged->begin_ns, judged->end_ns).ns;
	int64_t lost_ns =
		judged->work.is_unknown ?
			0 :
			excess_ns(pace, most, ns - waits_ns - launch_ns(pace, jobs, judged));
	bool waited_on_calls = waits_ns > MAX(ns / WAITING_ONE_IN, lost_ns);
	struct interval step =
		slow_step(judged->rank, judged->begin_ns, judged->end_ns, lost_ns + waits_ns);

	step.slow.waited_on_calls = waited_on_calls;
	step.slow.changes_adapter = judged->work.changes_adapter && !waited_on_calls;
	if (lost_ns || waited_on_calls)
		add_slow_step(pace, rank, step);
	else
		add_other_step(pace, rank, judged, ns);
	if (is_long_run(&rank->run) && rank->run.slow.busy_ns >= NEW_PACE_NS) {
		end_run(pace, rank);
		forget_fit(pace);
	}
	learn(pace, rank, judged, ns - waits_ns);
}

static void judge_idle_time(struct pace *pace, const struct jobs *jobs, struct rank_pace *rank,
			    const struct judged_step *judged)
{
	int64_t ns = judged->begin_ns - judged->wanted_ns;

	if (ns < LONGEST_WAKE_NS)
		return;

	struct interval idle = slow_step(judged->rank, judged->wanted_ns, judged->begin_ns, ns);

	idle.slow.was_idle = true;
	idle.slow.waited_on_calls =
		calls_of_engine(&jobs->calls, judged->rank, idle.from_ns, idle.until_ns).ns >
		ns / 2;
	add_slow_step(pace, rank, idle);
}

/* The engine's own counts show that the step held a prompt, or may have. */
static bool counts_show_a_prompt(const struct steps *steps, const struct step *step,
				 const struct step *before)
{
	if (!known(step->waiting))
		return step->members > step->outputs;
	return before && (step->outputs > before->running ||
			  (steps_are_sync(steps) ? step->running > step->outputs :
						   before->running > before->outputs));
}

/* An engine that left a job waiting, or whose KV cache is full, is not idle for want of work. */
static bool may_start_at_once(const struct step *before)
{
	return !before || (before->waiting <= 0 && before->kv_usage_ppm < FULL_KV_PPM);
}

/* Whether the engine had computed nothing since it was asked for the step, until its start. */
static bool was_idle(const struct jobs *jobs, const struct rank_pace *rank,
		     const struct judged_step *judged)
{
	if (judged->work.has_missed_events || !may_start_at_once(judged->before))
		return false;
	if (jobs->steps.has_gaps)
		return judged->work.ends_idleness && rank->is_caught_up;
	/* Such an engine reports even the steps that gave no token. */
	if (known(judged->step->waiting))
		return true;
	return work_steps(jobs) != &jobs->steps && rank->is_caught_up &&
	       !judged->work.has_unseen_prompt;
}

/* Whether the engine went straight on to this step from the one before, and hid no decodes. */
static bool follows_at_once(const struct jobs *jobs, const struct judged_step *judged)
{
	const struct step *before = judged->before;

	if (!before)
		return false;
	if (jobs->steps.has_gaps)
		return judged->work.continues_stream || before->work.continues_stream;
	return before->running || (!known(judged->step->waiting) && judged->decodes &&
				   !known(judged->work.started_ns));
}

/* Sets wanted_ns and begin_ns. If the step's beginning is not known, both are its end. */
static void date_step(struct judged_step *judged, const struct jobs *jobs,
		      const struct rank_pace *rank)
{
	const struct step *before = judged->before;
	const struct step_work *work = &judged->work;
	int64_t offset_ns = jobs->steps.clock_offset_ns, end_ns = judged->step->stamp_ns;
	int64_t free_ns = before ? before->stamp_ns : UNKNOWN, wanted_ns = end_ns,
		begin_ns = end_ns;
	bool counts_jobs = known(judged->step->waiting);

	if (follows_at_once(jobs, judged)) {
		wanted_ns = begin_ns = free_ns;
	} else if (known(work->started_ns)) {
		wanted_ns = begin_ns = MAX(work->started_ns, free_ns);
		if (was_idle(jobs, rank, judged))
			wanted_ns = MIN(MAX(work->wanted_ns, free_ns), begin_ns);
	} else if (counts_jobs && may_start_at_once(before)) {
		wanted_ns = begin_ns = MIN(MAX(work->wanted_ns, free_ns), end_ns);
	}
	judged->wanted_ns = wanted_ns - offset_ns;
	judged->begin_ns = begin_ns - offset_ns;
	judged->end_ns = end_ns - offset_ns;
}

static void take_step(struct pace *pace, const struct jobs *jobs, struct rank_pace *rank,
		      struct judged_step *judged, int64_t settled_ns)
{
	const struct step *step = judged->step, *before = judged->before;
	struct step_work *work = &judged->work;

	*work = step->work;
	judged->decodes = MAX(MAX(step->outputs, step->members) - work->first_tokens, 0);
	if (step->stamp_ns >= settled_ns)
		step_work_add_possible(work, work_unplaced_tokens(jobs, step->stamp_ns));
	rank->is_caught_up |= before ? !before->waiting && before->running <= before->outputs :
				       known(step->waiting) && known(work->started_ns);
	work->is_unknown |= work->has_missed_events || !rank->is_caught_up ||
			    (work->most.tokens + work->launched.tokens < 1 &&
			     counts_show_a_prompt(work_steps(jobs), step, before));
	date_step(judged, jobs, rank);
	work->runs_into_next |=
		work->launched.tokens > 0 && judged->next &&
		judged->end_ns - judged->begin_ns > (judged->next->stamp_ns - step->stamp_ns) / 2;
	judge_idle_time(pace, jobs, rank, judged);
	judge(pace, jobs, rank, judged);
	/* Jobs start in order, so those from before the trace have started by now. */
	rank->is_caught_up |= known(work->started_ns);
	rank->judged_ns = step->stamp_ns;
}

/* Steps that overlap each other have no length of their own. */
static bool can_judge(const struct jobs *jobs)
{
	return jobs->steps.scheduling != SCHEDULING_DEEP;
}

static struct rank_pace *rank_pace_of(struct pace *pace, int64_t rank)
{
	while (ITEM_COUNT(struct rank_pace, &pace->ranks) <= (size_t)rank)
		buffer_append(&pace->ranks, &(struct rank_pace){}, sizeof(struct rank_pace));
	return (struct rank_pace *)pace->ranks.data + rank;
}

static void advance_rank(struct pace *pace, const struct jobs *jobs, int64_t index,
			 int64_t needed_ns)
{
	const struct steps *steps = work_steps(jobs);
	struct rank_pace *rank = rank_pace_of(pace, index);
	int64_t settled_ns = work_settled_ns(jobs);

	struct judged_step judged = { steps_after(steps, index, rank->judged_ns),
				      steps_before(steps, index, rank->judged_ns + 1),
				      .rank = index };

	while (judged.step &&
	       (judged.step->stamp_ns < settled_ns ||
		rank->judged_ns - jobs->steps.clock_offset_ns + NS_PER_US < needed_ns)) {
		judged.next = steps_next(steps, index, judged.step);
		take_step(pace, jobs, rank, &judged, settled_ns);
		judged.before = judged.step;
		judged.step = judged.next;
	}
}

void pace_advance(struct pace *pace, const struct jobs *jobs, int64_t needed_ns)
{
	const struct steps *steps = work_steps(jobs);

	for (int64_t rank = 0, seen = 0; seen < steps->rank_count && can_judge(jobs); rank++) {
		seen += !!steps->ranks[rank];
		if (steps->ranks[rank])
			advance_rank(pace, jobs, rank, needed_ns);
	}
}

/* Appends the step that has not ended, if it is slow already. */
static void add_step_in_flight(struct buffer *runs, const struct pace *pace,
			       const struct jobs *jobs, int64_t rank, int64_t now_ns)
{
	const struct step *last = steps_before(&jobs->steps, rank, INT64_MAX);

	if (!last || !known(last->waiting) || !(last->running || may_start_at_once(last)))
		return;

	const struct judged_step next = { .work = work_in_flight(jobs), .decodes = last->running };
	int64_t begin_ns =
		last->running ? last->stamp_ns : MAX(next.work.wanted_ns, last->stamp_ns);
	int64_t last_ns = last->stamp_ns - jobs->steps.clock_offset_ns;

	if (begin_ns == INT64_MAX || jobs->work.hidden_until_ns > last_ns)
		return;
	begin_ns -= jobs->steps.clock_offset_ns;

	int64_t lost_ns =
		excess_ns(pace, most_load_of(jobs, next.work.most, &next), now_ns - begin_ns);
	struct interval step = slow_step(rank, begin_ns, now_ns, lost_ns);

	step.slow.is_in_flight = true;
	step.slow.waited_on_calls =
		calls_of_engine(&jobs->calls, rank, begin_ns, now_ns).ns > lost_ns / 2;
	if (lost_ns >= LEAST_RUN_EXCESS_NS)
		buffer_append(runs, &step, sizeof(step));
}

struct buffer pace_slow_runs(const struct pace *pace, const struct jobs *jobs, int64_t rank,
			     int64_t from_ns, int64_t until_ns, int64_t seen_until_ns)
{
	const struct interval_log *log = &pace->slow_runs;
	struct buffer runs = {};

	if (rank < 0 || (size_t)rank >= ITEM_COUNT(struct rank_pace, &pace->ranks) ||
	    !can_judge(jobs))
		return runs;

	const struct interval *run = &((const struct rank_pace *)pace->ranks.data)[rank].run;
	int64_t index = interval_log_first_from(log, MIN(until_ns, INT64_MAX - log->max_before_ns) +
							     log->max_before_ns);

	if (!steps_after(&jobs->steps, rank, until_ns + jobs->steps.clock_offset_ns - NS_PER_US))
		add_step_in_flight(&runs, pace, jobs, rank, seen_until_ns);
	if (is_worth_logging(run) && run->from_ns < until_ns && run->until_ns > from_ns)
		buffer_append(&runs, run, sizeof(*run));
	while ((run = interval_log_at(log, --index)) && run->key_ns > from_ns &&
	       ITEM_COUNT(struct interval, &runs) < MOST_RUNS_GIVEN)
		if (run->place == rank && run->from_ns < until_ns && run->until_ns > from_ns)
			buffer_append(&runs, run, sizeof(*run));
	return runs;
}

void pace_free(struct pace *pace)
{
	buffer_free(&pace->ranks);
	buffer_free(&pace->slow_runs.ring);
	forget_fit(pace);
}
