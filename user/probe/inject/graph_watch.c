/* Follows one graph launch at a time, until its record comes or is overdue. */
#include "probe/inject/graph_watch.h"

#include "base/clock.h"

/* Records come out of order, but not by this much. */
#define OVERDUE_NS (3 * NS_PER_S)

void graph_watch_take(struct graph_watch *watch, const struct gpu_work *work, int64_t now_ns)
{
	if (!watch->is_following && work->kind == WORK_LAUNCH_GRAPH) {
		watch->is_following = true;
		watch->correlation = work->correlation;
	}
	if (!watch->is_following || work_is_launch(work))
		return;

	/* The ids wrap around. */
	int32_t later_by = (int32_t)(work->correlation - watch->correlation);

	if (!later_by)
		*watch = (struct graph_watch){ .has_matched = true };
	else if (later_by > 0 && !watch->overtaken_ns)
		watch->overtaken_ns = now_ns;
}

void graph_watch_forget(struct graph_watch *watch)
{
	*watch = (struct graph_watch){ .has_matched = watch->has_matched };
}

bool graph_watch_has_missed(const struct graph_watch *watch, int64_t now_ns, bool is_over)
{
	/* A session's last graph may still have been running, so alone it proves nothing. */
	return watch->overtaken_ns &&
	       (now_ns - watch->overtaken_ns > OVERDUE_NS || (is_over && !watch->has_matched));
}
