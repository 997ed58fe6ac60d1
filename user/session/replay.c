/* Feeds a capture's events through a timeline. */
#include "session/replay.h"

#include <errno.h>

#include "analysis/stages.h"
#include "base/file.h"
#include "base/log.h"
#include "session/lookahead.h"

struct delivery {
	struct hop_source *source;
	record_handler *handler;
	void *context;
};

int replay_open(struct replay *replay, struct chain capture)
{
	file_raise_limit(); /* a flight recording can have thousands of stretches */
	return chain_open(&replay->reader, capture);
}

/* A capture that is damaged is scouted as far as it goes, and replay_run() reports the damage. */
static void scout(struct replay *replay, bool is_alone)
{
	struct timeline *timeline = hops_new_scout(replay->source);
	struct sides_seen sides = {};
	struct event event;

	log_mute(true);
	while (!(is_alone && sides_are_one(&sides)) && chain_read(&replay->reader, &event) > 0) {
		sides_take(&sides, &event);
		hops_scout(replay->source, timeline, &event);
	}
	log_mute(false);
	if (!(is_alone && sides_are_one(&sides)))
		timeline_finish(timeline);
	timeline_free(timeline);
}

int replay_scout(struct replay *replays, const struct chain *captures, size_t count,
		 struct hops *hops)
{
	int error = 0;

	for (size_t i = 0; i < count && !error; i++) {
		struct replay *replay = &replays[i];

		replay->scouted = captures[i];
		replay->scouted.path = file_to_reread(captures[i].path, replay->copy);
		error = replay->scouted.path ? replay_open(replay, replay->scouted) : -EIO;
	}
	for (size_t i = 0; i < count && !error; i++) {
		replays[i].source = hops_add_source(hops);
		scout(&replays[i], count == 1);
		error = replay_rewind(&replays[i]);
	}
	hops_link(hops, 0, true);
	return error;
}

int replay_rewind(struct replay *replay)
{
	replay_free(replay);
	replay->reader = (struct chain_reader){};
	replay->timeline = NULL;
	return replay_open(replay, replay->scouted);
}

static bool deliver(void *context, const struct record *record, const struct run *run)
{
	const struct delivery *delivery = context;
	struct annotation annotation;

	if (delivery->source)
		record = hops_annotate(delivery->source, record, &annotation);
	return delivery->handler(delivery->context, record, run);
}

static void take_event(void *timeline, const struct event *event)
{
	timeline_take(timeline, event);
}

int replay_run(struct replay *replay, record_handler *handler, void *context, const int *stop)
{
	struct delivery delivery = { replay->source, handler, context };
	struct event event;
	int status = 0;

	replay->timeline = timeline_with_stages(deliver, &delivery);
	timeline_watch(replay->timeline, replay->watcher);

	struct event_sink sink = { take_event, replay->timeline };
	struct lookahead *lookahead = replay->source && !replay->scouted.path ?
					      lookahead_new(replay->source, sink) :
					      NULL;

	if (lookahead)
		sink = (struct event_sink){ lookahead_take, lookahead };
	while (!(stop && *stop) && (status = chain_read(&replay->reader, &event)) > 0)
		event_send(&sink, &event);
	if (lookahead) {
		lookahead_finish(lookahead);
		lookahead_flush(lookahead);
		lookahead_free(lookahead);
	}
	timeline_finish(replay->timeline);
	return MIN(status, 0);
}

void replay_free(struct replay *replay)
{
	chain_close(&replay->reader);
	timeline_free(replay->timeline);
}

bool replay_period(const char *path, int64_t *from_ns, int64_t *until_ns)
{
	struct chain_reader reader = {};
	struct event event;
	int64_t wall_offset_ns = UNKNOWN;

	*from_ns = INT64_MAX;
	*until_ns = UNKNOWN;
	log_mute(true);
	for (int error = chain_open(&reader, (struct chain){ path });
	     !error && chain_read(&reader, &event) > 0;) {
		if (event.kind == EVENT_CLOCK)
			wall_offset_ns = event.clock.wall_offset_ns;
		if (!known(wall_offset_ns))
			continue;
		*from_ns = MIN(*from_ns, event.time_ns + wall_offset_ns);
		*until_ns = MAX(*until_ns, event.time_ns + wall_offset_ns);
	}
	log_mute(false);
	chain_close(&reader);
	return known(*until_ns);
}
