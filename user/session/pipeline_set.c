/* Keeps the pipelines of a live command, names their captures, and sums up their health. */
#include "session/pipeline_set.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <time.h>
#include <utlist.h>

#include "analysis/stages.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "session/keep_when.h"

#define MAX_ENDED_PIPELINES 16
#define LOOK_EVERY_NS (250 * NS_PER_MS)
/* Pieces wait this long at most for an open request, which may yet meet --keep-when at its end. */
#define MAX_HOLD_NS (900 * NS_PER_S)

/*
 * Returns the path of a pipeline's capture, or NULL for none. pid is 0 for the main pipeline. With
 * rotation or several servers, host.ttft becomes host-20260131T120000Z-4121.ttft.
 */
static const char *name_capture(char to[PATH_MAX + 1], const struct pipeline_set *set, int pid)
{
	const struct options *options = set->results.options;
	char suffix[64];
	time_t now = time(NULL);
	size_t size =
		strftime(suffix, sizeof(suffix), "-%Y%m%dT%H%M%SZ", gmtime_r(&now, &(struct tm){}));

	if (!pid && !rotation_is_on(&options->rotation))
		return options->capture_path;
	if (!set->can_name_captures)
		return NULL;
	if (pid)
		snprintf(suffix + size, sizeof(suffix) - size, "-%d", pid);
	return file_add_to_name(to, PATH_MAX + 1, options->capture_path, suffix);
}

/* Returns the error if it ends the trace. */
static int check_capture(struct pipeline_set *set, const struct pipeline *pipeline)
{
	int error = recorder_error(pipeline->capture);

	set->capture_error = set->capture_error ?: error;
	if (write_error_may_pass(-error) && options_are_unattended(set->results.options))
		return 0;
	set->error = set->error ?: error;
	return error;
}

struct pipeline *pipeline_set_add(struct pipeline_set *set, int pid)
{
	char name[PATH_MAX + 1];
	struct pipeline *pipeline = pipeline_open(&set->results, &set->exports, &set->retention,
						  name_capture(name, set, pid), !pid);

	/* At the very start the user is still there, and can choose another file. */
	if (!pid && !rotation_is_on(set->retention.rotation))
		set->error = recorder_error(pipeline->capture);
	if (check_capture(set, pipeline) || set->error) {
		pipeline_free(pipeline);
		return NULL;
	}
	DL_APPEND(set->active, pipeline);
	pipeline->logs_pid = set->active->logs_pid = pid;
	return pipeline;
}

int pipeline_set_open(struct pipeline_set *set, const struct options *options)
{
	*set = (struct pipeline_set){ .retention = { &options->rotation },
				      .can_name_captures = options_can_name_captures(options) };

	/* The exports come first, so that a port in use does not erase earlier results. */
	int error =
		exports_open(&set->exports, options) ?: results_open(&set->results, options, true);

	set->results.hops = hops_new(true);
	if (!error && !options->all) {
		/* Check again: two paths to one new file can be compared only once it exists. */
		set->error = options_check_outputs(options);
		if (!set->error && pipeline_set_add(set, 0))
			set->input = set->active->input;
		else
			results_close(&set->results, NULL, 0);
		error = set->error;
	}
	if (error) {
		exports_close(&set->exports);
		retention_free(&set->retention);
		hops_free(set->results.hops);
	}
	return error;
}

void pipeline_set_describe(struct pipeline_set *set, const char *probes, int64_t time_ns)
{
	pipeline_describe(set->active, probes, time_ns);
}

static void free_oldest(struct pipeline_set *set)
{
	struct pipeline *oldest = set->ended;
	const struct run *run = timeline_run(oldest->timeline);

	set->freed.servers++;
	set->freed.events_lost += run->events_lost;
	set->freed.events_late += run->events_late;
	set->freed.over_limit += run->over_limit;
	set->freed.events_unsaved += recorder_dropped_events(oldest->capture);
	DL_DELETE(set->ended, oldest);
	pipeline_free(oldest);
}

static void end_pipeline(struct pipeline_set *set, struct pipeline *pipeline, int64_t end_ns)
{
	pipeline_end(pipeline, end_ns);
	check_capture(set, pipeline);
	DL_DELETE(set->active, pipeline);
	DL_APPEND(set->ended, pipeline);
}

void pipeline_set_end(struct pipeline_set *set, struct pipeline *pipeline, int64_t end_ns)
{
	size_t count;

	pipeline_stop(pipeline, end_ns);
	end_pipeline(set, pipeline, end_ns);
	timeline_forget_history(pipeline->timeline);
	DL_COUNT(set->ended, pipeline, count);
	if (count > MAX_ENDED_PIPELINES)
		free_oldest(set);
}

