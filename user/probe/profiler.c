#include "probe/profiler.h"

struct profiler *profiler_new(struct event_sink sink)
{
	(void)sink;
	return NULL;
}
void profiler_free(struct profiler *profiler)
{
	(void)profiler;
}
void profiler_follow(struct profiler *profiler, const struct target *target)
{
	(void)profiler;
	(void)target;
}
void profiler_poll(struct profiler *profiler, int64_t now_ns)
{
	(void)profiler;
	(void)now_ns;
}
