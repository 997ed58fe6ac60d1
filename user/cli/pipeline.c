#include "cli/pipeline.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "probe/hardware.h"

#define WALL_CLOCK_STEP_NS NS_PER_MS

static void save(struct pipeline *pipeline, const struct event *event)
{
	if (pipeline->capture && !pipeline->error)
		pipeline->error = capture_write(pipeline->capture, event);
}

/* --count can fall between two records that one event makes final. A replay must stop there too. */
static void save_limit(struct pipeline *pipeline, int64_t time_ns)
{
	if (pipeline->at_limit || pipeline->results.error || results_want_more(&pipeline->results))
		return;
	pipeline->at_limit = true;
	save(pipeline, &(struct event){ EVENT_LIMIT, time_ns,
					.limit = { timeline_count(pipeline->timeline) } });
}

static void take_event(void *context, const struct event *event)
{
	struct pipeline *pipeline = context;

	timeline_take(pipeline->timeline, event);
	save_limit(pipeline, event->time_ns);
	save(pipeline, event);
}

int pipeline_open(struct pipeline *pipeline, const struct options *options)
{
	*pipeline = (struct pipeline){};

	int error = results_open(&pipeline->results, options, true);

	if (error)
		return error;
	/* Two spellings of one new file can be told only once it exists. */
	if (options->capture_path &&
	    (error = options_check_outputs(options) ?:
			     capture_create(options->capture_path, &pipeline->capture))) {
		results_close(&pipeline->results, NULL, 0);
		return error;
	}
	pipeline->timeline = timeline_new(results_take, &pipeline->results);
	timeline_watch(pipeline->timeline, results_watcher(&pipeline->results));
	pipeline->merger = merger_new((struct event_sink){ take_event, pipeline });
	pipeline->input = merger_input(pipeline->merger);
	return 0;
}

static void note_wall_clock(struct pipeline *pipeline, int64_t time_ns)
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
	const struct options *options = pipeline->results.options;
	struct utsname host = {};
	struct hardware hardware;

	uname(&host);
	hardware_read(&hardware);
	event_send(&pipeline->input,
		   &(struct event){ EVENT_RUN, time_ns,
				    .run = { TTFT_VERSION, host.nodename, host.release, probes,
					     *hardware.cpu ? hardware.cpu : NULL,
					     *hardware.gpu ? hardware.gpu : NULL, hardware.cpus,
					     hardware.gpus ?: UNKNOWN } });
	note_wall_clock(pipeline, time_ns);
	for (size_t i = 0; i < options->label_count; i++)
		event_send(&pipeline->input,
			   &(struct event){
				   EVENT_LABEL, time_ns,
				   .label = { options->labels[i].key, options->labels[i].value } });
}

void pipeline_advance(struct pipeline *pipeline, int64_t time_ns)
{
	note_wall_clock(pipeline, clock_now_ns());
	merger_release(pipeline->merger, time_ns);
	results_tell_notes(&pipeline->results, timeline_run(pipeline->timeline));
	results_refresh(&pipeline->results, time_ns);
}

bool pipeline_wants_more(const struct pipeline *pipeline)
{
	return !pipeline->error && results_want_more(&pipeline->results);
}

int pipeline_close(struct pipeline *pipeline, int64_t end_ns)
{
	const struct run *run = timeline_run(pipeline->timeline);

	merger_release(pipeline->merger, end_ns);
	take_event(pipeline, &(struct event){ EVENT_WATERMARK, end_ns });
	timeline_finish(pipeline->timeline);
	save_limit(pipeline, end_ns);
	results_tell_notes(&pipeline->results, run);

	int error = capture_close(pipeline->capture);

	error = results_close(&pipeline->results, &run, 1) ?: error;
	merger_free(pipeline->merger);
	timeline_free(pipeline->timeline);
	return error ?: (int)pipeline->results.verdict;
}

int stop_signals_fd(void)
{
	struct sigaction hangup;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	/* A blocked signal is delivered even if it is ignored, which would undo nohup. */
	if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN)
		sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return signalfd(-1, &signals, SFD_CLOEXEC);
}
