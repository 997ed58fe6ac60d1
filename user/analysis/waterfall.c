#include "analysis/waterfall.h"

static const struct place {
	enum field field, component;
	bool is_usual; /* if it is null, a mark was missed */
} places[] = {
	{ F_UPLOAD, F_NETWORK },
	{ F_SOCKET_WAIT, F_QUEUE },
	{ F_PREPROCESS, F_FRONTEND, true },
	{ F_ENGINE_WAIT, F_QUEUE, true },
	{ F_DEFERRED, F_QUEUE },
	{ F_PREFILL, F_PREFILL, true },
	{ F_FIRST_SAMPLE, F_FIRST_SAMPLE },
	{ F_WITHHELD, F_WITHHELD },
	{ F_POSTPROCESS, F_FRONTEND, true },
	{ F_TRANSMIT, F_NETWORK },
	{ F_RTT, F_NETWORK },
};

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

size_t waterfall_of(const struct record *record, struct stretch stretches[MAX_STRETCHES])
{
	struct layout layout = { stretches, .end_us = MAX(record_wait_us(record), 0) };
	int64_t unseen_us = layout.end_us;

	for (size_t i = 0; i < ARRAY_SIZE(places); i++)
		unseen_us -= MAX(record->number[places[i].field], 0);
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		int64_t length_us = record->number[places[i].field];

		if (places[i].is_usual && !known(length_us)) {
			lay(&layout, F_UNATTRIBUTED, F_UNATTRIBUTED, unseen_us);
			unseen_us = 0;
		}
		lay(&layout, places[i].field, places[i].component, length_us);
	}
	lay(&layout, F_UNATTRIBUTED, F_UNATTRIBUTED, unseen_us);
	return layout.count;
}
