/* Shares out a step's GPU time among its jobs, as shares.h explains. */
#include "gpu/shares.h"

/* A step can begin this long before the step ahead has ended on every rank and been reported. */
#define OVERLAP_NS NS_PER_MS

enum part { FORWARD, SAMPLING, DRAFTING, PARTS };

struct sharing {
	const struct paired_step *step;
	const struct process_pass *slowest; /* whose forward part ended last */
	double tokens, sequences;	    /* what the forward part and sampling are divided by */
	double ns[PARTS], slowest_ns[PARTS];
	double shares[PARTS][PHASES]; /* how much of each part goes to known jobs, by phase */
	int64_t first_ns, end_ns;     /* when the step's first work began, and when it was over */
	bool is_mixed;		      /* more than one job or model may have run in the step */
	bool is_split; /* every pass has a sampler, which tells forward from sampling */
	bool split_is_guess;
};

static bool belongs_to_step(const struct paired_step *step, const struct pass *pass,
			    const struct work *work)
{
	return work >= (const struct work *)pass->works.data + pass->first_own &&
	       work->launched_ns >= step->dispatched_ns && !work_is_kv_transfer(work, pass);
}

static enum part part_of(const struct pass *pass, const struct work *work)
{
	size_t index = work - (const struct work *)pass->works.data;

	return pass->has_sampler && index >= pass->forward_count ? SAMPLING : FORWARD;
}

static enum phase phase_of(const struct batch_member *member, enum part part)
{
	if (!member->span || member->span->phase == PHASE_DECODE)
		return PHASE_DECODE;
	if (part == FORWARD || !member->gets_token)
		return PHASE_PREFILL;
	return part == SAMPLING ? PHASE_SAMPLE : PHASE_DECODE;
}

static double share_of(const struct sharing *sharing, const struct batch_member *member,
		       enum part part)
{
	return part == SAMPLING ? 1 / sharing->sequences : member->tokens / sharing->tokens;
}

/* Counts overlapping work twice, because it is needed before the overlaps are known. */
static double forward_ns(const struct paired_step *step, const struct pass *pass)
{
	double sum_ns = 0;

	FOR_EACH_ITEM (const struct work, work, &pass->works)
		if (belongs_to_step(step, pass, work) && part_of(pass, work) == FORWARD)
			sum_ns += (double)(work->end_ns - work->start_ns);
	return sum_ns;
}

/*
 * A sampler in the forward part shows that two models ran in the pass, unless it has been counted
 * among the last step's drafts. One is a draft model, but the kernels do not show which.
 */
static void look_for_second_model(struct sharing *sharing)
{
	const struct pass *pass = sharing->slowest->pass;

	FOR_EACH_ITEM (const struct work, work, &pass->works) {
		if (work->kernel->stage != KERNEL_SAMPLER || part_of(pass, work) != FORWARD ||
		    work->launched_ns <= sharing->slowest->process->drafted_ns)
			continue;
		sharing->is_mixed = true;
		sharing->split_is_guess |= belongs_to_step(sharing->step, pass, work);
	}
}

/* Works out how many tokens and sequences the step ran, with those of unidentified jobs. */
static void count_shares(struct sharing *sharing, struct earlier_steps *earlier)
{
	const struct batch *batch = sharing->step->batch;
	const struct pass *pass = sharing->slowest->pass;
	int64_t members = (int64_t)ITEM_COUNT(struct batch_member, &batch->members);
	/*
	 * The batch kernel's count is surer: a job that the engine counted may only be in the next
	 * step.
	 */
	int64_t unknown = pass->has_batch_size ? MAX(pass->batch_size - members, 0) : batch->hidden;
	double took_ns = forward_ns(sharing->step, pass);

	sharing->sequences = (double)(members + unknown);
	sharing->tokens = (double)unknown;
	sharing->is_mixed = sharing->sequences > 1 || pass->may_hold_other_step ||
			    (!pass->has_batch_size && sharing->step->may_hold_other_job);
	FOR_EACH_MEMBER (member, batch)
		sharing->tokens += member->tokens;
	/*
	 * An unidentified job may be in a long prompt, whose time must not go to the others. So
	 * estimate the step's tokens from its duration, and from what a token cost earlier.
	 */
	if (!unknown && (!known(batch->scheduled_ns) || !earlier->token_ns))
		earlier->token_ns = took_ns / sharing->tokens;
	else if (unknown && batch->hidden && earlier->token_ns > 0)
		sharing->tokens = MAX(sharing->tokens, took_ns / earlier->token_ns);
}

/* Adds one work to the step's time, and to the totals of its device and kernel. */
static void add_work(struct sharing *sharing, const struct process_pass *each,
		     const struct work *work, enum part part)
{
	struct device_time *device_time = &each->process->device_times[work->device];
	double new_ns =
		(double)interval_set_add(&device_time->attributed, work->start_ns, work->end_ns);

	sharing->first_ns = MIN(sharing->first_ns, work->start_ns);
	sharing->ns[part] += new_ns;
	if (each == sharing->slowest && work->device == each->pass->device)
		sharing->slowest_ns[part] += new_ns;
	for (enum phase phase = 0; phase < PHASES; phase++) {
		double share = sharing->shares[part][phase];

		device_time->totals->phase_ns[phase] += new_ns * share;
		work->kernel->phase_ns[phase] += (double)(work->end_ns - work->start_ns) * share;
	}
}

