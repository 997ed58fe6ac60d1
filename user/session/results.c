/* Filters records, adds them to the summaries, and writes them in the chosen format. */
#include "session/results.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "output/text/sections.h"

#define PATIENCE_NS (10 * NS_PER_S)
/* A flight recorder runs for days. With a small sample, its memory settles within minutes. */
#define FLIGHT_RECORDER_SAMPLES 16384

static bool wants_colour(int fd)
{
	const char *no_colour = getenv("NO_COLOR"), *terminal = getenv("TERM");

	return isatty(fd) && !(no_colour && *no_colour) && !(terminal && !strcmp(terminal, "dumb"));
}

static void check_writes(struct results *results)
{
	outlet_poll(&results->outlet);
	if (!(results->live && options_are_unattended(results->options) &&
	      write_error_may_pass(-results->outlet.error)))
		results->error = results->error ?: results->outlet.error;
}

void results_begin(struct results *results)
{
	if (!results->has_old_content || results->error)
		return;
	results->has_old_content = false;
	outlet_check(&results->outlet, ftruncate(results->outlet.fd, 0) ? -errno : 0);
	check_writes(results);
}

void results_keep_old_content(struct results *results, int error)
{
	if (results->has_old_content)
		results->error = error;
}

int results_open(struct results *results, const struct options *options, bool live)
{
	/* A failed write must come back as an error, so that the capture can be finished. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);

	*results = (struct results){ options, live, .patience_ns = PATIENCE_NS };

	int error = outlet_open(&results->outlet, options->output_path), fd = results->outlet.fd;
	struct stat status;

	results->capture_is_stream = options->capture_path && !options_can_name_captures(options);
	results->groups = (struct groups){ &options->grouping, &options->objectives };
	results->attainment.objectives = &options->objectives;
	if (options->keep_when.count)
		results->summary.most_samples = FLIGHT_RECORDER_SAMPLES;
	if (error)
		return error;
	if (options->format->is_binary && isatty(fd)) {
		outlet_close(&results->outlet, 0, true);
		return log_error(-ENOTTY, "%s is binary, and not for a terminal; give -o a file",
				 options->format->name);
	}
	results->output.file = results->outlet.file;
	results->output.is_live = live;
	results->output.colour = wants_colour(fd);
	results->output.filter = &options->filter;
	results->output.listing = options->quiet	? LIST_NONE :
				  live || options->list ? LIST_ALL :
							  LIST_SLOWEST;
	/* A format with no summary has only one kind of row, so groups replace the records. */
	if (grouping_is_on(&options->grouping) && !options->format->has_summary)
		results->output.listing = LIST_NONE;
	if (options->owns_terminal && options->format == &table_format) {
		results->view = view_new(&results->output, fd);
		log_before_lines(view_wipe, results->view);
	}
	results->has_old_content = strcmp(options->output_path, "-") != 0 && !fstat(fd, &status) &&
				   S_ISREG(status.st_mode) && status.st_size;
	results->advisor = advisor_new(live ? 1 : ADVISED_SERVERS);
	if (!live)
		results_begin(results);
	return 0;
}

static void watch_event(void *context, const struct event *event)
{
	struct results *results = context;
	const struct watcher *watcher = &results->options->format->watcher;

	profile_take_event(&results->profile, event);
	if (watcher->event)
		results_begin(results);
	if (watcher->event && !results->error)
		watcher->event(&results->output, event);
}

static void watch_gpu_work(void *context, int64_t pid, const struct gpu_work *work,
			   const char *name)
{
	struct results *results = context;

	if (!results->error)
		results->options->format->watcher.gpu_work(&results->output, pid, work, name);
}

static void watch_after_event(void *context, const struct event *event, const struct run *run,
			      const struct jobs *jobs)
{
	struct results *results = context;

	results->options->format->watcher.after_event(&results->output, event, run, jobs);
}

struct watcher results_watcher(struct results *results)
{
	const struct watcher *wanted = &results->options->format->watcher;

	return (struct watcher){ watch_event, wanted->gpu_work ? watch_gpu_work : NULL, results,
				 wanted->after_event ? watch_after_event : NULL };
}

void results_refresh(struct results *results, int64_t now_ns)
{
	check_writes(results);
	view_refresh(results->view, now_ns, outlet_is_idle(&results->outlet));
}

bool results_want_more(const struct results *results)
{
	int64_t count = results->options->count;

	return !results->error && (!count || results->summary.requests < count);
}

static bool shows_summary(const struct results *results)
{
	return results->options->format->has_summary || results->live || results->options->quiet;
}

static void list(struct results *results, const struct record *record)
{
	if (results->output.listing == LIST_NONE || results->error ||
	    (results->live && !outlet_begin_row(&results->outlet)))
		return;
	view_wipe(results->view);
	results->options->format->record(&results->output, record);
	if (results->live)
		outlet_end_row(&results->outlet);
	if (ferror_unlocked(results->output.file))
		check_writes(results);
}

/* The formats for programs list each hop's own record, and those for people each request once. */
static bool lists_each_hop(const struct options *options)
{
	return format_has_records(options->format) && options->format != &table_format &&
	       !options->joins_hops;
}

