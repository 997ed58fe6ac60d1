/* Builds the tree of prompts' prefixes. */
#include "model/sharing.h"

#include <stdlib.h>

#include "base/table.h"

struct named_prompt {
	int64_t name[2];
	uint32_t node;
	UT_hash_handle hh;
};

static struct prefix_node *node_at(const struct sharing *sharing, uint32_t node)
{
	return (struct prefix_node *)sharing->nodes.data + node;
}

static uint32_t add_node(struct sharing *sharing, uint32_t parent, int32_t until)
{
	buffer_append(&sharing->nodes, &(struct prefix_node){ parent, until },
		      sizeof(struct prefix_node));
	return (uint32_t)ITEM_COUNT(struct prefix_node, &sharing->nodes) - 1;
}

static struct named_prompt *named(struct sharing *sharing, uint32_t run_id, int64_t number)
{
	const int64_t name[2] = { run_id, number };
	struct named_prompt *prompt;

	HASH_FIND(hh, sharing->by_name, name, sizeof(name), prompt);
	if (prompt)
		return prompt;
	prompt = xzalloc(sizeof(*prompt));
	memcpy(prompt->name, name, sizeof(name));
	HASH_ADD(hh, sharing->by_name, name, sizeof(name), prompt);
	return prompt;
}

/* The node on the path to `node` that ends at that token. One that spans it is cut in two. */
static uint32_t cut_at(struct sharing *sharing, uint32_t node, int32_t tokens)
{
	while (node && node_at(sharing, node_at(sharing, node)->parent)->until >= tokens)
		node = node_at(sharing, node)->parent;
	if (node_at(sharing, node)->until <= tokens)
		return node;

	uint32_t upper = add_node(sharing, node_at(sharing, node)->parent, tokens);

	node_at(sharing, node)->parent = upper;
	return upper;
}

uint32_t sharing_add(struct sharing *sharing, const struct shared_prompt *prompt, int32_t tokens,
		     int32_t block_tokens)
{
	int32_t whole = tokens - tokens % block_tokens;
	int32_t shared = MIN(prompt->shared_tokens - prompt->shared_tokens % block_tokens, whole);
	uint32_t node = 0;

	if (prompt->number <= 0)
		return 0;
	if (!sharing->nodes.size)
		add_node(sharing, 0, 0);
	if (shared > 0 && prompt->parent > 0) {
		struct named_prompt *parent = named(sharing, prompt->run_id, prompt->parent);

		/* A parent from before the recording has no known length. */
		parent->node = parent->node ?: add_node(sharing, 0, INT32_MAX);
		node = cut_at(sharing, parent->node, shared);
	}
	if (!node || node_at(sharing, node)->until < whole)
		node = add_node(sharing, node, whole);
	named(sharing, prompt->run_id, prompt->number)->node = node;
	return node;
}

void sharing_finish(struct sharing *sharing)
{
	FOR_EACH_REMOVED (prompt, sharing->by_name)
		free(prompt);
}

void sharing_free(struct sharing *sharing)
{
	buffer_free(&sharing->nodes);
}
