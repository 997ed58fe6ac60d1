/* The hops of one request, in order, and which of them counts it. */
#pragma once

#include "analysis/hops/table.h"

#define MAX_PATH_HOPS 8

struct hop_path {
	const struct hop *own; /* that of the record */
	/* The way of the first token, from the outermost hop in. A proxy's calls are left out. */
	const struct hop *hops[MAX_PATH_HOPS];
	size_t count;
	const struct hop *prefill; /* its request on a prefill server, or NULL */
	bool prefill_came_first;   /* the decode server got the request only afterwards */
	bool is_aside; /* own is a prefill, a fragment, or a call whose reply was not passed on */
	bool is_inferred, is_wanted;
};

void path_find(struct hop_path *path, const struct hop *own);
/* Whether the path's own hop is the one that counts the request. */
bool path_is_counted_here(const struct hop_path *path);
/* The next hop out that is not a proxy's call, or NULL. */
const struct hop *hop_outside(const struct hop *hop);
/* Takes a call that was not final. It may as well have gone to a guard model, or to a mirror. */
bool hop_could_be_prefill_call(const struct hop *call);

static inline const struct hop *path_innermost(const struct hop_path *path)
{
	return path->hops[path->count - 1];
}

/* The outermost hop that served the request, or NULL if only its client was traced. */
static inline const struct hop *path_entry(const struct hop_path *path)
{
	return !path->hops[0]->is_call ? path->hops[0] : path->count > 1 ? path->hops[1] : NULL;
}

static inline bool path_is_final_call(const struct hop_path *path)
{
	return HOP_OF(HOP_OF(path->own, owner), final) == path->own;
}
