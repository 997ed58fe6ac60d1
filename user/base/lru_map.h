/* What the adapters remember of a request between its messages and calls, by a name of theirs. */
#pragma once

#include "base/base.h"

/* Past this, the entry that was used longest ago is forgotten. */
#define MAX_LRU_ENTRIES 65536

/* All zeros is empty. */
struct lru_map {
	struct lru_map_entry *entries;
};

/* NULL unless that name has an entry of that size. It lasts until the next is added. */
void *lru_map_find(struct lru_map *map, const char *name, size_t bytes);
/* Gives zeros, in place of any entry of that name. */
void *lru_map_add(struct lru_map *map, const char *name, size_t bytes);
void lru_map_remove(struct lru_map *map, const char *name);
void lru_map_free(struct lru_map *map);
