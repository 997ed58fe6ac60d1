/* Holds samples until the records of the requests that they overlap have come. */
#include "analysis/profile/backlog.h"

/* A CPU sample counts at one moment. A wait for a CPU is divided among the parts that it spans. */
static void count_sample(const struct spans *spans, const struct waiting_sample *sample)
{
	bool is_wait = sample->tally->thread;
	int64_t at_ns = sample->end_ns - (is_wait ? sample->length_ns : 0);

	do {
		int64_t until_ns = sample->end_ns;
		unsigned int open = spans_open(spans, &sample->actor, at_ns, &until_ns);

		for (size_t place = 0; place < PLACES; place++)
			if (open >> place & 1)
				sample->tally->ns[place] +=
					is_wait ? until_ns - at_ns : sample->length_ns;
		at_ns = until_ns;
	} while (at_ns < sample->end_ns);
}

static void settle_until(struct backlog *backlog, int64_t server, int64_t time_ns)
{
	struct waiting_sample *kept = (struct waiting_sample *)backlog->samples.data;
	size_t count = 0;

	FOR_EACH_ITEM (const struct waiting_sample, sample, &backlog->samples) {
		if (sample->end_ns <= time_ns && (!known(server) || sample->actor.server == server))
			count_sample(&backlog->spans, sample);
		else
			kept[count++] = *sample;
	}
	backlog->samples.size = count * sizeof(*kept);
	spans_forget(&backlog->spans, server, time_ns);
}

/* Samples are nearly in order. Counts the older half now, or all if that frees too little. */
static void make_room(struct backlog *backlog)
{
	const struct waiting_sample *samples = (const struct waiting_sample *)backlog->samples.data;
	size_t count = ITEM_COUNT(struct waiting_sample, &backlog->samples);

	if (count < MAX_WAITING_SAMPLES && !spans_are_full(&backlog->spans))
		return;

	int64_t newest_ns = count ? samples[count - 1].end_ns : 0;

	backlog->settled_ns = count ? samples[count / 2].end_ns : 0;
	settle_until(backlog, UNKNOWN, backlog->settled_ns);
	if (ITEM_COUNT(struct waiting_sample, &backlog->samples) > MAX_WAITING_SAMPLES / 4 * 3 ||
	    spans_are_full(&backlog->spans)) {
		backlog->settled_ns = newest_ns;
		settle_until(backlog, UNKNOWN, INT64_MAX);
	}
}

void backlog_add_sample(struct backlog *backlog, const struct waiting_sample *sample)
{
	buffer_append(&backlog->samples, sample, sizeof(*sample));
	make_room(backlog);
}

bool backlog_add_record(struct backlog *backlog, int64_t server, const struct record *record)
{
	bool is_in_time = record->start_ns >= backlog->settled_ns;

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
	*backlog = (struct backlog){};
}
