/* A process's executable mappings, which are read again when they may have changed. */
#pragma once

#include "probe/libraries.h"

/* Starts zeroed. */
struct code_map {
	struct buffer mappings; /* struct mapping, sorted by start; each owns its path */
	int64_t read_ns;
};

/*
 * The mapping that held the address at that time, or NULL. It is valid until the next call. A
 * process that has exited keeps its last map, for the samples that are still in the ring.
 */
const struct mapping *code_map_at(struct code_map *map, int pid, int64_t time_ns, uint64_t address);
/* Whether a mapped file's name starts with that text. */
bool code_map_has(const struct code_map *map, const char *name);
/* Leaves the map zeroed and ready for use. */
void code_map_free(struct code_map *map);
