/* Helpers for the engines' own folders. */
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

void job_name_from_id(const char *id, const char *external_id, struct job_name *name)
{
	(void)external_id;
	*name = (struct job_name){};
	text_copy(name->key, sizeof(name->key), id, strlen(id));
}