bool results_take(void *context, const struct record *record, const struct run *run)
{
	struct results *results = context;
	const struct options *options = results->options;
	const struct record *whole = record_whole(record);
	bool passes = filter_passes(&options->filter, whole ?: record, run);
	bool is_counted = passes && whole;

	results_begin(results);
	if (shows_summary(results))
		advisor_add(results->advisor, record, run, passes);
	if (options->format->any_record)
		options->format->any_record(&results->output, record);
	if (is_counted && options->format == &html_format)
		profile_want_stack(results->profile, record);
	profile_take_record(results->profile, record, passes);
	tenants_add(&results->tenants, record, passes);
	results->filtered_out += whole && !passes;
	if (passes)
		summary_add(&results->summary, record);
	if (passes && record->path)
		tally_add(record->path->own);
	if (is_counted) {
		groups_add(&results->groups, whole);
		attainment_add(&results->attainment, whole);
		view_add(results->view, whole);
		incidents_add(&results->incidents, whole, run);
	}
	if (!lists_each_hop(options) && is_counted)
		list(results, whole);
	else if (lists_each_hop(options) &&
		 (record->joined ? filter_passes(&options->filter, record, run) : passes))
		list(results, record);
	/* After a write error a live run still takes records, so that its capture has them all. */
	return results->error ? results->live : results_want_more(results);
}

void log_warnings(const struct run *run, bool with_pid, uint64_t *logged)
{
	uint64_t unlogged = run->warnings.seen & ~*logged;
	char text[WARNING_TEXT_BYTES];

	for (enum warning warning = 0; unlogged && warning < WARNING_CODES; warning++)
		if (unlogged >> warning & 1 && with_pid)
			log_line("pid %" PRId64 ": %s", run->pid,
				 warnings_text(&run->warnings, warning, text));
		else if (unlogged >> warning & 1)
			log_line("%s", warnings_text(&run->warnings, warning, text));
	*logged |= unlogged;
}

static enum exit_code verdict_of(const struct attainment *attainment)
{
	enum exit_code verdict = EXIT_DONE;

	for (size_t i = 0; i < attainment->objectives->count; i++) {
		if (attainment_of(attainment, i) == JUDGED_BAD)
			return EXIT_SLO_MISSED;
		if (attainment_of(attainment, i) == JUDGED_NOT)
			verdict = EXIT_SLO_UNJUDGED;
	}
	return verdict;
}

/* Each server but the one that the user named gets a capture with a dated name. */
static struct capture_names captures_of(const struct results *results, size_t run_count)
{
	const struct options *options = results->options;
	bool are_all_dated = options->all || rotation_is_on(&options->rotation);

	if (!results->live)
		return (struct capture_names){ options->inputs, options->input_count };
	return (struct capture_names){ .written = options->capture_path,
				       .is_stream = results->capture_is_stream,
				       .has_plain_name = !are_all_dated,
				       .has_dated_names = are_all_dated || run_count > 1,
				       .drops_old_pieces =
					       rotation_drops_pieces(&options->rotation) };
}

static struct totals finish(struct results *results, const struct run *const *runs,
			    size_t run_count)
{
	const struct options *options = results->options;

	summary_finish(&results->summary);
	summary_add_runs(&results->summary, runs, run_count);
	groups_finish(&results->groups);
	tenants_finish(&results->tenants);
	incidents_finish(&results->incidents);
	attainment_finish(&results->attainment);
	profile_finish(results->profile);
	advisor_fit(results->advisor, runs, run_count);
	advisor_advise(results->advisor, &results->summary.findings);
	results->verdict = verdict_of(&results->attainment);
	return (struct totals){ &results->summary,
				runs,
				run_count,
				results->profile,
				grouping_is_on(&options->grouping) ? &results->groups : NULL,
				options->objectives.count ? &results->attainment : NULL,
				captures_of(results, run_count),
				results->filtered_out,
				results->advisor,
				results->hops,
				&results->tenants,
				&results->incidents };
}

int results_close(struct results *results, const struct run *const *runs, size_t run_count)
{
	const struct format *format = results->options->format;
	const struct totals totals = finish(results, runs, run_count);
	const struct output on_stderr = { stderr, wants_colour(STDERR_FILENO) };

	log_before_lines(NULL, NULL);
	view_free(results->view);
	if (run_count)
		results_begin(results);
	if (results->filtered_out && !results->summary.requests)
		log_line(
			"the filters kept none of the %" PRId64
			" request%s; check --where, --since and --until against what --format csv shows",
			results->filtered_out, plural(results->filtered_out));
	if (run_count && !results->error && format->end)
		format->end(&results->output, &totals);
	else if (format->discard)
		format->discard(&results->output);

	int error = outlet_close(&results->outlet, results->patience_ns,
				 format->has_summary && format != &table_format);

	results->error = results->error ?: error;
	if (run_count && !results->error && !format->has_summary && shows_summary(results))
		table_summary(&on_stderr, &totals);
	else if (run_count && !results->error && format != &table_format && format != &json_format)
		table_objectives(&on_stderr, &totals);
	summary_free(&results->summary);
	groups_free(&results->groups);
	tenants_free(&results->tenants);
	incidents_free(&results->incidents);
	attainment_free(&results->attainment);
	profile_free(results->profile);
	advisor_free(results->advisor);
	return results->error;
}
