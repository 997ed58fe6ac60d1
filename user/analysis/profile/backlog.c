/* Holds samples until the records of the requests that they overlap have come. */
#include "analysis/profile/backlog.h"

#include <stdlib.h>

#include "analysis/profile/holder.h"

/* A CPU sample counts at one moment. Any other is divided among the parts that it spans. */
static void count_sample(const struct spans *spans, const struct held_sample *sample)
{
	struct tally *tally = sample->frame->tally;
	int64_t *ns = sample->activity == BLOCKED ? tally->blocked_ns : tally->ns;
	bool is_moment = sample->activity == RUNNING;
	int64_t at_ns = is_moment ? sample->end_ns : sample_start_ns(sample);

	do {
		int64_t until_ns = sample->end_ns;
		unsigned int open = spans_open(spans, &sample->actor, at_ns, &until_ns);

		for (size_t place = 0; place < PLACES; place++)
			if (open >> place & 1)
				ns[place] += is_moment ? sample->length_ns : until_ns - at_ns;
		at_ns = until_ns;
	} while (at_ns < sample->end_ns);
}

static int compare(int64_t a, int64_t b)
{
	return (a > b) - (a < b);
}

static int by_thread(const struct held_sample *a, const struct held_sample *b)
{
	return compare(a->actor.server, b->actor.server)   ?:
		       compare(a->actor.pid, b->actor.pid) ?:
							     compare(a->thread, b->thread);
}

static int by_time(const void *left, const void *right)
{
	const struct held_sample *a = left, *b = right;

	return compare(a->end_ns, b->end_ns)		   ?:
		       compare(a->length_ns, b->length_ns) ?:
							     compare(a->frame->id, b->frame->id);
}

static int by_thread_and_time(const void *left, const void *right)
{
	return by_thread(left, right) ?: by_time(left, right);
}

/* The samples after time_ns are not counted yet, but they too show the thread's habits. */
static void settle_thread(struct backlog *backlog, struct thread_samples samples, int64_t time_ns,
			  struct habits *habits, struct frame_time *in_frame)
{
	/* A process can be found to be part of the engine some time after its first sample. */
	const struct actor *actor = &samples.past[-1].actor;

	habits_add(habits, &backlog->spans, samples, 1);
	FOR_EACH_ITEM (struct stall, stall, &backlog->stalls.all)
		if (!stall->is_settled && stall->from_ns <= time_ns &&
		    stall_waits_for(stall, actor))
			holder_search(stall, samples, habits, in_frame);
	for (const struct held_sample *sample = samples.first;
	     sample < samples.past && sample->end_ns <= time_ns; sample++)
		if (sample->activity != BLOCKED || !habits_say_idle(habits, sample->frame, 0))
			count_sample(&backlog->spans, sample);
	habits_add(habits, &backlog->spans, samples, -1);
}

static void settle_until(struct backlog *backlog, int64_t server, int64_t time_ns)
{
	struct held_sample *all = (struct held_sample *)backlog->samples.data;
	size_t count = ITEM_COUNT(struct held_sample, &backlog->samples), kept = 0;
	struct habits habits = { .by_frame =
					 xzalloc((backlog->frames + 1) * sizeof(struct habit)) };
	struct frame_time *in_frame = xzalloc((backlog->frames + 1) * sizeof(*in_frame));

	if (count)
		qsort(all, count, sizeof(*all), by_thread_and_time);
	for (size_t first = 0, past = 0; first < count; first = past) {
		bool is_due = !known(server) || all[first].actor.server == server;

		while (past < count && !by_thread(&all[first], &all[past]))
			past++;
		if (is_due)
			settle_thread(backlog, (struct thread_samples){ all + first, all + past },
				      time_ns, &habits, in_frame);
		for (size_t i = first; i < past; i++)
			if (!is_due || all[i].end_ns > time_ns)
				all[kept++] = all[i];
	}
	free(habits.by_frame);
	free(in_frame);
	backlog->samples.size = kept * sizeof(*all);
	stall_list_settle(&backlog->stalls, server, time_ns);
	spans_forget(&backlog->spans, server, time_ns);
}

/* Counts the older half of the samples now, or all if that frees too little. */
static void make_room(struct backlog *backlog)
{
	struct held_sample *samples = (struct held_sample *)backlog->samples.data;
	size_t count = ITEM_COUNT(struct held_sample, &backlog->samples);

	if (count < MAX_WAITING_SAMPLES && !spans_are_full(&backlog->spans))
		return;
	if (count)
		qsort(samples, count, sizeof(*samples), by_time);

	int64_t newest_ns = count ? samples[count - 1].end_ns : 0;

	backlog->settled_ns = count ? samples[count / 2].end_ns : 0;
	settle_until(backlog, UNKNOWN, backlog->settled_ns);
	if (ITEM_COUNT(struct held_sample, &backlog->samples) > MAX_WAITING_SAMPLES / 4 * 3 ||
	    spans_are_full(&backlog->spans)) {
		backlog->settled_ns = newest_ns;
		settle_until(backlog, UNKNOWN, INT64_MAX);
	}
}

void backlog_add_sample(struct backlog *backlog, const struct held_sample *sample)
{
	buffer_append(&backlog->samples, sample, sizeof(*sample));
	backlog->frames = MAX(backlog->frames, sample->frame->id + 1);
	make_room(backlog);
}

bool backlog_add_record(struct backlog *backlog, int64_t server, const struct record *record,
			bool is_counted)
{
	bool is_in_time = record->start_ns >= backlog->settled_ns;

	spans_add_request(&backlog->spans, server, record);
	if (is_counted)
		spans_add(&backlog->spans, server, record);
	make_room(backlog);
	return is_in_time;
}

void backlog_settle(struct backlog *backlog, int64_t server)
{
	settle_until(backlog, server, INT64_MAX);
	if (known(server))
		return;
	buffer_free(&backlog->samples);
	*backlog = (struct backlog){ .stalls = backlog->stalls };
}
