/*
 * Which blocks of the KV cache the running jobs have in common.
 *
 * Each prompt that was compared names the earlier one that it shares its longest prefix with. From
 * those links the prompts are put into a tree, in which a prompt is the path from the root to its
 * node. Jobs that run together then take up the union of their paths, and not the sum.
 */
#pragma once

#include "base/buffer.h"

struct prefix_node {
	uint32_t parent;
	int32_t until;	 /* it has the tokens from its parent's end to here */
	int32_t holders; /* the running jobs that end here, and the children that are held */
};

/* All zeros is empty. Node 0 is the root, which has no tokens. */
struct sharing {
	struct buffer nodes;
	struct named_prompt *by_name; /* only while prompts are added */
};

/* A prompt's name is its server's run and its number there. `parent` is another such number, or 0.
 */
struct shared_prompt {
	int64_t number, parent;
	uint32_t run_id;
	int32_t shared_tokens;
};

/* Takes prompts in the order of their arrival. Returns the prompt's node, or 0 if it has no number.
 */
uint32_t sharing_add(struct sharing *sharing, const struct shared_prompt *prompt, int32_t tokens,
		     int32_t block_tokens);
void sharing_finish(struct sharing *sharing);
void sharing_free(struct sharing *sharing);

/*
 * With `sign` 1 a job starts to hold the path to that node, and with -1 it stops. Returns the
 * tokens of the path that other jobs hold too.
 */
static inline int32_t sharing_hold(struct prefix_node *nodes, uint32_t node, int sign)
{
	for (; node; node = nodes[node].parent) {
		nodes[node].holders += sign;
		if (nodes[node].holders > (sign > 0))
			return nodes[node].until;
	}
	return 0;
}
