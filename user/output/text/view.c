/* Keeps the recent requests, and draws the live view of them. */
#include "output/text/view.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "diagnose/blame.h"
#include "output/text/cells.h"
#include "output/text/view_servers.h"
#include "output/values.h"

#define WINDOW_S 60
#define MAX_RECENT 8192
#define REDRAW_NS (500 * NS_PER_MS)
#define BAR_WIDTH 25
#define ROWS (GROUP_ROWS - 1) /* TTFT and its components */
#define MOST_LINES (ROWS + 5)
#define LEAST_WIDTH 60

struct recent {
	int64_t final_ns, us[ROWS];
	enum record_class kind;
	enum cause cause;
	bool has_no_token, estimated[ROWS];
};

struct view {
	struct output *output;
	int fd;
	bool is_shown;
	struct server_lines servers;
	int64_t began_ns, now_ns, counted_ns;
	size_t count;
	struct recent recent[MAX_RECENT];

	/*
	 * Figures of the last WINDOW_S seconds. The times cover only the commonest class of
	 * request.
	 */
	int64_t requests, without_token, causes[CAUSES];
	enum record_class kind;
	struct distribution rows[ROWS];
	double sums_us[ROWS], seconds;
};

static struct winsize measure(const struct view *view)
{
	struct winsize size = {};

	ioctl(view->fd, TIOCGWINSZ, &size);
	view->output->width = size.ws_col;
	return size;
}

struct view *view_new(struct output *output, int fd)
{
	const char *terminal = getenv("TERM");

	if (!isatty(fd) || !terminal || !*terminal || !strcmp(terminal, "dumb"))
		return NULL;

	struct view *view = xzalloc(sizeof(*view));

	view->output = output;
	view->fd = fd;
	measure(view);
	return view;
}

void view_free(struct view *view)
{
	view_wipe(view);
	free(view);
}

void view_add(struct view *view, const struct record *record)
{
	if (!view)
		return;

	struct recent *recent = &view->recent[view->count++ % MAX_RECENT];

	*recent = (struct recent){ view->now_ns, .kind = record_class_of(record),
				   record_cause(record), record->got_no_token };
	for (size_t row = 0; row < ROWS; row++) {
		recent->us[row] =
			known(record->number[F_TTFT]) ? record->number[group_fields[row]] : UNKNOWN;
		recent->estimated[row] = record->estimated[group_fields[row]];
	}
}

void view_set_servers(struct view *view, const struct buffer *servers)
{
	if (view)
		server_lines_write(&view->servers, servers);
}

void view_wipe(void *context)
{
	struct view *view = context;

	if (!view || !view->is_shown)
		return;
	fputs("\r\033[J", view->output->file);
	fflush(view->output->file);
	view->is_shown = false;
}

static bool is_in_window(const struct view *view, const struct recent *recent)
{
	return view->now_ns - recent->final_ns < WINDOW_S * NS_PER_S;
}

static void count_row(struct view *view, size_t row, struct buffer *values)
{
	values->size = 0;
	view->rows[row] = (struct distribution){};
	view->sums_us[row] = 0;
	for (const struct recent *recent = view->recent;
	     recent < view->recent + MIN(view->count, MAX_RECENT); recent++) {
		if (!is_in_window(view, recent) || recent->kind != view->kind ||
		    !known(recent->us[row]))
			continue;
		buffer_append(values, &recent->us[row], sizeof(int64_t));
		view->rows[row].estimates += recent->estimated[row];
		view->sums_us[row] += (double)recent->us[row];
	}
	sort_values(values);
	distribution_rank(&view->rows[row], values);
}

