/*
 * A pass is what one process's GPU did for one step: its work in launch order, cut at the sampler's
 * copy to the host. Times are the host's.
 */
#pragma once

#include "gpu/usage.h"

struct work {
	int64_t launched_ns, start_ns, end_ns;
	struct kernel *kernel;
	uint32_t thread; /* 0 if its launch was not seen */
	uint32_t amount; /* a kernel's grid width, or bytes */
	uint32_t stream;
	uint16_t kind, device;
};

struct pass {
	struct buffer works;
	uint32_t thread;      /* that which launched the sampler, or else the last kernel */
	size_t first_own;     /* the works before it are a draft model's, or a dummy batch's */
	size_t forward_count; /* the works after these are sampling */
	bool has_sampler;     /* if not, it all counts as forward */
	bool has_draft;	      /* a draft model ran between the last pass and this one */
	bool has_batch_size;
	int64_t batch_size;  /* requests in the batch */
	int64_t launched_ns; /* of the first kernel that is sure to be this step's */
	/* Of the last kernel of the forward pass, after which no rank waits for another. */
	int64_t forward_end_ns;
	uint32_t stream;
	uint16_t device;
	/* Of the copy. */
	int64_t end_ns;
	uint32_t copy_stream;
	struct pass *prev, *next;
};

/* All zeros has none. */
struct passes {
	struct pass *closed; /* oldest first */
	struct pass open;
	bool in_tail; /* nothing but more of the same has followed the last cut */
	bool open_has_kernel;
	bool knows_sampler, knows_batch_size; /* this process has run such a kernel */
	size_t work_count;
};

/* Whether it is a copy that moves the KV cache, whichever step is running. */
bool work_is_kv_transfer(const struct work *work, const struct pass *pass);

/* Takes work in launch order. */
void passes_add(struct passes *passes, const struct work *work);
/* Makes the two oldest one. */
void passes_merge_oldest(struct passes *passes);
/* Drops the oldest, or with none the work since the last cut. */
void passes_drop(struct passes *passes);
/* The oldest work that it holds, or NULL. */
const struct work *passes_oldest_work(const struct passes *passes);
void passes_free(struct passes *passes);
