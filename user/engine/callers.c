/* Keeps a state for each probed process, and unpacks the records of its calls. */
#include "engine/callers.h"

#include <stdlib.h>
#include <string.h>

struct entry {
	struct caller caller;
	uint32_t first_spec;
	void *state;
};

uint32_t first_spec_of(const struct call_reader *reader)
{
	uint32_t first = 0;

	for (const struct engine *const *engine = engines; (*engine)->calls != reader; engine++)
		first += (*engine)->calls ? (*engine)->calls->probe_count : 0;
	return first;
}

static struct entry *find(const struct callers *callers, int pid)
{
	FOR_EACH_ITEM (struct entry, entry, &callers->all)
		if (entry->caller.pid == pid)
			return entry;
	return NULL;
}

void callers_update(void *context, const struct caller *caller)
{
	struct callers *callers = context;
	struct entry *old = find(callers, caller->pid);

	if (old) {
		free(old->state);
		callers->all.size -= sizeof(*old);
		memmove(old, callers->all.data + callers->all.size, sizeof(*old));
	}
	if (caller->reader)
		buffer_append(&callers->all,
			      &(struct entry){ *caller, first_spec_of(caller->reader),
					       xzalloc(caller->reader->state_bytes) },
			      sizeof(struct entry));
}

void callers_take(struct callers *callers, const struct socket_record *record, const char *data,
		  int64_t scheduling)
{
	struct entry *entry = find(callers, (int)record->pid);

	if (!entry || record->offset - entry->first_spec >= entry->caller.reader->probe_count)
		return;

	struct caller *caller = &entry->caller;
	struct origin origin = {
		.sink = &callers->sink,
		.remembered = callers->remembered,
		.pid = caller->front_end,
		.time_ns = (int64_t)record->time_ns,
	};
	const int64_t *values = (const int64_t *)data;

	if (record->flags & FLAG_AFTER_DROP) {
		memset(entry->state, 0, caller->reader->state_bytes);
		caller->since_ns = origin.time_ns;
		origin_send(&origin, (struct event){ EVENT_CHANNEL_LOST });
	}

	struct call call = {
		.origin = origin,
		.probe = record->offset - entry->first_spec,
		.thread = record->thread,
		.probed_ns = caller->since_ns,
		.scheduling = scheduling,
		.values = values,
		.items = values + UPROBE_VALUES,
		.item_count = record->length / sizeof(*values) - UPROBE_VALUES,
		.dropped = caller->dropped,
		.wants_batches = callers->wants_batches,
	};

	caller->reader->take(entry->state, &call);
}

uint32_t callers_needless(const struct callers *callers)
{
	uint32_t needless = callers->all.size ? UINT32_MAX : 0;

	FOR_EACH_ITEM (const struct entry, entry, &callers->all) {
		const struct caller *caller = &entry->caller;
		struct origin origin = { .remembered = callers->remembered,
					 .pid = caller->front_end };

		needless &= caller->reader->needless ? caller->reader->needless(&origin) : 0;
	}
	return needless;
}

void callers_free(struct callers *callers)
{
	FOR_EACH_ITEM (struct entry, entry, &callers->all)
		free(entry->state);
	buffer_free(&callers->all);
}
