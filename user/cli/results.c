#include "cli/results.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"

static bool wants_colour(int fd)
{
	const char *no_colour = getenv("NO_COLOR"), *terminal = getenv("TERM");

	return isatty(fd) && !(no_colour && *no_colour) && !(terminal && !strcmp(terminal, "dumb"));
}

int results_open(struct results *results, const struct options *options, bool live)
{
	/* A failed write must come back as an error, so that the capture can be finished. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);

	int fd = file_create(options->output_path, 0666, false);

	*results = (struct results){ options, live };
	if (fd < 0)
		return fd;
	results->output.file = fdopen(fd, "w");
	if (!results->output.file)
		return log_error(-EBADF, "standard output is not open for writing; give -o a file");
	results->output.colour = wants_colour(fd);
	results->output.listing = options->quiet	? LIST_NONE :
				  live || options->list ? LIST_ALL :
							  LIST_SLOWEST;
	return 0;
}

static void check(struct results *results, bool failed)
{
	const char *path = results->options->output_path;

	if (!failed || results->error)
		return;
	results->error = errno ? -errno : -EIO;
	log_line("cannot write %s: %s; %s", strcmp(path, "-") ? path : "the results",
		 strerror(-results->error), write_cure(-results->error));
}

static void watch_event(void *context, const struct event *event)
{
	struct results *results = context;
	const struct watcher *watcher = &results->options->format->watcher;

	profile_take_event(&results->profile, event);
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

struct watcher results_watcher(struct results *results)
{
	return (struct watcher){ watch_event,
				 results->options->format->watcher.gpu_work ? watch_gpu_work : NULL,
				 results };
}

void results_refresh(struct results *results, int64_t now_ns)
{
	(void)results;
	(void)now_ns;
}

bool results_want_more(const struct results *results)
{
	int64_t count = results->options->count;

	return !results->error && (!count || results->summary.requests < count);
}

bool results_take(void *context, const struct record *record, const struct run *run)
{
	struct results *results = context;
	FILE *file = results->output.file;

	if (!filter_passes(&results->options->filter, record, run))
		return true;
	summary_add(&results->summary, record);
	profile_take_record(results->profile, record);
	if (results->output.listing != LIST_NONE && !results->error) {
		results->options->format->record(&results->output, record);
		check(results, (results->live && fflush(file)) || ferror(file));
	}
	/* A capture keeps every request, even when nothing more can be shown. */
	return results->error ? results->live : results_want_more(results);
}

void results_tell_notes(struct results *results, const struct run *run)
{
	uint64_t news = run->notes.seen & ~results->notes_told;
	char text[NOTE_TEXT_BYTES];

	for (enum note note = 0; news && note < NOTES; note++)
		if (news >> note & 1)
			log_line("%s", notes_text(&run->notes, note, text));
	results->notes_told |= news;
}

int results_close(struct results *results, const struct run *const *runs, size_t run_count)
{
	const struct format *format = results->options->format;
	const struct totals totals = { &results->summary, runs, run_count, results->profile };

	profile_finish(results->profile);
	summary_finish(&results->summary);
	summary_note_runs(&results->summary, runs, run_count);
	if (run_count && !results->error && format->end)
		format->end(&results->output, &totals);
	else if (format->discard)
		format->discard(&results->output);
	check(results, fflush(results->output.file) || ferror(results->output.file));
	check(results, fclose(results->output.file));
	if (run_count && !results->error && !format->has_summary &&
	    (results->live || results->options->quiet))
		table_summary(&(struct output){ stderr, wants_colour(STDERR_FILENO) }, &totals);
	summary_free(&results->summary);
	profile_free(results->profile);
	return results->error;
}
