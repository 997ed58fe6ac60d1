/* Expands the table of the parts of TTFT, and sorts it for reports. */
#include "timeline/parts.h"

#define AS_PART(field, component, shape, workers, phrase) \
	{ F_##field, F_##component, PART_##shape, workers, phrase },
const struct ttft_part ttft_parts[SPLIT_ROWS] = { TTFT_PARTS(AS_PART) };

static struct ttft_part by_component[SPLIT_ROWS];
const struct ttft_part *const split_rows = by_component;

static __attribute__((constructor)) void sort_by_component(void)
{
	size_t count = 0;

	for (size_t i = 0; i < SPLIT_ROWS; i++) {
		if (!part_is_component(&ttft_parts[i]))
			continue;
		for (size_t j = i; j < SPLIT_ROWS; j++)
			if (ttft_parts[j].component == ttft_parts[i].field)
				by_component[count++] = ttft_parts[j];
	}
}
