/* Ranks the functions and threads of a profile. */
#include "analysis/profile/hot.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *named_caller(const struct frame *frame)
{
	if (*frame->name->text != '[')
		return NULL;
	for (; frame->depth > 1; frame = frame->caller)
		if (*frame->name->text != '[')
			return frame->name->text;
	return NULL;
}

static int by_function(const void *left, const void *right)
{
	const struct hot_spot *a = left, *b = right;

	return strcmp(a->frame->name->text, b->frame->name->text) ?:
		       strcmp(a->under ?: "", b->under ?: "");
}

static void offer(struct hot_list *list, struct hot_spot spot)
{
	list->total_ns += spot.ns;
	if (list->count == MAX_HOT_SPOTS && spot.ns <= list->spots[MAX_HOT_SPOTS - 1].ns)
		return;

	size_t at = list->count < MAX_HOT_SPOTS ? list->count++ : MAX_HOT_SPOTS - 1;

	for (; at && list->spots[at - 1].ns < spot.ns; at--)
		list->spots[at] = list->spots[at - 1];
	list->spots[at] = spot;
}

static int64_t time_in(const struct frame *frame, size_t place, bool is_runnable)
{
	const struct tally *tally = frame->tally;

	return tally && (tally->thread != 0) == is_runnable ? tally->ns[place] : 0;
}

void hot_functions(const struct profile_results *results, size_t place, struct hot_list *list)
{
	struct hot_spot *spots = xzalloc(HASH_COUNT(results->stacks.frames) * sizeof(*spots));
	size_t count = 0;

	*list = (struct hot_list){};
	for (const struct frame *frame = results->stacks.frames; frame; frame = frame->hh.next)
		if (time_in(frame, place, false) > 0)
			spots[count++] = (struct hot_spot){ frame, named_caller(frame),
							    time_in(frame, place, false) };
	qsort(spots, count, sizeof(*spots), by_function);
	for (size_t i = 0; i < count; i++) {
		if (i + 1 < count && !by_function(&spots[i], &spots[i + 1]))
			spots[i + 1].ns += spots[i].ns;
		else
			offer(list, spots[i]);
	}
	free(spots);
}

void hot_threads(const struct profile_results *results, size_t place, struct hot_list *list)
{
	*list = (struct hot_list){};
	for (const struct frame *frame = results->stacks.frames; frame; frame = frame->hh.next)
		if (time_in(frame, place, true) > 0)
			offer(list, (struct hot_spot){ frame, NULL, time_in(frame, place, true) });
}

const char *place_name(char to[32], size_t place)
{
	const char *name = place == PLACE_OTHER ? "other_ms" : fields[place_fields[place]].name;

	snprintf(to, 32, "%.*s", (int)(strlen(name) - strlen("_ms")), name);
	return to;
}