static void add_dropped_counts(struct health *health, const struct pipeline *list)
{
	for (const struct pipeline *pipeline = list; pipeline; pipeline = pipeline->next) {
		health->events_late += timeline_run(pipeline->timeline)->events_late;
		health->over_limit += timeline_run(pipeline->timeline)->over_limit;
		health->events_unsaved += recorder_dropped_events(pipeline->capture);
	}
}

static struct health health_of(const struct pipeline_set *set)
{
	struct health health = { .events_lost = set->events_lost,
				 .events_late = set->freed.events_late,
				 .over_limit = set->freed.over_limit,
				 .events_unsaved = set->freed.events_unsaved,
				 .rows_dropped = set->results.outlet.dropped_rows,
				 .capture_bytes = (int64_t)(set->retention.closed_bytes +
							    set->retention.open_bytes),
				 .pieces_evicted = set->retention.evicted };

	for (const struct pipeline *pipeline = set->active; pipeline; pipeline = pipeline->next) {
		health.servers++;
		health.open_requests += timeline_open_count(pipeline->timeline);
	}
	add_dropped_counts(&health, set->active);
	add_dropped_counts(&health, set->ended);
	return health;
}

bool pipeline_set_will_look(const struct pipeline_set *set, int64_t time_ns)
{
	return time_ns - set->looked_ns >= LOOK_EVERY_NS &&
	       (set->results.view || set->exports.prometheus || set->retention.rotation->margin_ns);
}

static void look_at_open_requests(struct pipeline_set *set, int64_t time_ns)
{
	struct buffer servers = {};

	set->looked_ns = set->judged_ns = time_ns;
	for (const struct pipeline *pipeline = set->active; pipeline; pipeline = pipeline->next) {
		struct server_now server = { timeline_run(pipeline->timeline),
					     timeline_pending(pipeline->timeline) };

		if (pipeline->unread.count)
			pending_add_unread(&server.pending, pipeline->unread.count,
					   time_ns - pipeline->unread.since_ns);
		keep_when_take_pending(&set->retention, &set->results.options->keep_when,
				       &server.pending, time_ns);
		set->judged_ns = MIN(set->judged_ns, MIN(server.pending.first_ns,
							 time_ns - server.pending.oldest_wait_ns));
		buffer_append(&servers, &server, sizeof(server));
	}
	set->judged_ns = MAX(set->judged_ns, time_ns - MAX_HOLD_NS);
	view_set_servers(set->results.view, &servers);
	exports_set_servers(&set->exports, &servers);
	buffer_free(&servers);
}

void pipeline_set_advance(struct pipeline_set *set, int64_t time_ns)
{
	for (struct pipeline *pipeline = set->active; pipeline; pipeline = pipeline->next) {
		pipeline_advance(pipeline, time_ns);
		check_capture(set, pipeline);
	}
	if (pipeline_set_will_look(set, time_ns))
		look_at_open_requests(set, time_ns);
	retention_sweep(&set->retention, set->judged_ns);
	results_refresh(&set->results, time_ns);
	exports_refresh(&set->exports, health_of(set));
}

bool pipeline_set_wants_more(const struct pipeline_set *set)
{
	return !set->error && results_want_more(&set->results);
}

static int close_results(struct pipeline_set *set)
{
	/* If no server was traced, an empty run gives a summary that says so. */
	struct timeline *empty = timeline_with_stages(NULL, NULL);
	struct buffer runs = {};

	for (const struct pipeline *pipeline = set->ended; pipeline; pipeline = pipeline->next)
		buffer_append(&runs, &(const struct run *){ timeline_run(pipeline->timeline) },
			      sizeof(void *));
	if (!runs.size)
		buffer_append(&runs, &(const struct run *){ timeline_run(empty) }, sizeof(void *));

	int error = results_close(&set->results, (const struct run **)runs.data,
				  ITEM_COUNT(void *, &runs));

	buffer_free(&runs);
	timeline_free(empty);
	return error;
}

int pipeline_set_close(struct pipeline_set *set, int64_t end_ns)
{
	for (struct pipeline *pipeline = set->active; pipeline; pipeline = pipeline->next)
		pipeline_stop(pipeline, end_ns);
	while (set->active)
		end_pipeline(set, set->active, end_ns);

	retention_sweep(&set->retention, set->judged_ns);

	int error = close_results(set) ?: set->error ?: set->capture_error;
	int64_t unsaved = health_of(set).events_unsaved;

	if (unsaved && !set->error)
		log_line("dropped %" PRId64 " event%s of the capture.", unsaved, plural(unsaved));
	if (set->freed.servers)
		log_line("the summary has every request, but does not list the first %" PRId64
			 " server%s, which lost %" PRId64 " event%s",
			 set->freed.servers, plural(set->freed.servers), set->freed.events_lost,
			 plural(set->freed.events_lost));
	exports_close(&set->exports);
	while (set->ended)
		free_oldest(set);
	retention_free(&set->retention);
	hops_free(set->results.hops);
	return error ?: (int)set->results.verdict;
}
