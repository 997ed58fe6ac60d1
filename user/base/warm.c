/* The log of objects, and the place in it that the present uses are repeating. */
#include "base/warm.h"

#include "base/table.h"

#define USES 65536 /* so that a place in the log wraps around as a uint16_t */
#define LEAD 6	   /* in uses; memory answers in about that time */
#define LINE_BYTES ((size_t)64)
#define MOST_BYTES 768

struct warm_log {
	const char *objects[USES];
	uint8_t lines[USES];	    /* how many of the cache's lines each may lie in */
	uint16_t last_places[USES]; /* by a hash of the address */
	uint16_t end, expected;
};

struct warm_log *warm_log;

void warm_start(void)
{
	static struct warm_log only;

	warm_log = &only;
}

void warm_log_use(const void *object, size_t size)
{
	struct warm_log *log = warm_log;
	uint16_t *last_place = &log->last_places[table_mix(0, (uintptr_t)object) % USES];

	if (log->objects[log->expected] != object)
		log->expected = *last_place;

	uint16_t later = log->expected++ + LEAD;

	for (size_t line = 0; line < log->lines[later]; line++)
		__builtin_prefetch(log->objects[later] + line * LINE_BYTES);
	*last_place = log->end;
	log->objects[log->end] = object;
	log->lines[log->end++] =
		size ? (MIN(size, MOST_BYTES) + 2 * LINE_BYTES - 2) / LINE_BYTES : 0;
}
