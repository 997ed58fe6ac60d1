/* The forward pass is shared by tokens, and sampling by heads. */
#include "gpu/shares.h"

/* By how much a step can begin before the last has ended on every rank, and been reported. */
#define OVERLAP_NS NS_PER_MS

enum part { FORWARD, SAMPLING, PARTS };

struct division {
	const struct paired_step *step;
	const struct pairing *slowest;
	double tokens, rows; /* that a part is divided by */
	double ns[PARTS], slowest_ns[PARTS];
	int64_t first_ns; /* when any of its work began */
	bool is_mixed, is_split;
};

static bool is_own(const struct paired_step *step, const struct pass *pass, const struct work *work)
{
	return work >= (const struct work *)pass->works.data + pass->first_own &&
	       work->launched_ns >= step->dispatched_ns && !work_is_aside(work, pass);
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
	return part == SAMPLING && member->gets_token ? PHASE_SAMPLE : PHASE_PREFILL;
}

static double share_of(const struct division *division, const struct batch_member *member,
		       enum part part)
{
	return part == FORWARD ? member->tokens / division->tokens : 1 / division->rows;
}

/* Roughly: it is needed before the overlaps are known. */
static double forward_ns(const struct paired_step *step, const struct pass *pass)
{
	double sum_ns = 0;

	FOR_EACH_ITEM (const struct work, work, &pass->works)
		if (is_own(step, pass, work) && part_of(pass, work) == FORWARD)
			sum_ns += (double)(work->end_ns - work->start_ns);
	return sum_ns;
}

static void weigh(struct division *division, struct precedent *precedent)
{
	const struct batch *batch = division->step->batch;
	const struct pass *pass = division->slowest->pass;
	int64_t members = (int64_t)ITEM_COUNT(struct batch_member, &batch->members);
	/* With the batch's size known, a hidden job may turn out to be in the next step only. */
	int64_t unknown = pass->has_rows ? MAX(pass->rows - members, 0) : batch->hidden;
	double took_ns = forward_ns(division->step, pass);

	division->rows = (double)(members + unknown);
	division->tokens = (double)unknown;
	division->is_mixed = division->rows > 1 || pass->has_draft ||
			     (!pass->has_rows && division->step->may_run_on);
	FOR_EACH_MEMBER (member, batch)
		division->tokens += member->tokens;
	/* A hidden job may be deep in a long prompt, which the others should not pay for. */
	if (!unknown && (division->tokens == division->rows || !precedent->token_ns))
		precedent->token_ns = took_ns / division->tokens;
	else if (unknown && batch->hidden && precedent->token_ns > 0)
		division->tokens = MAX(division->tokens, took_ns / precedent->token_ns);
}

static void count_pass(struct division *division, const struct pairing *pairing,
		       double shares[PARTS][PHASES])
{
	const struct pass *pass = pairing->pass;

	FOR_EACH_ITEM (const struct work, work, &pass->works) {
		if (!is_own(division->step, pass, work))
			continue;

		struct device_time *device_time = &pairing->source->device_times[work->device];
		enum part part = part_of(pass, work);
		double new_ns = (double)interval_set_add(&device_time->attributed, work->start_ns,
							 work->end_ns);

		division->first_ns = MIN(division->first_ns, work->start_ns);
		division->ns[part] += new_ns;
		if (pairing == division->slowest && work->device == pass->device)
			division->slowest_ns[part] += new_ns;
		for (enum phase phase = 0; phase < PHASES; phase++) {
			device_time->totals->phase_ns[phase] += new_ns * shares[part][phase];
			work->kernel->phase_ns[phase] +=
				(double)(work->end_ns - work->start_ns) * shares[part][phase];
		}
	}
}

/*
 * The link dates an async start by the output of the step before, which may come after this step's
 * work has begun. The device shows that step's true end, unless it went unpaired.
 */
