#include "session/pipelines.h"

#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <time.h>
#include <utlist.h>

#include "base/file.h"
#include "base/log.h"

#define MAX_ENDED_LANES 16

/*
 * Where runs must not share a name: from host.ttft to host-20260131T120000Z-4121.ttft. pid is 0 for
 * the main lane. Gives NULL for no capture.
 */
static const char *name_capture(char to[PATH_MAX + 1], const struct pipeline *pipeline, int pid)
{
	const struct options *options = pipeline->results.options;
	char suffix[64];
	time_t now = time(NULL);
	size_t size =
		strftime(suffix, sizeof(suffix), "-%Y%m%dT%H%M%SZ", gmtime_r(&now, &(struct tm){}));

	if (!pid && !options->rotation.piece_bytes)
		return options->capture_path;
	if (!pipeline->can_name_captures)
		return NULL;
	if (pid)
		snprintf(suffix + size, sizeof(suffix) - size, "-%d", pid);
	return file_add_to_name(to, PATH_MAX + 1, options->capture_path, suffix);
}

struct lane *pipeline_add_lane(struct pipeline *pipeline, int pid)
{
	char name[PATH_MAX + 1];
	const char *path = name_capture(name, pipeline, pid);
	struct lane *lane = NULL;
	int error = lane_open(&pipeline->results, &pipeline->exports, path, !pid, &lane);

	pipeline->error = pipeline->error ?: error;
	if (!lane)
		return NULL;
	DL_APPEND(pipeline->lanes, lane);
	lane->names_pid = pipeline->lanes->names_pid = pid;
	return lane;
}

int pipeline_open(struct pipeline *pipeline, const struct options *options)
{
	*pipeline = (struct pipeline){ .can_name_captures = options_can_name_captures(options) };

	/* First, so that a port that is taken leaves the last run's results alone. */
	int error = exports_open(&pipeline->exports, options) ?:
			    results_open(&pipeline->results, options, true);

	if (!error && !options->all) {
		/* Two spellings of one new file can be told only once it exists. */
		pipeline->error = options_check_outputs(options);
		if (!pipeline->error && pipeline_add_lane(pipeline, 0))
			pipeline->input = pipeline->lanes->input;
		else
			results_close(&pipeline->results, NULL, 0);
		error = pipeline->error;
	}
	if (error)
		exports_close(&pipeline->exports);
	return error;
}

void pipeline_describe(struct pipeline *pipeline, const char *probes, int64_t time_ns)
{
	lane_describe(pipeline->lanes, probes, time_ns);
}

static void forget_oldest(struct pipeline *pipeline)
{
	struct lane *oldest = pipeline->ended;
	const struct run *run = timeline_run(oldest->timeline);

	pipeline->forgotten.lanes++;
	pipeline->forgotten.events_lost += run->events_lost;
	pipeline->forgotten.events_late += run->events_late;
	pipeline->forgotten.over_limit += run->over_limit;
	DL_DELETE(pipeline->ended, oldest);
	lane_free(oldest);
}

static void end_lane(struct pipeline *pipeline, struct lane *lane, int64_t end_ns)
{
	lane_end(lane, end_ns);
	pipeline->error = pipeline->error ?: lane->error;
	DL_DELETE(pipeline->lanes, lane);
	DL_APPEND(pipeline->ended, lane);
}

void pipeline_end_lane(struct pipeline *pipeline, struct lane *lane, int64_t end_ns)
{
	size_t count;

	end_lane(pipeline, lane, end_ns);
	DL_COUNT(pipeline->ended, lane, count);
	if (count > MAX_ENDED_LANES)
		forget_oldest(pipeline);
}

static void add_misses(struct health *health, const struct lane *lanes)
{
	for (const struct lane *lane = lanes; lane; lane = lane->next) {
		health->events_late += timeline_run(lane->timeline)->events_late;
		health->over_limit += timeline_run(lane->timeline)->over_limit;
	}
}

void pipeline_advance(struct pipeline *pipeline, int64_t time_ns)
{
	struct health health = { .events_lost = pipeline->events_lost,
				 .events_late = pipeline->forgotten.events_late,
				 .over_limit = pipeline->forgotten.over_limit };

	for (struct lane *lane = pipeline->lanes; lane; lane = lane->next) {
		lane_advance(lane, time_ns);
		pipeline->error = pipeline->error ?: lane->error;
		health.servers++;
		health.open_requests += timeline_open_count(lane->timeline);
	}
	add_misses(&health, pipeline->lanes);
	add_misses(&health, pipeline->ended);
	exports_refresh(&pipeline->exports, health);
	results_refresh(&pipeline->results, time_ns);
}

bool pipeline_wants_more(const struct pipeline *pipeline)
{
	return !pipeline->error && results_want_more(&pipeline->results);
}

static int close_results(struct pipeline *pipeline)
{
	/* With no server to show, there is still a summary, which says that nothing came. */
	struct timeline *blank = timeline_new(NULL, NULL);
	struct buffer runs = {};

	for (const struct lane *lane = pipeline->ended; lane; lane = lane->next)
		buffer_append(&runs, &(const struct run *){ timeline_run(lane->timeline) },
			      sizeof(void *));
	if (!runs.size)
		buffer_append(&runs, &(const struct run *){ timeline_run(blank) }, sizeof(void *));

	int error = results_close(&pipeline->results, (const struct run **)runs.data,
				  ITEM_COUNT(void *, &runs));

	buffer_free(&runs);
	timeline_free(blank);
	return error;
}

int pipeline_close(struct pipeline *pipeline, int64_t end_ns)
{
	while (pipeline->lanes)
		end_lane(pipeline, pipeline->lanes, end_ns);

	int error = close_results(pipeline) ?: pipeline->error;

	if (pipeline->forgotten.lanes)
		log_line("the summary has every request, but does not list the first %" PRId64
			 " server%s, which lost %" PRId64 " event%s",
			 pipeline->forgotten.lanes, plural(pipeline->forgotten.lanes),
			 pipeline->forgotten.events_lost, plural(pipeline->forgotten.events_lost));
	exports_close(&pipeline->exports);
	while (pipeline->ended)
		forget_oldest(pipeline);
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
