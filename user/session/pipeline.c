#include "session/pipeline.h"

#include <stdlib.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/log.h"
#include "probe/discover/hardware.h"

static void save(struct lane *lane, const struct event *event)
{
	if (lane->capture && !lane->error)
		lane->error = recorder_write(lane->capture, event);
}

/*
 * --count can fall between two records that one event makes final, or be reached by another lane.
 * A replay must stop there too.
 */
static void apply_limit(struct lane *lane, int64_t time_ns)
{
	if (lane->at_limit || lane->results->error || results_want_more(lane->results))
		return;

	struct event limit = { EVENT_LIMIT, time_ns, .limit = { timeline_count(lane->timeline) } };

	lane->at_limit = true;
	timeline_take(lane->timeline, &limit);
	save(lane, &limit);
}

static void take_event(void *context, const struct event *event)
{
	struct lane *lane = context;

	apply_limit(lane, event->time_ns);
	timeline_take(lane->timeline, event);
	apply_limit(lane, event->time_ns);
	save(lane, event);
}

static bool take_record(void *context, const struct record *record, const struct run *run)
{
	struct lane *lane = context;

	if (filter_passes(&lane->results->options->filter, record, run))
		exports_take(lane->exports, record, run);
	return results_take(lane->results, record, run);
}

int lane_open(struct results *results, struct exports *exports, const char *capture_path,
	      bool is_main, struct lane **lane)
{
	const struct options *options = results->options;
	struct lane *new = xzalloc(sizeof(*new));

	new->results = results;
	new->exports = exports;
	new->capture_path = xstrdup(capture_path);

	int error = capture_path ?
			    recorder_open(capture_path, options->rotation,
					  is_main ? CLASH_KEEP_OLD : CLASH_FAIL, &new->capture) :
			    0;

	if (error) {
		lane_free(new);
		return error;
	}
	new->timeline = timeline_new(take_record, new);
	/* A watcher follows one server's events at a time. */
	if (is_main)
		timeline_watch(new->timeline, results_watcher(results));
	new->merger = merger_new((struct event_sink){ take_event, new });
	new->input = merger_input(new->merger);
	*lane = new;
	return 0;
}

static void note_wall_clock(struct lane *lane, int64_t time_ns)
{
	int64_t offset_ns = clock_wall_offset_ns();

	if (llabs(offset_ns - lane->wall_offset_ns) < WALL_CLOCK_STEP_NS)
		return;
	lane->wall_offset_ns = offset_ns;
	event_send(&lane->input, &(struct event){ EVENT_CLOCK, time_ns, .clock = { offset_ns } });
}

void lane_describe(struct lane *lane, const char *probes, int64_t time_ns)
{
	const struct options *options = lane->results->options;
	struct utsname host = {};
	struct hardware hardware = *hardware_of_host();

	uname(&host);
	event_send(&lane->input,
		   &(struct event){ EVENT_RUN, time_ns,
				    .run = { TTFT_VERSION, host.nodename, host.release, probes,
					     *hardware.cpu ? hardware.cpu : NULL,
					     *hardware.gpu ? hardware.gpu : NULL, hardware.cpus,
					     hardware.gpus ?: UNKNOWN } });
	note_wall_clock(lane, time_ns);
	for (size_t i = 0; i < options->label_count; i++)
		event_send(&lane->input, &(struct event){ EVENT_LABEL, time_ns,
							  .label = { options->labels[i].key,
								     options->labels[i].value } });
}

/* Among several servers, a warning has to say whose it is. */
static void tell_notes(struct lane *lane)
{
	const struct run *run = timeline_run(lane->timeline);

	log_notes(run, lane->names_pid, &lane->notes_told);
}

void lane_advance(struct lane *lane, int64_t time_ns)
{
	note_wall_clock(lane, clock_now_ns());
	merger_release(lane->merger, time_ns);
	tell_notes(lane);
}

void lane_end(struct lane *lane, int64_t end_ns)
{
	merger_release(lane->merger, end_ns);
	take_event(lane, &(struct event){ EVENT_WATERMARK, end_ns });
	timeline_finish(lane->timeline);
	apply_limit(lane, end_ns);
	tell_notes(lane);
	lane->error = recorder_close(lane->capture);
	lane->capture = NULL;
	merger_free(lane->merger);
	lane->merger = NULL;
}

void lane_free(struct lane *lane)
{
	timeline_free(lane->timeline);
	free(lane->capture_path);
	free(lane);
}