static void count(struct view *view)
{
	int64_t kinds[CLASSES] = {},
		from_ns = MAX(view->now_ns - WINDOW_S * NS_PER_S, view->began_ns);
	struct buffer values = {};

	view->counted_ns = view->now_ns;
	view->without_token = 0;
	view->kind = CLASS_STREAMED;
	memset(view->causes, 0, sizeof(view->causes));
	for (const struct recent *recent = view->recent;
	     recent < view->recent + MIN(view->count, MAX_RECENT); recent++) {
		if (!is_in_window(view, recent))
			continue;
		if (++kinds[recent->kind] > kinds[view->kind])
			view->kind = recent->kind;
		view->without_token += recent->has_no_token;
		view->causes[recent->cause]++;
	}
	if (view->count > MAX_RECENT)
		from_ns = MAX(from_ns, view->recent[view->count % MAX_RECENT].final_ns);
	view->seconds = (double)(view->now_ns - from_ns) / NS_PER_S;
	view->requests = kinds[view->kind];
	for (size_t row = 0; row < ROWS; row++)
		count_row(view, row, &values);
	buffer_free(&values);
}

/* These two return the number of line breaks that they wrote. */
static int put_servers(const struct view *view, size_t most_lines)
{
	size_t lines = MIN(view->servers.count, most_lines);

	for (size_t i = 0; i < lines; i++)
		fprintf(view->output->file, "\n%s%s%s",
			style(view->output, view->servers.all[i].is_alarming ? BOLD_RED : ""),
			view->servers.all[i].text, style(view->output, PLAIN));
	return (int)lines;
}

static int put_recent(const struct view *view)
{
	static const char *const kinds[CLASSES] = { "streamed", "not streamed", "sent" };
	const struct output *output = view->output;
	enum cause cause = commonest_cause(view->causes);
	FILE *file = output->file;
	char label[32];
	int lines = 1;

	fprintf(file, "\n%sLast %.0f s: %" PRId64 " %s, %" PRId64 " with no token%s",
		style(output, BOLD), view->seconds, view->requests, kinds[view->kind],
		view->without_token, style(output, PLAIN));
	if (cause)
		lines += fprintf(file, "\n  %" PRId64 " held up by %s", view->causes[cause],
				 cause_id(cause)) > 0;
	if (view->sums_us[0] <= 0)
		return lines;
	lines += fprintf(file, "\n%26s %9s %9s   share of all TTFT", "p50 ms", "p95", "p99") > 0;
	for (size_t i = 1; i <= ROWS; i++) {
		size_t row = i % ROWS; /* TTFT comes last */
		double share = MIN(view->sums_us[row] / view->sums_us[0], 1);

		if (view->sums_us[row] <= 0)
			continue;
		lines += fputc('\n', file) > 0;
		put_figures(file, row ? label_of(label, group_fields[row], false) : "TTFT",
			    &view->rows[row]);
		if (row)
			fprintf(file, "   %3.0f%% %s%.*s%s", share * 100, style(output, CYAN),
				(int)(share * BAR_WIDTH + 0.5), "#########################",
				style(output, PLAIN));
	}
	return lines;
}

void view_refresh(struct view *view, int64_t now_ns, bool may_draw)
{
	if (!view)
		return;

	FILE *file = view->output->file;
	bool is_due = now_ns - view->counted_ns >= REDRAW_NS;

	view->now_ns = now_ns;
	view->began_ns = view->began_ns ?: now_ns;
	if (!may_draw || (view->is_shown && !is_due))
		return;

	pid_t foreground = tcgetpgrp(view->fd);
	struct winsize size = measure(view);

	/* A background job must not draw on the terminal. */
	if ((foreground > 0 && foreground != getpgrp()) || size.ws_row <= LEAST_SERVER_LINES + 1 ||
	    size.ws_col < LEAST_WIDTH) {
		view->is_shown = false;
		return;
	}
	if (is_due)
		count(view);

	/* In a low window, what is happening now comes before the percentiles. */
	bool shows_recent = view->count && size.ws_row > MOST_LINES + LEAST_SERVER_LINES;

	/* Turn wrapping off: after a wrapped line, the cursor would not move back up far enough. */
	fputs("\r\033[J\033[?7l", file);

	int lines = put_servers(view, size.ws_row - (shows_recent ? MOST_LINES : 2));

	lines += shows_recent ? put_recent(view) : 0;
	fputs("\033[?7h", file);
	if (lines)
		fprintf(file, "\033[%dA\r", lines);
	fflush(file);
	view->is_shown = true;
}
