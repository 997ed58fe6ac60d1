/* A radix tree whose nodes know only their parents, and are freed when no prompt needs them. */
#include "timeline/cache/prefixes.h"

#include <stdlib.h>

struct holding *prefix_holding(const struct prefix *node, const struct cache *cache)
{
	struct holding *holding = node->holdings;

	while (holding && holding->cache != cache)
		holding = holding->next;
	return holding;
}

struct holding *prefixes_add_holding(struct prefixes *prefixes, struct prefix *node,
				     struct holding holding)
{
	holding.next = node->holdings;
	node->holdings = xrealloc(NULL, sizeof(holding));
	*node->holdings = holding;
	prefixes->items++;
	return node->holdings;
}

/* The new node takes over the caller's reference to its parent. */
static struct prefix *new_node(struct prefixes *prefixes, struct prefix *parent, int32_t from,
			       int32_t until, int64_t first_prompt)
{
	struct prefix *node = xrealloc(NULL, sizeof(*node));

	*node = (struct prefix){ parent, from, until, 1, .first_prompt = first_prompt };
	prefixes->items++;
	return node;
}

/* The node keeps its later part, so that the prompts that end in it still do. Returns the other. */
static struct prefix *split(struct prefixes *prefixes, struct prefix *node, int32_t at)
{
	struct prefix *earlier =
		new_node(prefixes, node->parent, node->from, at, node->first_prompt);

	for (const struct holding *holding = node->holdings; holding; holding = holding->next)
		prefixes_add_holding(prefixes, earlier, *holding);
	node->parent = earlier;
	node->from = at;
	return earlier;
}

/* Returns a new reference to the node that ends at `shared`, or NULL if it is beyond a limit. */
static struct prefix *find_shared(struct prefixes *prefixes, struct prefix *node, int32_t shared)
{
	size_t depth = 0;

	if (!node || prefixes->items >= MAX_PREFIX_ITEMS)
		return NULL;
	for (const struct prefix *each = node; each; each = each->parent)
		if (++depth > MAX_PREFIX_DEPTH)
			return NULL;
	while (node->parent && node->from >= shared)
		node = node->parent;
	if (node->until > shared)
		node = split(prefixes, node, shared);
	node->references++;
	return node;
}

struct prefix *prefixes_add(struct prefixes *prefixes, struct prefix *earlier, int32_t shared,
			    int32_t length, int64_t number)
{
	struct prefix *node = shared ? find_shared(prefixes, earlier, shared) : NULL;

	if (shared && !node)
		node = new_node(prefixes, NULL, 0, shared, 0);
	shared = node ? node->until : 0;
	return shared < length ? new_node(prefixes, node, shared, length, number) : node;
}

void prefixes_release(struct prefixes *prefixes, struct prefix *last)
{
	while (last && !--last->references) {
		struct prefix *parent = last->parent;

		for (struct holding *holding = last->holdings, *next; holding; holding = next) {
			next = holding->next;
			free(holding);
			prefixes->items--;
		}
		free(last);
		prefixes->items--;
		last = parent;
	}
}

const struct buffer *prefixes_path(struct prefixes *prefixes, struct prefix *last)
{
	size_t depth = 0;

	for (const struct prefix *node = last; node; node = node->parent)
		depth++;
	prefixes->path.size = 0;

	struct prefix **nodes = (void *)buffer_reserve(&prefixes->path, depth * sizeof(void *));

	prefixes->path.size = depth * sizeof(void *);
	for (struct prefix *node = last; node; node = node->parent)
		nodes[--depth] = node;
	return &prefixes->path;
}
