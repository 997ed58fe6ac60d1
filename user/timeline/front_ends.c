/* The table of front ends, and what events show about each. */
#include "timeline/front_ends.h"

#include <stdlib.h>

struct front_end *front_ends_get(struct front_ends *front_ends, int64_t pid)
{
	struct front_end *front_end = front_ends->last_found;

	if (!front_end || front_end->pid != pid)
		HASH_FIND(hh, front_ends->all, &pid, sizeof(pid), front_end);
	if (front_end)
		return front_ends->last_found = front_end;
	if (HASH_COUNT(front_ends->all) == MAX_FRONT_ENDS)
		return NULL;
	front_end = xzalloc(sizeof(*front_end));
	*front_end =
		(struct front_end){ pid, engine_or_default(NULL), .writes = NO_WRITE_PROGRESS };
	HASH_ADD(hh, front_ends->all, pid, sizeof(pid), front_end);
	return front_end;
}

void front_ends_remove(struct front_ends *front_ends, struct front_end *front_end)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_DEL(front_ends->all, front_end);
	front_ends->last_found = NULL;
	cohorts_free(&front_end->cohorts);
	free(front_end);
}

void front_ends_free(struct front_ends *front_ends)
{
	while (front_ends->all)
		/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
		front_ends_remove(front_ends, front_ends->all);
}

/* A relay carries the outputs of every front end, so a loss in a relay counts for all. */
static void take_channel_loss(struct front_ends *front_ends, const struct front_end *seen_in,
			      int64_t time_ns)
{
	for (struct front_end *each = front_ends->all; each; each = each->hh.next) {
		if (each != seen_in && seen_in->serves)
			continue;
		each->channel_losses++;
		cohorts_miss_events(&each->cohorts, time_ns);
	}
}

void front_ends_take(struct front_ends *front_ends, struct front_end *front_end,
		     const struct event *event)
{
	front_end->runs_jobs |= event->kind >= EVENT_SUBMIT;
	if (event->kind == EVENT_CHANNEL) {
		front_end->engine = engine_or_default(event->channel.engine);
		front_end->channel_found_ns = event->time_ns;
	} else if (event->kind == EVENT_CHANNEL_LOST) {
		take_channel_loss(front_ends, front_end, event->time_ns);
	} else if (event->kind == EVENT_MARK) {
		front_end_note_mark(front_end, event);
	}
}

void front_ends_miss_events(struct front_ends *front_ends, int64_t until_ns)
{
	for (struct front_end *each = front_ends->all; each; each = each->hh.next)
		cohorts_miss_events(&each->cohorts, until_ns);
}

void front_end_note_request(struct front_end *front_end, const struct event *request)
{
	front_end->serves |= request->request.is_client != 1;
}

void front_end_note_mark(struct front_end *front_end, const struct event *mark)
{
	front_end->sends_marks |= known(mark->mark.stamp_ns);
}

void front_end_note_output(struct front_end *front_end)
{
	front_end->has_outputs = true;
}
