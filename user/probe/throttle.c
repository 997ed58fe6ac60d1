#include "probe/throttle.h"
void throttle_poll(struct throttle *throttle, int pid, const struct event_sink *sink,
		   int64_t now_ns)
{
	(void)throttle;
	(void)pid;
	(void)sink;
	(void)now_ns;
}
void throttle_close(struct throttle *throttle)
{
	(void)throttle;
}
