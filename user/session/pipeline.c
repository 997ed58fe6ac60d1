/* Connects one server's merger, timeline and capture. */
#include "session/pipeline.h"

#include <stdlib.h>
#include <sys/utsname.h>

#include "analysis/stages.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/version.h"
#include "probe/discover/hardware.h"
#include "session/keep_when.h"

static void save(struct pipeline *pipeline, const struct event *event)
{
	if (pipeline->capture)
		recorder_write(pipeline->capture, event);
}

/*
 * Once --count is reached, saves an event that makes a replay stop at the same record. The limit
 * can fall between two records that one event completes, or be reached by another server's
 * pipeline.
 */
static void apply_limit(struct pipeline *pipeline, int64_t time_ns)
{
	if (pipeline->at_limit || pipeline->results->error || results_want_more(pipeline->results))
		return;

	struct event limit = { EVENT_LIMIT, time_ns,
			       .limit = { timeline_count(pipeline->timeline) } };

	pipeline->at_limit = true;
	timeline_take(pipeline->timeline, &limit);
	save(pipeline, &limit);
}

static void take_event(void *context, const struct event *event)
{
	struct pipeline *pipeline = context;

	apply_limit(pipeline, event->time_ns);
	timeline_take(pipeline->timeline, event);
	apply_limit(pipeline, event->time_ns);
	save(pipeline, event);
}

static bool take_record(void *context, const struct record *record, const struct run *run)
{
	struct pipeline *pipeline = context;
	const struct options *options = pipeline->results->options;
	struct annotation annotation;

	record = hops_annotate(pipeline->source, record, &annotation);
	exports_take(pipeline->exports, options, record, run);
	keep_when_take_record(pipeline->retention, &options->keep_when, record->joined ?: record,
			      run);
	return results_take(pipeline->results, record, run);
}

/* Only after_event can tell servers apart, so the other hooks follow the main server alone. */
static struct watcher watcher_for(struct results *results, bool is_main)
{
	struct watcher watcher = results_watcher(results);

	return is_main ? watcher : (struct watcher){ .context = results, watcher.after_event };
}

struct pipeline *pipeline_open(struct results *results, struct exports *exports,
			       struct retention *retention, const char *capture_path, bool is_main)
{
	struct pipeline *new = xzalloc(sizeof(*new));

	new->results = results;
	new->exports = exports;
	new->retention = retention;
	new->capture_path = xstrdup(capture_path);
	if (capture_path)
		new->capture = recorder_open(capture_path, retention,
					     is_main ? IF_EXISTS_KEEP_OLD : IF_EXISTS_FAIL);
	new->timeline = timeline_with_stages(take_record, new);
	timeline_watch(new->timeline, watcher_for(results, is_main));
	new->source = hops_add_source(results->hops);
	new->lookahead = lookahead_new(new->source, (struct event_sink){ take_event, new });
	new->merger = merger_new((struct event_sink){ lookahead_take, new->lookahead });
	new->input = merger_input(new->merger);
	return new;
}

static void send_wall_clock_if_changed(struct pipeline *pipeline, int64_t time_ns)
{
	int64_t offset_ns = clock_wall_offset_ns();

	if (llabs(offset_ns - pipeline->wall_offset_ns) < WALL_CLOCK_STEP_NS)
		return;
	pipeline->wall_offset_ns = offset_ns;
	event_send(&pipeline->input,
		   &(struct event){ EVENT_CLOCK, time_ns, .clock = { offset_ns } });
}

void pipeline_describe(struct pipeline *pipeline, const char *probes, int64_t time_ns)
{
	const struct options *options = pipeline->results->options;
	struct utsname host = {};
	struct hardware hardware = *hardware_of_host();

	uname(&host);
	event_send(&pipeline->input,
		   &(struct event){ EVENT_RUN, time_ns,
				    .run = { TTFT_VERSION, host.nodename, host.release, probes,
					     *hardware.cpu ? hardware.cpu : NULL,
					     *hardware.gpu ? hardware.gpu : NULL, hardware.cpus,
					     hardware.gpus ?: UNKNOWN } });
	send_wall_clock_if_changed(pipeline, time_ns);
	for (size_t i = 0; i < options->label_count; i++)
		event_send(&pipeline->input,
			   &(struct event){
				   EVENT_LABEL, time_ns,
				   .label = { options->labels[i].key, options->labels[i].value } });
}

/* Logs the warnings that are new since the last call. */
static void log_new_warnings(struct pipeline *pipeline)
{
	const struct run *run = timeline_run(pipeline->timeline);

	log_warnings(run, pipeline->logs_pid, &pipeline->warnings_logged);
}

void pipeline_advance(struct pipeline *pipeline, int64_t time_ns)
{
	send_wall_clock_if_changed(pipeline, clock_now_ns());
	merger_release(pipeline->merger, time_ns);
	log_new_warnings(pipeline);
}

void pipeline_stop(struct pipeline *pipeline, int64_t end_ns)
{
	merger_release(pipeline->merger, end_ns);
	lookahead_take(pipeline->lookahead, &(struct event){ EVENT_WATERMARK, end_ns });
	lookahead_finish(pipeline->lookahead);
}

static void free_queues(struct pipeline *pipeline)
{
	merger_free(pipeline->merger);
	pipeline->merger = NULL;
	lookahead_free(pipeline->lookahead);
	pipeline->lookahead = NULL;
}

void pipeline_end(struct pipeline *pipeline, int64_t end_ns)
{
	lookahead_flush(pipeline->lookahead);
	timeline_finish(pipeline->timeline);
	hops_end_source(pipeline->source);
	apply_limit(pipeline, end_ns);
	log_new_warnings(pipeline);
	recorder_close(pipeline->capture);
	free_queues(pipeline);
}

void pipeline_free(struct pipeline *pipeline)
{
	free_queues(pipeline);
	recorder_free(pipeline->capture);
	timeline_free(pipeline->timeline);
	free(pipeline->capture_path);
	free(pipeline);
}
