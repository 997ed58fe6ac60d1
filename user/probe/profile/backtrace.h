/* From a sample's registers and stack bytes to names. The bytes go no further than this. */
#pragma once

#include "bpf/profile.h"
#include "capture/stacks.h"
#include "probe/profile/symbols.h"

/* Where a process has code. All zeros at first. */
struct code_map {
	struct buffer mappings; /* struct mapping, by start, each with a path of its own */
	int64_t read_ns;
};

struct backtrace {
	size_t count;
	const char *titles[MAX_CALLS + 2]; /* innermost first, until symbols_trim() */
};

void unwind(struct symbols *symbols, struct code_map *map, const struct sample *sample,
	    struct backtrace *backtrace);
/* Leaves it as at first. */
void code_map_free(struct code_map *map);
