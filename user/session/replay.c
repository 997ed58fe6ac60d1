/* Feeds a capture's events through a timeline. */
#include "session/replay.h"

#include "analysis/stages.h"
#include "base/log.h"

int replay_open(struct replay *replay, struct chain capture)
{
	return chain_open(&replay->reader, capture);
}

int replay_run(struct replay *replay, record_handler *handler, void *context, const int *stop)
{
	struct event event;
	int status = 0;

	replay->timeline = timeline_with_stages(handler, context);
	timeline_watch(replay->timeline, replay->watcher);
	while (!(stop && *stop) && (status = chain_read(&replay->reader, &event)) > 0)
		timeline_take(replay->timeline, &event);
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
