/* Cuts a process's GPU work into passes, as passes.h explains. */
#include "gpu/passes.h"

#include <stdlib.h>
#include <utlist.h>

/* A larger copy to the host moves the KV cache, since a step's tokens are far smaller. */
#define KV_COPY_BYTES MIB
/* Computing the logits takes longer than this, since it reads a weight for the whole vocabulary. */
#define MIN_LOGITS_NS (10 * NS_PER_US)

/* A thread of 0 is unknown, and matches any. */
static bool same_thread(uint32_t a, uint32_t b)
{
	return a == b || !a || !b;
}

bool work_is_kv_transfer(const struct work *work, const struct pass *pass)
{
	bool is_cut = pass->end_ns;

	if (work->kind != WORK_COPY_TO_HOST)
		return !work_kind_computes(work->kind) && !same_thread(work->thread, pass->thread);
	return !same_thread(work->thread, pass->thread) || work->amount > KV_COPY_BYTES ||
	       (is_cut && work->stream != pass->stream && work->stream != pass->copy_stream);
}

static int64_t duration_ns(const struct work *work)
{
	return work->end_ns - work->start_ns;
}

/* Looks for the logits among the unknown kernels between the forward part and that sampler. */
static void weigh_unknown_kernels(struct pass *pass, size_t sampler)
{
	const struct work *works = (const struct work *)pass->works.data;
	const struct work *last = &works[pass->forward_count - 1];
	/* A graph's duration is that of many kernels, so it is no measure of one. */
	int64_t longest_ns = last->kind == WORK_KERNEL ? duration_ns(last) : 0, unknown_ns = 0;
	size_t guess = pass->forward_count;

	for (size_t i = pass->forward_count; i < sampler; i++) {
		if (works[i].kind != WORK_KERNEL || works[i].kernel->stage != KERNEL_UNKNOWN)
			continue;
		unknown_ns += duration_ns(&works[i]);
		if (duration_ns(&works[i]) > longest_ns) {
			longest_ns = duration_ns(&works[i]);
			guess = i + 1;
		}
	}
	pass->end_is_guess = unknown_ns > MIN_LOGITS_NS;
	if (pass->end_is_guess)
		pass->forward_count = guess;
}

static void find_sampling_start(struct pass *pass)
{
	const struct work *works = (const struct work *)pass->works.data;
	size_t count = ITEM_COUNT(struct work, &pass->works), at = count, sampler = count;

	/* Walk back from the end, past the last sampler, to the model kernel before it. */
	for (; pass->has_sampler && at; at--) {
		enum kernel_stage stage = works[at - 1].kernel->stage;

		if (stage == KERNEL_MODEL && sampler < count)
			break;
		if (stage == KERNEL_SAMPLER)
			sampler = at - 1;
	}
	/* If there is no model kernel, everything before the sampler counts as forward. */
	pass->has_sampler = at < count && (at || sampler);
	pass->forward_count = !pass->has_sampler ? count - 1 : at ?: sampler;
	if (pass->has_sampler && at)
		weigh_unknown_kernels(pass, sampler);
	else
		pass->end_is_guess = true;
}

static void describe_forward_part(struct pass *pass)
{
	const struct work *works = (const struct work *)pass->works.data;
	bool is_before_batch = pass->has_batch_size;

	for (size_t i = 0; i < pass->forward_count; i++) {
		const struct work *work = &works[i];
		enum kernel_stage stage = work->kernel->stage;

		if (is_before_batch && work_may_end_a_model(work))
			pass->first_own = i + 1;
		is_before_batch &= stage != KERNEL_BATCH;
		pass->may_hold_other_step |= pass->has_graph && work->kind == WORK_COPY_TO_HOST &&
					     !work_is_kv_transfer(work, pass);
		pass->has_graph |= work->kind == WORK_GRAPH;
		if (!work_kind_computes(work->kind) || !same_thread(work->thread, pass->thread))
			continue;
		if (!pass->has_batch_size)
			pass->launched_ns = work->launched_ns;
		if (work->end_ns > pass->forward_end_ns) {
			pass->forward_end_ns = work->end_ns;
			pass->stream = work->stream;
			pass->device = work->device;
		}
	}
}

