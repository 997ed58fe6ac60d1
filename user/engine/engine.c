/* Small helpers that all engines share: sending events, and naming jobs. */
#include "engine/engine.h"

#include <string.h>

#include "base/text.h"

void origin_send(const struct origin *origin, struct event event)
{
	event.time_ns = origin->time_ns;
	event.pid = origin->pid;
	if (origin->sink)
		event_send(origin->sink, &event);
}

void origin_mark(const struct origin *origin, const char *id, int64_t type, int64_t stamp_ns)
{
	origin_send(origin, (struct event){ EVENT_MARK, .mark = { id, type, stamp_ns } });
}

void origin_warn(const struct origin *origin, enum warning warning)
{
	origin_send(origin, (struct event){ EVENT_WARNING, .warning = { warning } });
}

void engine_name_job(const struct engine *engine, const char *id, const char *external_id,
		     struct job_name *name)
{
	*name = (struct job_name){};
	if (engine->traits.name_job)
		engine->traits.name_job(id, external_id, name);
	else
		text_copy(name->key, sizeof(name->key), id, strlen(id));
}

const struct call_probe *call_reader_missing(const struct call_reader *reader, uint32_t found)
{
	const struct call_probe *first_alternative = NULL;
	bool has_alternative = false;

	for (size_t i = 0; i < reader->probe_count; i++) {
		const struct call_probe *probe = &reader->probes[i];
		bool is_found = found >> i & 1;

		if (probe->is_alternative) {
			first_alternative = first_alternative ?: probe;
			has_alternative |= is_found;
		} else if (!is_found && !probe->is_optional) {
			return probe;
		}
	}
	return has_alternative ? NULL : first_alternative;
}
