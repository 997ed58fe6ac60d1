#include "cli/replay.h"

int replay_open(struct replay *replay, struct chain capture)
{
	return chain_open(&replay->reader, capture);
}

int replay_run(struct replay *replay, record_handler *handler, void *context, const int *stop)
{
	struct event event;
	int status = 0;

	replay->timeline = timeline_new(handler, context);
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
