/* Words each server's open requests, its oldest wait and its engine's state. */
#include "output/text/view_servers.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "engine/engine.h"
#include "timeline/timeline.h"

/* A wait or a silence of this length is shown in red. */
#define ALARMING_NS NS_PER_S

static void PRINTF_LIKE(2) add(struct server_lines *lines, const char *format, ...)
{
	char *text = lines->all[lines->count - 1].text;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text + strlen(text), sizeof(lines->all->text) - strlen(text), format, arguments);
	va_end(arguments);
}

static void begin_line(struct server_lines *lines, bool is_alarming)
{
	lines->all[lines->count++] = (struct server_line){ .is_alarming = is_alarming };
}

static double seconds(int64_t ns)
{
	return (double)ns / NS_PER_S;
}

static void add_state(struct server_lines *lines, const struct server_now *server, bool is_named)
{
	const struct pending *pending = &server->pending;
	const struct engine *engine = engine_named(server->run->engine);
	char name[16];

	begin_line(lines, false);
	if (is_named)
		add(lines, "%s %" PRId64,
		    text_for_terminal(name, sizeof(name),
				      engine		 ? engine->title :
				      server->run->proxy ?:
							   "pid"),
		    server->run->pid);
	add(lines, "%s: %" PRId64 " open", is_named ? "" : "Now", pending->open);
	/* An engine that has gone idle sends no last step to say so. */
	if (!known(pending->silent_ns))
		return;
	if (known(pending->running))
		add(lines, "; engine: %" PRId64 " running", pending->running);
	if (known(pending->queued))
		add(lines, ", %" PRId64 " queued", pending->queued);
	if (known(pending->kv_usage_ppm))
		add(lines, ", KV cache %.0f%% full", (double)pending->kv_usage_ppm / 10000);
}

static void add_trouble(struct server_lines *lines, const struct pending *pending, bool tells_all)
{
	static const char *const places[WAIT_STAGES] = {
		[STAGE_SOCKET] = "unread in its socket", [STAGE_FRONTEND] = "in the front end",
		[STAGE_ENGINE] = "in the engine",	 [STAGE_UPSTREAM] = "at the next hop",
		[STAGE_SERVER] = "in the server",
	};
	bool is_long = pending->oldest_wait_ns >= ALARMING_NS;

	if (tells_all || is_long) {
		begin_line(lines, is_long);
		add(lines, "  %" PRId64 " waiting for a first token", pending->waiting);
		if (pending->waiting)
			add(lines, ", the oldest for %.1f s, %s", seconds(pending->oldest_wait_ns),
			    places[pending->stage]);
	}
	if (pending->silent_ns >= ALARMING_NS) {
		begin_line(lines, true);
		add(lines, "  No output from the engine for %.1f s", seconds(pending->silent_ns));
	}
	if (pending->longest_gap_ns >= ALARMING_NS) {
		begin_line(lines, true);
		add(lines, "  A stream has had no token for %.1f s",
		    seconds(pending->longest_gap_ns));
	}
}

static int64_t trouble_ns(const struct server_now *server)
{
	int64_t ns = MAX(server->pending.oldest_wait_ns, server->pending.longest_gap_ns);

	return ns >= ALARMING_NS ? ns : 0;
}

/* Healthy servers keep their order, so that the lines do not jump. */
static int worst_first(const void *a, const void *b)
{
	const struct server_now *one = a, *other = b;
	int64_t order = trouble_ns(other) - trouble_ns(one) ?: one->run->pid - other->run->pid;

	return (order > 0) - (order < 0);
}

void server_lines_write(struct server_lines *lines, const struct buffer *servers)
{
	size_t count = ITEM_COUNT(struct server_now, servers), shown = 0;
	struct server_now *sorted = (struct server_now *)servers->data;

	lines->count = 0;
	if (count)
		qsort(sorted, count, sizeof(*sorted), worst_first);
	for (; shown < count && lines->count + LEAST_SERVER_LINES < MOST_SERVER_LINES; shown++) {
		add_state(lines, &sorted[shown], count > 1);
		add_trouble(lines, &sorted[shown].pending, count == 1);
	}
	if (shown == count)
		return;
	begin_line(lines, false);
	add(lines, "and %zu more", count - shown);
}
