/*
 * The tree of the prefixes that recent prompts have had, with none of their content.
 *
 * A prompt's event says with which earlier prompt it shares how much. That is enough to rebuild a
 * radix tree: each node is a stretch of positions, and a prompt is the path from a root to its last
 * node. Positions count tokens, or bytes if the prompt was taken from a body.
 */
#pragma once

#include "base/buffer.h"

/* Past either of these, a prompt's earlier sharers are taken as forgotten. */
#define MAX_PREFIX_ITEMS 131072 /* nodes and holdings together */
#define MAX_PREFIX_DEPTH 1024

struct cache;

/* What one cache has done with a node. history.c writes it. */
struct holding {
	struct holding *next;
	const struct cache *cache;
	int32_t users; /* the running requests that have it in their prompts */
	/* The request that took it up when it had no user: its prompt, start and first token. */
	int64_t taker, taken_ns, computed_ns;
	int64_t first_user;	      /* the prompt that started first, of all that have used it */
	int64_t release, released_ns; /* when its last user ended; release is 0 until then */
};

struct prefix {
	struct prefix *parent;
	int32_t from, until;
	int32_t references;
	int64_t first_prompt; /* the number of the first that had it, or 0 if that is forgotten */
	struct holding *holdings;
};

/* All zeros is empty. */
struct prefixes {
	size_t items;
	struct buffer path; /* scratch space */
};

/*
 * Adds a prompt whose first `shared` positions are those of the prompt that ends in `earlier`,
 * which may be NULL. Returns its last node, which the caller must release.
 */
struct prefix *prefixes_add(struct prefixes *prefixes, struct prefix *earlier, int32_t shared,
			    int32_t length, int64_t number);
void prefixes_release(struct prefixes *prefixes, struct prefix *last);
/* Gives the nodes from the root to `last`, as struct prefix *. Valid until the next call. */
const struct buffer *prefixes_path(struct prefixes *prefixes, struct prefix *last);
/* NULL if the cache has never had the node. */
struct holding *prefix_holding(const struct prefix *node, const struct cache *cache);
struct holding *prefixes_add_holding(struct prefixes *prefixes, struct prefix *node,
				     struct holding holding);
