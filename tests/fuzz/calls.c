/*
 * Fuzzes the readers of the engines' uprobes. Each step is one call: its kind picks the probe, and
 * each of its bytes is one value or item.
 */
#include <stdlib.h>

#include "engine/callers.h"
#include "tests/fuzz/fuzz.h"

/* Mostly small numbers, so that calls often name the same request. */
static int64_t value_of(uint8_t byte)
{
	static const int64_t odd[] = { VALUE_UNREADABLE, INT64_MAX, -1, INT32_MAX };

	return byte < 0x80 ? byte : byte < 0xfc ? INT64_C(1) << byte % 63 : odd[byte % 4];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct bytes input = { (const char *)data, size }, step;
	struct lru_map remembered = {};
	struct callers callers = { fuzz_start_timeline(), &remembered, size % 2 };
	uint32_t pids[MAX_UPROBE_SPECS] = {};

	for (int i = 0; engines[i]; i++) {
		const struct call_reader *reader = engines[i]->calls;

		if (!reader)
			continue;
		callers_update(&callers, &(struct caller){ 1 + i, 1 + i, reader });
		for (size_t probe = 0; probe < reader->probe_count; probe++)
			pids[first_spec_of(reader) + probe] = 1 + i;
	}
	for (struct step_head head; fuzz_next_step(&input, &head, &step); free((char *)step.data)) {
		size_t count = MIN(MAX(step.size, UPROBE_VALUES), UPROBE_ITEMS);
		int64_t *values = xzalloc(count * sizeof(*values));
		struct socket_record record = { SCRIPT_START_NS + head.ticks * SCRIPT_TICK_NS,
						.pid = pids[head.kind % MAX_UPROBE_SPECS],
						.thread = head.socket,
						.offset = head.kind % MAX_UPROBE_SPECS,
						.length = count * sizeof(*values),
						.kind = RECORD_CALL,
						.flags = head.flags & FLAG_AFTER_DROP };

		for (size_t i = 0; i < MIN(count, step.size); i++)
			values[i] = value_of((uint8_t)step.data[i]);
		callers_take(&callers, &record, (const char *)values, head.options % 3);
		callers_needless(&callers);
		free(values);
	}
	callers_free(&callers);
	lru_map_free(&remembered);
	fuzz_finish_timeline();
	return 0;
}
