/*
 * Cuts one process's GPU work into passes. A pass is what the process ran for one step of the
 * engine. Work comes in launch order, and a kernel's name gives its stage (engine/kernels.h):
 *
 *   [batch kernel] ... last model kernel | ... sampler ... copy to the host | tail
 *   <---------- forward part ----------> <-------------- sampling -------------->
 *
 * A step's tokens must reach the host, so a pass ends at the first copy to the host after a sampler
 * kernel. Further copies and tail kernels that follow at once still belong to that pass. In a
 * process that has never run a known sampler, any copy to the host after a kernel ends a pass, and
 * the whole pass counts as forward.
 *
 * The logits may come from a kernel that is in no rule. So the end of the forward part is sure only
 * if every kernel from there to the sampler is known, or too short to matter. Otherwise it is a
 * guess: the end of the longest unknown kernel, if that took longer than the last model kernel.
 *
 * A CUDA graph that was traced whole counts as one model kernel. If a sampler is inside it, the
 * sampler is not seen.
 *
 * Some engines run a kernel once a step whose grid gives the size of the batch. In such a process,
 * a pass must include that kernel, and any model that ran before the kernel is a draft model.
 *
 * Transfers of the KV cache run alongside the steps. They neither end a pass nor count in one.
 * All times are on the host's clock.
 */
#pragma once

#include "gpu/usage.h"

/* How late CUPTI may put the end of a kernel. */
#define CLOCK_SLACK_NS (250 * NS_PER_US)

/* One kernel, whole graph, copy or memset that a device ran. */
struct work {
	int64_t launched_ns, start_ns, end_ns;
	struct kernel *kernel;
	uint32_t thread; /* 0 if its launch was not seen */
	uint32_t amount; /* a kernel's grid width, or bytes */
	uint32_t stream;
	uint16_t kind, device;
};

static inline bool work_kind_computes(enum work_kind kind)
{
	return kind == WORK_KERNEL || kind == WORK_GRAPH;
}

/* Whether the work can be the last of a model's run. */
static inline bool work_may_end_a_model(const struct work *work)
{
	return work->kernel->stage == KERNEL_MODEL || work->kernel->stage == KERNEL_SAMPLER ||
	       work->kind == WORK_COPY_TO_HOST;
}

struct pass {
	struct buffer works;
	uint32_t thread;      /* the thread that launched the sampler, or else the last kernel */
	size_t first_own;     /* earlier works are the last step's drafts, or a dummy batch */
	size_t forward_count; /* the works after these are sampling */
	bool has_sampler;     /* if not, the whole pass counts as forward */
	bool end_is_guess;    /* an unknown kernel may be what ends the forward part */
	bool has_graph;	      /* a whole one, which stands for any number of works */
	/* A copy to the host followed a graph, which may have hidden another step's sampler. */
	bool may_hold_other_step;
	bool has_batch_size;
	int64_t batch_size;  /* requests in the batch */
	int64_t launched_ns; /* of the first kernel that surely belongs to this step */
	/* The last kernel of the forward part. After that kernel, no rank waits for another. */
	int64_t forward_end_ns;
	uint32_t stream;
	uint16_t device;
	/* The copy to the host that ends the pass. */
	int64_t end_ns;
	uint32_t copy_stream;
	struct pass *prev, *next;
};

/* All zeros is empty. */
struct passes {
	struct pass *closed; /* oldest first */
	struct pass open;    /* the work since the last cut */
	bool in_tail;	     /* only copies and tail kernels have followed the last cut */
	bool open_has_kernel;
	bool knows_sampler, knows_batch_size; /* the process has run such a kernel */
	size_t work_count;
};

/*
 * Whether the work moves the KV cache, and so belongs to no step. Such a copy comes from another
 * thread, is large, or has a stream of its own.
 */
bool work_is_kv_transfer(const struct work *work, const struct pass *pass);

/* The pass after a closed one, which may be the open pass. After the open pass, NULL. */
static inline const struct pass *passes_after(const struct passes *passes, const struct pass *pass)
{
	return pass == &passes->open ? NULL : pass->next ?: &passes->open;
}

/* Takes work in launch order. */
void passes_add(struct passes *passes, const struct work *work);
/* Merges the two oldest passes into one. */
void passes_merge_oldest(struct passes *passes);
/* Drops the oldest closed pass, or if there is none the open pass. */
void passes_drop(struct passes *passes);
/* The oldest work of any pass, or NULL. */
const struct work *passes_oldest_work(const struct passes *passes);
void passes_free(struct passes *passes);
