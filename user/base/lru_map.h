/*
 * A bounded map from a string to a block of memory, which evicts the least recently used entry.
 * Engine adapters use it to remember a request from one message or call to the next.
 */
#pragma once

#include "base/base.h"

/* Past this, adding an entry evicts another. */
#define MAX_LRU_ENTRIES 65536

/* All zeros is empty. */
struct lru_map {
	struct lru_map_entry *entries;
};

/* NULL unless the name has an entry of that size. The pointer is valid until the next add. */
void *lru_map_find(struct lru_map *map, const char *name, size_t bytes);
/* Returns a new block of zeros, which replaces any entry with that name. */
void *lru_map_add(struct lru_map *map, const char *name, size_t bytes);
void lru_map_remove(struct lru_map *map, const char *name);
void lru_map_free(struct lru_map *map);
