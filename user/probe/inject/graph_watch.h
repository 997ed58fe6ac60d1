/*
 * Notices CUDA graphs that run without a matching record. CUPTI may not see a graph that was made
 * before tracing began, and some releases give graphs wrong ids after their first session.
 *
 * gpu/ leaves the steps of such graphs unattributed. This only lets ttft say why, so it is enough
 * to follow one graph launch at a time.
 */
#pragma once

#include "capture/gpu_work.h"

/* All zeros is empty. */
struct graph_watch {
	bool is_following, has_matched;
	uint32_t correlation; /* of the launch that is being followed */
	int64_t overtaken_ns; /* when the record of a later launch came, or 0 */
};

/* Takes each launch and each record, as it is read. */
void graph_watch_take(struct graph_watch *watch, const struct gpu_work *work, int64_t now_ns);
/* Call it when records were dropped, since the awaited one may be among them. */
void graph_watch_forget(struct graph_watch *watch);
/* `is_over` says that CUPTI has delivered all that it will. */
bool graph_watch_has_missed(const struct graph_watch *watch, int64_t now_ns, bool is_over);
