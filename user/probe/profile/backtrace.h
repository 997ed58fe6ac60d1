/*
 * Unwinds one sample: from its registers and its copy of the stack to a list of function names. The
 * stack's bytes can contain prompts, and are passed no further.
 */
#pragma once

#include "bpf/profile.h"
#include "capture/stacks.h"
#include "probe/profile/symbols.h"

/* A process's executable mappings. Starts zeroed. */
struct code_map {
	struct buffer mappings; /* struct mapping, sorted by start; each owns its path */
	int64_t read_ns;
};

struct backtrace {
	size_t count;
	const char *titles[MAX_CALLS + 2]; /* innermost first; valid until symbols_trim() */
};

void unwind(struct symbols *symbols, struct code_map *map, const struct sample *sample,
	    struct backtrace *backtrace);
/* Leaves the map zeroed and ready for use. */
void code_map_free(struct code_map *map);