static void add_drafts(struct sharing *sharing, const struct process_pass *each)
{
	for (const struct pass *pass = each->pass;
	     known(each->drafts_ns) && (pass = passes_after(&each->process->passes, pass));) {
		FOR_EACH_ITEM (const struct work, work, &pass->works) {
			if (work->launched_ns > each->drafts_ns ||
			    work->kernel->stage == KERNEL_BATCH)
				return;
			if (work_is_kv_transfer(work, each->pass))
				continue;
			add_work(sharing, each, work, DRAFTING);
			sharing->end_ns = MAX(sharing->end_ns, work->end_ns);
			each->process->drafted_ns = work->launched_ns;
		}
	}
}

static void add_pass_time(struct sharing *sharing, const struct process_pass *each)
{
	FOR_EACH_ITEM (const struct work, work, &each->pass->works)
		if (belongs_to_step(sharing->step, each->pass, work))
			add_work(sharing, each, work, part_of(each->pass, work));
	add_drafts(sharing, each);
}

/*
 * When a prompt's prefill began. The engine's messages put an async start at the output of the step
 * before, but that output may come after this step's work has begun. The device shows when the step
 * before really ended, if that step was paired.
 */
static int64_t prefill_start_ns(const struct sharing *sharing, const struct span *span,
				int64_t end_ns)
{
	const struct paired_step *step = sharing->step;
	int64_t from_ns = span->from_ns - step->clock_offset_ns;
	int64_t scheduled_ns = span->scheduled_ns - step->clock_offset_ns;

	if (step->is_dispatch_known && step->before_ns <= scheduled_ns && from_ns > scheduled_ns)
		return MAX(scheduled_ns,
			   sharing->first_ns); /* it followed a step with no members */
	if (step->before_ns <= scheduled_ns)
		return from_ns;
	if (known(end_ns) && end_ns < sharing->first_ns + OVERLAP_NS)
		return MIN(from_ns, MAX(scheduled_ns, end_ns));
	span->gpu_time->start_is_guess |= sharing->first_ns < from_ns - OVERLAP_NS;
	return MIN(from_ns, MAX(scheduled_ns, sharing->first_ns));
}

/* Follows a prompt along the wall clock, on the device that finished each step last. */
static void add_prefill_times(const struct sharing *sharing, const struct batch_member *member,
			      const struct earlier_steps *earlier)
{
	const struct pass *pass = sharing->slowest->pass;
	const struct device_time *device_time =
		&sharing->slowest->process->device_times[pass->device];
	struct gpu_time *gpu_time = member->gpu_time;
	int64_t until_ns = member->gets_token ? pass->forward_end_ns : pass->end_ns;

	if (member->opens_span)
		gpu_time->counted_until_ns =
			prefill_start_ns(sharing, member->span, earlier->end_ns);
	if (member->opens_span && member->span->is_first)
		gpu_time->started_ns = gpu_time->counted_until_ns;
	gpu_time->busy_ns +=
		interval_set_within(&device_time->busy, gpu_time->counted_until_ns, until_ns);
	gpu_time->counted_until_ns = until_ns;
	for (enum part part = 0; part < PARTS; part++)
		if (phase_of(member, part) == PHASE_PREFILL)
			gpu_time->own_ns +=
				sharing->slowest_ns[part] * share_of(sharing, member, part);
	if (member->gets_token) {
		gpu_time->prefilled_ns = until_ns;
		gpu_time->prefilled_is_guess |= sharing->split_is_guess;
		gpu_time->has_sample = sharing->is_split;
	}
}

static void add_gpu_time(const struct sharing *sharing, const struct batch_member *member)
{
	struct gpu_time *gpu_time = member->gpu_time;

	gpu_time->steps_attributed[phase_of(member, FORWARD)]++;
	for (enum part part = 0; part < PARTS; part++) {
		enum phase phase = phase_of(member, part);

		if (part == DRAFTING && !sharing->ns[part])
			continue;
		gpu_time->gpu_ns[phase] += sharing->ns[part] * share_of(sharing, member, part);
		gpu_time->estimated[phase] |=
			sharing->is_mixed || !sharing->is_split ||
			(sharing->split_is_guess && part != DRAFTING &&
			 phase_of(member, FORWARD) != phase_of(member, SAMPLING));
	}
}

void shares_attribute(const struct paired_step *step, struct earlier_steps *earlier)
{
	struct sharing sharing = { step, step->process_passes, .first_ns = INT64_MAX - OVERLAP_NS,
				   .end_ns = UNKNOWN, .is_split = true };
	const struct process_pass *end = step->process_passes + step->count;

	for (const struct process_pass *each = step->process_passes; each < end; each++) {
		if (each->pass->forward_end_ns > sharing.slowest->pass->forward_end_ns)
			sharing.slowest = each;
		sharing.is_split &= each->pass->has_sampler;
		sharing.split_is_guess |= each->pass->end_is_guess;
		sharing.end_ns = MAX(sharing.end_ns, each->pass->end_ns);
	}
	count_shares(&sharing, earlier);
	look_for_second_model(&sharing);
	FOR_EACH_MEMBER (member, step->batch)
		for (enum part part = 0; member->gpu_time && part < PARTS; part++)
			sharing.shares[part][phase_of(member, part)] +=
				share_of(&sharing, member, part);
	for (const struct process_pass *each = step->process_passes; each < end; each++)
		add_pass_time(&sharing, each);
	FOR_EACH_MEMBER (member, step->batch) {
		if (!member->gpu_time)
			continue;
		add_gpu_time(&sharing, member);
		if (phase_of(member, FORWARD) == PHASE_PREFILL)
			add_prefill_times(&sharing, member, earlier);
	}
	earlier->end_ns = sharing.end_ns;
}
