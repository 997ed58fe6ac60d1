/* Keeps the executable lines of /proc/PID/maps. */
#include "probe/profile/code_map.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "probe/procfs.h"

/* Limits how often an unknown address rereads /proc/PID/maps, which locks the server's memory. */
#define MIN_MAP_AGE_NS (250 * NS_PER_MS)
/* An older map is read again, because a library may have been replaced at the same address. */
#define MAX_MAP_AGE_NS (30 * NS_PER_S)

void code_map_free(struct code_map *map)
{
	FOR_EACH_ITEM (struct mapping, mapping, &map->mappings)
		free((char *)mapping->path);
	buffer_free(&map->mappings);
	*map = (struct code_map){};
}

static void read_map(struct code_map *map, int pid)
{
	char *text = procfs_read(pid, "maps"), *rest = text;
	struct mapping mapping;

	if (text && *text)
		code_map_free(map);
	while (mapping_next(&rest, &mapping)) {
		if (!mapping.executable)
			continue;
		mapping.path = xstrdup(mapping.path);
		buffer_append(&map->mappings, &mapping, sizeof(mapping));
	}
	free(text);
	map->read_ns = clock_now_ns();
}

static int compare_to_mapping(const void *key, const void *item)
{
	uint64_t address = *(const uint64_t *)key;
	const struct mapping *mapping = item;

	return address < mapping->start ? -1 : address >= mapping->end;
}

static const struct mapping *find(const struct code_map *map, uint64_t address)
{
	size_t count = ITEM_COUNT(struct mapping, &map->mappings);

	return count ? bsearch(&address, map->mappings.data, count, sizeof(struct mapping),
			       compare_to_mapping) :
		       NULL;
}

const struct mapping *code_map_at(struct code_map *map, int pid, int64_t time_ns, uint64_t address)
{
	const struct mapping *mapping = find(map, address);

	if (time_ns - map->read_ns < (mapping ? MAX_MAP_AGE_NS : MIN_MAP_AGE_NS))
		return mapping;
	read_map(map, pid);
	return find(map, address);
}

bool code_map_has(const struct code_map *map, const char *name)
{
	FOR_EACH_ITEM (const struct mapping, mapping, &map->mappings)
		if (starts_with(basename(mapping->path), name))
			return true;
	return false;
}
