/* Ranks the functions and threads of a profile. */
#include "analysis/profile/hot.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/profile/habits.h"

static bool is_function(const struct name *name)
{
	return name->file || *name->text != '[';
}

static struct hot_spot spot_of(const struct frame *frame, int64_t ns)
{
	FOR_EACH_CALL (caller, frame)
		if (is_function(caller->name))
			return (struct hot_spot){ frame, caller == frame ? NULL : caller->name,
						  ns };
	return (struct hot_spot){ frame, NULL, ns };
}

/* Every sleep ends in one of a few functions of libc, so those say little. */
static const struct frame *sleeping_call(const struct frame *innermost)
{
	const struct frame *frame = frame_in_python(innermost);

	return frame && !frame_waits_for_gil(innermost) ? frame : innermost;
}

static int compare_names(const struct name *a, const struct name *b)
{
	if (!a || !b)
		return !!a - !!b;
	return strcmp(a->text, b->text) ?: (a->id > b->id) - (a->id < b->id);
}

static int by_function(const void *left, const void *right)
{
	const struct hot_spot *a = left, *b = right;

	return compare_names(a->frame->name, b->frame->name) ?: compare_names(a->under, b->under);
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

static int64_t time_in(const struct frame *frame, size_t place, enum thread_activity activity)
{
	const struct tally *tally = frame->tally;

	if (!tally || (tally->thread != 0) != (activity == RUNNABLE))
		return 0;
	return activity == BLOCKED ? tally->blocked_ns[place] : tally->ns[place];
}

static void rank_functions(const struct profile_results *results, size_t place,
			   enum thread_activity activity, struct hot_list *list)
{
	struct hot_spot *spots = xzalloc(HASH_COUNT(results->stacks.frames) * sizeof(*spots));
	size_t count = 0;

	*list = (struct hot_list){};
	for (const struct frame *frame = results->stacks.frames; frame; frame = frame->hh.next)
		if (time_in(frame, place, activity) > 0)
			spots[count++] = spot_of(activity == BLOCKED ? sleeping_call(frame) : frame,
						 time_in(frame, place, activity));
	qsort(spots, count, sizeof(*spots), by_function);
	for (size_t i = 0; i < count; i++) {
		if (i + 1 < count && !by_function(&spots[i], &spots[i + 1]))
			spots[i + 1].ns += spots[i].ns;
		else
			offer(list, spots[i]);
	}
	free(spots);
}

void hot_functions(const struct profile_results *results, size_t place, struct hot_list *list)
{
	rank_functions(results, place, RUNNING, list);
}

void hot_sleeps(const struct profile_results *results, size_t place, struct hot_list *list)
{
	rank_functions(results, place, BLOCKED, list);
}

void hot_threads(const struct profile_results *results, size_t place, struct hot_list *list)
{
	*list = (struct hot_list){};
	for (const struct frame *frame = results->stacks.frames; frame; frame = frame->hh.next)
		if (time_in(frame, place, RUNNABLE) > 0)
			offer(list,
			      (struct hot_spot){ frame, NULL, time_in(frame, place, RUNNABLE) });
}

const char *place_name(char to[32], size_t place)
{
	const char *name = place == PLACE_OTHER ? "other_ms" : fields[place_fields[place]].name;

	snprintf(to, 32, "%.*s", (int)(strlen(name) - strlen("_ms")), name);
	return to;
}
