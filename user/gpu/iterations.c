/* Pairs the engine's timed iterations with its steps, as iterations.h explains. */
#include "gpu/iterations.h"

/* A record comes at most this many steps late, if steps that ran nothing are counted too. */
#define MAX_LAG_STEPS 6
/* An engine is idle if it left nothing running, and has reported no step for this long. */
#define IDLE_NS (100 * NS_PER_MS)
/* A prompt's last step can be padded with drafts. */
#define MAX_DRAFTS 16
#define MAX_WAITING 65536

/* What the engine's messages say of a step's batch. */
struct counts {
	int64_t prompts, decodes;
	double ending_tokens; /* what is left of the prompts that end in this step */
	double chunk_tokens;  /* of the others, if each is spread evenly over its steps */
	double least_prompt_tokens, most_prompt_tokens;
	bool has_unknown; /* some job in it may be a prompt that is not counted here */
};

void iterations_add(struct iterations *iterations, const struct event *event)
{
	const typeof(event->iteration) *record = &event->iteration;
	struct iteration new = { record->stamp_ns, record->prompts,	  record->prompt_tokens,
				 record->decodes,  record->decode_tokens, record->gpu_ns };

	if (iterations->overdue)
		iterations->overdue--;
	else if (ITEM_COUNT(struct iteration, &iterations->waiting) < MAX_WAITING)
		buffer_append(&iterations->waiting, &new, sizeof(new));
}

static void drop(struct iterations *iterations, size_t count)
{
	buffer_drop_front(&iterations->waiting, count * sizeof(struct iteration));
}

void iterations_forget(struct iterations *iterations, int64_t stamp_ns)
{
	size_t count = 0;

	FOR_EACH_ITEM (const struct iteration, iteration, &iterations->waiting) {
		if (iteration->stamp_ns > stamp_ns)
			break;
		count++;
	}
	drop(iterations, count);
}

void iterations_free(struct iterations *iterations)
{
	buffer_free(&iterations->waiting);
}

/* What is left of the member's prompt if this is its last step, or else 0. */
static double ending_tokens(const struct batch_member *member)
{
	const struct span *span = member->span;

	if (!span->is_first || !member->gets_token)
		return 0;
	return MAX(span->tokens - span->gpu_time->timed_tokens, 1);
}

static struct counts count_batch(const struct batch *batch)
{
	struct counts counts = { .has_unknown = batch->hidden };

	FOR_EACH_MEMBER (member, batch) {
		const struct span *span = member->span;

		counts.has_unknown |= !member->gpu_time;
		counts.decodes += !span;
		if (!span)
			continue;
		counts.prompts++;
		counts.ending_tokens += ending_tokens(member);
		counts.chunk_tokens += ending_tokens(member) ? 0 : member->tokens;
		counts.most_prompt_tokens += span->tokens + MAX_DRAFTS;
		if (span->steps == 1 && span->is_first && span->gives_token)
			counts.least_prompt_tokens += span->tokens;
	}
	return counts;
}

/* A record may have more decodes than the batch, since an async engine also runs stopped jobs. */
static bool fits(const struct iteration *iteration, const struct counts *counts)
{
	if (iteration->prompts < counts->prompts ||
	    (double)iteration->prompt_tokens < counts->least_prompt_tokens ||
	    iteration->prompts + iteration->decodes < counts->prompts + counts->decodes)
		return false;
	return counts->has_unknown ||
	       (iteration->prompts == counts->prompts &&
		(double)iteration->prompt_tokens <= counts->most_prompt_tokens);
}

/*
 * A member's part of the record's tokens. Prompts that end in the step take what is left of them,
 * and the other prompts share the rest. The part of a job that ttft does not know goes to no job.
 */
static double tokens_of(const struct batch_member *member, const struct iteration *iteration,
			const struct counts *counts)
{
	double all = (double)iteration->prompt_tokens, rest = MAX(all - counts->ending_tokens, 0);
	bool knows_all = iteration->prompts == counts->prompts;

	if (!member->span)
		return (double)iteration->decode_tokens / (double)MAX(iteration->decodes, 1);
	if (!ending_tokens(member))
		return member->tokens * rest /
		       (knows_all ? counts->chunk_tokens : MAX(counts->chunk_tokens, rest));
	return ending_tokens(member) / counts->ending_tokens *
	       (knows_all && !counts->chunk_tokens ? all : all - rest);
}

static void share_out(const struct pending_step *pending, const struct iteration *iteration,
		      const struct counts *counts)
{
	double token_ns = (double)iteration->gpu_ns * (double)pending->steps->gpu_count /
			  (double)(iteration->prompt_tokens + iteration->decode_tokens);

	FOR_EACH_MEMBER (member, pending->batch) {
		struct gpu_time *gpu_time = member->gpu_time;
		enum phase phase = member->span ? member->span->phase : PHASE_DECODE;
		double tokens = tokens_of(member, iteration, counts);

		if (!gpu_time)
			continue;
		gpu_time->gpu_ns[phase] += tokens * token_ns;
		gpu_time->timed_tokens += tokens;
		gpu_time->steps_attributed[phase]++;
		gpu_time->estimated[phase] = gpu_time->is_by_engine[phase] = true;
	}
}

static bool may_be_of_step(const struct pending_step *pending, int64_t carrier_ns)
{
	return steps_between(pending->steps, pending->rank, pending->step->stamp_ns, carrier_ns) <=
	       MAX_LAG_STEPS;
}

/* Returns false if no record fits the step. */
static bool take_record(struct iterations *iterations, const struct pending_step *pending,
			const struct counts *counts)
{
	size_t skipped = 0;

	FOR_EACH_ITEM (const struct iteration, iteration, &iterations->waiting) {
		if (!may_be_of_step(pending, iteration->stamp_ns))
			break;
		if (!fits(iteration, counts)) {
			skipped++;
			continue;
		}
		/* A skipped record shows that the empty step before this one ran a stopped job. */
		if (skipped && step_looks_like_clean_up(pending)) {
			batches_skip(pending->batch, pending->step);
			drop(iterations, skipped);
			return true;
		}
		share_out(pending, iteration, counts);
		if (!iteration->prompts)
			iterations->last_decode_ns = iteration->gpu_ns;
		drop(iterations, skipped + 1);
		return true;
	}
	return false;
}

bool iterations_attribute(struct iterations *iterations, struct pending_step *pending,
			  int64_t now_ns)
{
	step_find_bounds(pending);

	const struct step *latest = steps_before(pending->steps, pending->rank, INT64_MAX);
	struct counts counts = count_batch(pending->batch);

	if (!pending->batch->members.size || take_record(iterations, pending, &counts) ||
	    !may_be_of_step(pending, latest->stamp_ns))
		return true;
	if (to_host_ns(pending->steps, latest->seen_ns) >
	    now_ns - (latest->running ? RECORDS_WAIT_NS : IDLE_NS))
		return false;
	/* If a later message had records, the step's own was among them, and did not fit. */
	iterations_forget(iterations, pending->step->stamp_ns);
	if (iterations->waiting.size)
		return true;
	iterations->overdue = MIN(iterations->overdue + 1, MAX_LAG_STEPS);
	if (!counts.prompts && !pending->batch->hidden && iterations->last_decode_ns)
		share_out(pending,
			  &(struct iteration){ .decodes = counts.decodes,
					       .decode_tokens = counts.decodes,
					       .gpu_ns = iterations->last_decode_ns },
			  &counts);
	return true;
}
