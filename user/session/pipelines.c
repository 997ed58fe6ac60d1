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
#include "analysis/stages.h"

#define MAX_ENDED_PIPELINES 16

/*
 * Where runs must not share a name: from host.ttft to host-20260131T120000Z-4121.ttft. pid is 0 for
 * the main lane. Gives NULL for no capture.
 */
static const char *name_capture(char to[PATH_MAX + 1], const struct pipelines *pipelines, int pid)
{
	const struct options *options = pipelines->results.options;
	char suffix[64];
	time_t now = time(NULL);
	size_t size =
		strftime(suffix, sizeof(suffix), "-%Y%m%dT%H%M%SZ", gmtime_r(&now, &(struct tm){}));

	if (!pid && !options->rotation.piece_bytes)
		return options->capture_path;
	if (!pipelines->can_name_captures)
		return NULL;
	if (pid)
		snprintf(suffix + size, sizeof(suffix) - size, "-%d", pid);
	return file_add_to_name(to, PATH_MAX + 1, options->capture_path, suffix);
}

struct pipeline *pipelines_add(struct pipelines *pipelines, int pid)
{
	char name[PATH_MAX + 1];
	const char *path = name_capture(name, pipelines, pid);
	struct pipeline *pipeline = NULL;
	int error = pipeline_open(&pipelines->results, &pipelines->exports, path, !pid, &pipeline);

	pipelines->error = pipelines->error ?: error;
	if (!pipeline)
		return NULL;
	DL_APPEND(pipelines->running, pipeline);
	pipeline->names_pid = pipelines->running->names_pid = pid;
	return pipeline;
}

int pipelines_open(struct pipelines *pipelines, const struct options *options)
{
	*pipelines = (struct pipelines){ .can_name_captures = options_can_name_captures(options) };

	/* First, so that a port that is taken leaves the last run's results alone. */
	int error = exports_open(&pipelines->exports, options) ?:
			    results_open(&pipelines->results, options, true);

	if (!error && !options->all) {
		/* Two spellings of one new file can be told only once it exists. */
		pipelines->error = options_check_outputs(options);
		if (!pipelines->error && pipelines_add(pipelines, 0))
			pipelines->input = pipelines->running->input;
		else
			results_close(&pipelines->results, NULL, 0);
		error = pipelines->error;
	}
	if (error)
		exports_close(&pipelines->exports);
	return error;
}

void pipelines_describe(struct pipelines *pipelines, const char *probes, int64_t time_ns)
{
	pipeline_describe(pipelines->running, probes, time_ns);
}

static void forget_oldest(struct pipelines *pipelines)
{
	struct pipeline *oldest = pipelines->ended;
	const struct run *run = timeline_run(oldest->timeline);

	pipelines->forgotten.running++;
	pipelines->forgotten.events_lost += run->events_lost;
	pipelines->forgotten.events_late += run->events_late;
	pipelines->forgotten.over_limit += run->over_limit;
	DL_DELETE(pipelines->ended, oldest);
	pipeline_free(oldest);
}

static void end_pipeline(struct pipelines *pipelines, struct pipeline *pipeline, int64_t end_ns)
{
	pipeline_end(pipeline, end_ns);
	pipelines->error = pipelines->error ?: pipeline->error;
	DL_DELETE(pipelines->running, pipeline);
	DL_APPEND(pipelines->ended, pipeline);
}

void pipelines_end(struct pipelines *pipelines, struct pipeline *pipeline, int64_t end_ns)
{
	size_t count;

	end_pipeline(pipelines, pipeline, end_ns);
	DL_COUNT(pipelines->ended, pipeline, count);
	if (count > MAX_ENDED_PIPELINES)
		forget_oldest(pipelines);
}

static void add_misses(struct health *health, const struct pipeline *running)
{
	for (const struct pipeline *pipeline = running; pipeline; pipeline = pipeline->next) {
		health->events_late += timeline_run(pipeline->timeline)->events_late;
		health->over_limit += timeline_run(pipeline->timeline)->over_limit;
	}
}

void pipelines_advance(struct pipelines *pipelines, int64_t time_ns)
{
	struct health health = { .events_lost = pipelines->events_lost,
				 .events_late = pipelines->forgotten.events_late,
				 .over_limit = pipelines->forgotten.over_limit };

	for (struct pipeline *pipeline = pipelines->running; pipeline; pipeline = pipeline->next) {
		pipeline_advance(pipeline, time_ns);
		pipelines->error = pipelines->error ?: pipeline->error;
		health.servers++;
		health.open_requests += timeline_open_count(pipeline->timeline);
	}
	add_misses(&health, pipelines->running);
	add_misses(&health, pipelines->ended);
	exports_refresh(&pipelines->exports, health);
	results_refresh(&pipelines->results, time_ns);
}

bool pipelines_wants_more(const struct pipelines *pipelines)
{
	return !pipelines->error && results_want_more(&pipelines->results);
}

static int close_results(struct pipelines *pipelines)
{
	/* With no server to show, there is still a summary, which says that nothing came. */
	struct timeline *blank = timeline_with_stages(NULL, NULL);
	struct buffer runs = {};

	for (const struct pipeline *pipeline = pipelines->ended; pipeline;
	     pipeline = pipeline->next)
		buffer_append(&runs, &(const struct run *){ timeline_run(pipeline->timeline) },
			      sizeof(void *));
	if (!runs.size)
		buffer_append(&runs, &(const struct run *){ timeline_run(blank) }, sizeof(void *));

	int error = results_close(&pipelines->results, (const struct run **)runs.data,
				  ITEM_COUNT(void *, &runs));

	buffer_free(&runs);
	timeline_free(blank);
	return error;
}

int pipelines_close(struct pipelines *pipelines, int64_t end_ns)
{
	while (pipelines->running)
		end_pipeline(pipelines, pipelines->running, end_ns);

	int error = close_results(pipelines) ?: pipelines->error;

	if (pipelines->forgotten.running)
		log_line("the summary has every request, but does not list the first %" PRId64
			 " server%s, which lost %" PRId64 " event%s",
			 pipelines->forgotten.running, plural(pipelines->forgotten.running),
			 pipelines->forgotten.events_lost,
			 plural(pipelines->forgotten.events_lost));
	exports_close(&pipelines->exports);
	while (pipelines->ended)
		forget_oldest(pipelines);
	return error ?: (int)pipelines->results.verdict;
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
