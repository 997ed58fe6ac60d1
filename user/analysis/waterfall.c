/* Builds a request's waterfall from the table of parts. */
#include "analysis/waterfall.h"

struct layout {
	struct stretch *stretches;
	size_t count;
	int64_t at_us, end_us;
};

static void lay(struct layout *layout, enum field field, enum field component, int64_t length_us)
{
	length_us = MIN(length_us, layout->end_us - layout->at_us);
	if (length_us <= 0)
		return;
	layout->stretches[layout->count++] =
		(struct stretch){ field, component, layout->at_us, length_us };
	layout->at_us += length_us;
}

static bool is_stretch(const struct ttft_part *part)
{
	return part->shape == PART_OPTIONAL || part->shape == PART_REQUIRED;
}

size_t waterfall_of(const struct record *record, struct stretch stretches[MAX_STRETCHES])
{
	struct layout layout = { stretches, .end_us = MAX(record_wait_us(record), 0) };
	int64_t unattributed_us = layout.end_us;

	for (const struct ttft_part *part = ttft_parts; part < ttft_parts + SPLIT_ROWS; part++)
		if (is_stretch(part))
			unattributed_us -= MAX(record->number[part->field], 0);
	for (const struct ttft_part *part = ttft_parts; part < ttft_parts + SPLIT_ROWS; part++) {
		int64_t length_us = record->number[part->field];

		if (part->shape == PART_REQUIRED && !known(length_us)) {
			lay(&layout, F_UNATTRIBUTED, F_UNATTRIBUTED, unattributed_us);
			unattributed_us = 0;
		}
		if (is_stretch(part))
			lay(&layout, part->field, part->component, length_us);
	}
	lay(&layout, F_UNATTRIBUTED, F_UNATTRIBUTED, unattributed_us);
	return layout.count;
}