/* Closes the open pass at that copy to the host. */
static void cut(struct passes *passes, const struct work *copy)
{
	struct pass *pass = xzalloc(sizeof(*pass));

	*pass = passes->open;
	pass->end_ns = copy->end_ns;
	pass->copy_stream = copy->stream;
	find_sampling_start(pass);
	describe_forward_part(pass);
	if (!pass->forward_end_ns) {
		pass->launched_ns = copy->launched_ns;
		pass->forward_end_ns = copy->start_ns;
		pass->device = copy->device;
	}
	DL_APPEND(passes->closed, pass);
	passes->open = (struct pass){};
	passes->open_has_kernel = false;
	passes->in_tail = true;
}

/* Returns true if the work was added to the last closed pass. */
static bool add_to_tail(struct passes *passes, const struct work *work)
{
	struct pass *last = passes->in_tail && passes->closed ? passes->closed->prev : NULL;

	if (!last || work->thread != last->thread || work_is_kv_transfer(work, last))
		return false;
	passes->in_tail = work->kind == WORK_COPY_TO_HOST || work->kernel->stage == KERNEL_TAIL;
	if (passes->in_tail)
		buffer_append(&last->works, work, sizeof(*work));
	if (work->kind == WORK_COPY_TO_HOST)
		last->end_ns = MAX(last->end_ns, work->end_ns);
	return passes->in_tail;
}

void passes_add(struct passes *passes, const struct work *work)
{
	struct pass *open = &passes->open;

	passes->work_count++;
	if (add_to_tail(passes, work))
		return;
	passes->in_tail &= !work_kind_computes(work->kind);
	buffer_append(&open->works, work, sizeof(*work));
	if (work->kernel->stage == KERNEL_SAMPLER ||
	    (work_kind_computes(work->kind) && !open->has_sampler))
		open->thread = work->thread;
	passes->open_has_kernel |= work_kind_computes(work->kind);
	if (work->kernel->stage == KERNEL_BATCH) {
		open->has_batch_size = passes->knows_batch_size = true;
		open->batch_size = (int64_t)work->amount - 1;
		open->launched_ns = work->launched_ns;
		open->has_sampler = false;
	}
	open->has_sampler |= work->kernel->stage == KERNEL_SAMPLER;
	passes->knows_sampler |= open->has_sampler;
	/* Not every copy ends a pass: models copy other values, and a draft model samples too. */
	if (work->kind == WORK_COPY_TO_HOST && !work_is_kv_transfer(work, open) &&
	    open->has_batch_size == passes->knows_batch_size &&
	    (passes->knows_sampler ? open->has_sampler : passes->open_has_kernel))
		cut(passes, work);
}

static void drop_closed(struct passes *passes, struct pass *pass)
{
	DL_DELETE(passes->closed, pass);
	buffer_free(&pass->works);
	free(pass);
}

void passes_merge_oldest(struct passes *passes)
{
	struct pass *first = passes->closed, *second = first->next;
	struct buffer works = first->works;

	second->forward_count += ITEM_COUNT(struct work, &works);
	buffer_append(&works, second->works.data, second->works.size);
	first->works = second->works;
	second->works = works;
	drop_closed(passes, first);
}

void passes_drop(struct passes *passes)
{
	struct pass *pass = passes->closed ?: &passes->open;

	passes->work_count -= ITEM_COUNT(struct work, &pass->works);
	if (passes->closed) {
		drop_closed(passes, pass);
		return;
	}
	buffer_free(&pass->works);
	*pass = (struct pass){};
	passes->open_has_kernel = false;
}

const struct work *passes_oldest_work(const struct passes *passes)
{
	return (const struct work *)(passes->closed ?: &passes->open)->works.data;
}

void passes_free(struct passes *passes)
{
	while (passes->closed)
		passes_drop(passes);
	passes_drop(passes);
}
