/* An LRU map over uthash, whose order of insertion serves as the order of use. */
#include "base/lru_map.h"

#include <stdlib.h>

#include "base/table.h"

struct lru_map_entry {
	UT_hash_handle hh;
	size_t bytes;
	max_align_t data[]; /* followed by the name */
};

static void drop(struct lru_map *map, struct lru_map_entry *entry)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_DEL(map->entries, entry);
	free(entry);
}

static void *put_last(struct lru_map *map, struct lru_map_entry *entry)
{
	const char *name = (const char *)entry->data + entry->bytes;

	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_ADD_KEYPTR(hh, map->entries, name, strlen(name), entry);
	return entry->data;
}

static struct lru_map_entry *entry_named(const struct lru_map *map, const char *name)
{
	struct lru_map_entry *entry;

	HASH_FIND_STR(map->entries, name, entry);
	return entry;
}

void *lru_map_find(struct lru_map *map, const char *name, size_t bytes)
{
	struct lru_map_entry *entry = entry_named(map, name);

	if (!entry || entry->bytes != bytes)
		return NULL;
	if (!entry->hh.next)
		return entry->data;
	HASH_DEL(map->entries, entry);
	return put_last(map, entry);
}

void *lru_map_add(struct lru_map *map, const char *name, size_t bytes)
{
	size_t name_bytes = strlen(name) + 1;
	struct lru_map_entry *entry = xzalloc(sizeof(*entry) + bytes + name_bytes);

	lru_map_remove(map, name);
	if (HASH_COUNT(map->entries) == MAX_LRU_ENTRIES)
		drop(map, map->entries);
	entry->bytes = bytes;
	memcpy((char *)entry->data + bytes, name, name_bytes);
	return put_last(map, entry);
}

void lru_map_remove(struct lru_map *map, const char *name)
{
	struct lru_map_entry *entry = entry_named(map, name);

	if (entry)
		drop(map, entry);
}

void lru_map_free(struct lru_map *map)
{
	FOR_EACH_REMOVED (entry, map->entries)
		free(entry);
}
