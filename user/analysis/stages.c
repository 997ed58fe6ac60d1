/* Connects the timeline's stage table to gpu/ and diagnose/. */
#include "analysis/stages.h"

#include <stdlib.h>

#include "diagnose/pace.h"
#include "diagnose/stream_stalls.h"
#include "gpu/gpu.h"

struct stages {
	struct gpu *gpu; /* NULL until the first GPU event */
	struct gpu_usage usage;
	struct pace pace;
	struct blame blame, stream_blame; /* of the record that is being handed out */
};

static void start_gpu(void *state, const struct jobs *jobs, struct batches *batches,
		      struct watcher watcher)
{
	struct stages *stages = state;

	stages->usage.watcher = watcher;
	stages->gpu = gpu_new(jobs, batches, &stages->usage);
}

static void take_gpu_event(void *state, const struct event *event)
{
	gpu_take(((struct stages *)state)->gpu, event);
}

static void miss_steps(void *state, int64_t time_ns)
{
	gpu_miss_steps(((struct stages *)state)->gpu, time_ns);
}

static int64_t advance_gpu(void *state, int64_t now_ns)
{
	return gpu_advance(((struct stages *)state)->gpu, now_ns);
}

/* Until when the record needs the engine's steps to be judged, or UNKNOWN if it has no need. */
static int64_t needs_steps_until_ns(const struct record *record)
{
	int64_t wait_us = MAX(record->number[F_SERVER_TTFT], record->number[F_WAITED]);
	int64_t wait_ns = wait_us >= NOTICEABLE_NS / NS_PER_US ?
				  record->start_ns + wait_us * NS_PER_US :
				  UNKNOWN;

	/* Where steps are hidden, one that is judged early is charged for the whole queue. */
	return record->context->jobs->steps.has_gaps ? wait_ns :
						       MAX(wait_ns, stalled_stream_end_ns(record));
}

static void diagnose(void *state, struct record *record)
{
	struct stages *stages = state;
	struct blame *blame = &stages->blame;

	pace_advance(&stages->pace, record->context->jobs, needs_steps_until_ns(record));
	record->pace = &stages->pace;
	if (known(stalled_stream_end_ns(record))) {
		stages->stream_blame = stream_blame_find(record);
		record->stream_blame = stages->stream_blame.cause ? &stages->stream_blame : NULL;
	}
	*blame = blame_find(record);
	record->text[F_BINDING_LIMIT] = binding_names[blame->binding];
	record->blame = blame->cause ? blame : NULL;
	record->text[F_CAUSE] = cause_id(blame->cause);
}

static void free_stages(void *state)
{
	struct stages *stages = state;

	gpu_free(stages->gpu);
	usage_free(&stages->usage);
	pace_free(&stages->pace);
	free(stages);
}

struct timeline *timeline_with_stages(record_handler *handler, void *context)
{
	struct stages *stages = xzalloc(sizeof(*stages));

	return timeline_new(handler, context,
			    (struct timeline_stages){ stages, &stages->usage, start_gpu,
						      take_gpu_event, miss_steps, advance_gpu,
						      diagnose, free_stages });
}