static int64_t start_of(const struct division *division, const struct span *span, int64_t end_ns)
{
	const struct paired_step *step = division->step;
	int64_t from_ns = span->from_ns - step->clock_offset_ns;
	int64_t scheduled_ns = span->scheduled_ns - step->clock_offset_ns;

	if (step->is_dispatch_known && step->before_ns <= scheduled_ns && from_ns > scheduled_ns)
		return MAX(scheduled_ns, division->first_ns); /* after a step that ran for nobody */
	if (step->before_ns <= scheduled_ns)
		return from_ns;
	if (known(end_ns) && end_ns < division->first_ns + OVERLAP_NS)
		return MIN(from_ns, MAX(scheduled_ns, end_ns));
	span->gpu_time->start_is_guess |= division->first_ns < from_ns - OVERLAP_NS;
	return MIN(from_ns, MAX(scheduled_ns, division->first_ns));
}

/* Follows a prompt along the wall clock, on the device that held each step up. */
static void follow_prefill(const struct division *division, const struct batch_member *member,
			   const struct precedent *precedent)
{
	const struct pass *pass = division->slowest->pass;
	const struct device_time *device_time =
		&division->slowest->source->device_times[pass->device];
	struct gpu_time *gpu_time = member->gpu_time;
	int64_t until_ns = member->gets_token ? pass->forward_end_ns : pass->end_ns;

	if (member->opens_span)
		gpu_time->counted_until_ns = start_of(division, member->span, precedent->end_ns);
	if (member->opens_span && member->span->is_first)
		gpu_time->started_ns = gpu_time->counted_until_ns;
	gpu_time->busy_ns +=
		interval_set_within(&device_time->busy, gpu_time->counted_until_ns, until_ns);
	gpu_time->counted_until_ns = until_ns;
	for (enum part part = 0; part < PARTS; part++)
		if (phase_of(member, part) == PHASE_PREFILL)
			gpu_time->own_ns +=
				division->slowest_ns[part] * share_of(division, member, part);
	if (member->gets_token) {
		gpu_time->prefilled_ns = until_ns;
		gpu_time->prefilled_is_guess = !division->is_split;
	}
}

static void pay(const struct division *division, const struct batch_member *member)
{
	struct gpu_time *gpu_time = member->gpu_time;

	gpu_time->steps_paid[phase_of(member, FORWARD)]++;
	for (enum part part = 0; part < PARTS; part++) {
		enum phase phase = phase_of(member, part);

		gpu_time->gpu_ns[phase] += division->ns[part] * share_of(division, member, part);
		gpu_time->estimated[phase] |= division->is_mixed || !division->is_split;
	}
}

void shares_pay(const struct paired_step *step, struct precedent *precedent)
{
	struct division division = { step, step->pairings, .first_ns = INT64_MAX - OVERLAP_NS,
				     .is_split = true };
	const struct pairing *end = step->pairings + step->count;
	double shares[PARTS][PHASES] = {};
	int64_t end_ns = UNKNOWN;

	for (const struct pairing *pairing = step->pairings; pairing < end; pairing++) {
		if (pairing->pass->forward_end_ns > division.slowest->pass->forward_end_ns)
			division.slowest = pairing;
		division.is_split &= pairing->pass->has_sampler;
		end_ns = MAX(end_ns, pairing->pass->end_ns);
	}
	weigh(&division, precedent);
	FOR_EACH_MEMBER (member, step->batch)
		for (enum part part = 0; member->gpu_time && part < PARTS; part++)
			shares[part][phase_of(member, part)] += share_of(&division, member, part);
	for (const struct pairing *pairing = step->pairings; pairing < end; pairing++)
		count_pass(&division, pairing, shares);
	FOR_EACH_MEMBER (member, step->batch) {
		if (!member->gpu_time)
			continue;
		pay(&division, member);
		if (phase_of(member, FORWARD) == PHASE_PREFILL)
			follow_prefill(&division, member, precedent);
	}
	precedent->end_ns = end_ns;
}
