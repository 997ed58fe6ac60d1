/* The perfetto format: a trace for ui.perfetto.dev, written as events and records arrive. */
#include "output/perfetto/perfetto.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/filter.h"
#include "analysis/waterfall.h"
#include "base/clock.h"
#include "engine/engine.h"
#include "output/conditions.h"
#include "output/values.h"

struct trace {
	struct tracks tracks;
	bool has_started;

	/* The members below are reset for each capture. */
	struct canvas canvas;
	struct row requests[SIDES], stalls, calls;
	char host[80];
	int64_t start_ns;
	bool has_clock;
};

static void close_canvas(struct trace *trace)
{
	ranks_free(trace->canvas.ranks);
	streams_free(trace->canvas.streams);
	for (enum side side = 0; side < SIDES; side++)
		buffer_free(&trace->requests[side].subtracks);
	buffer_free(&trace->stalls.subtracks);
	buffer_free(&trace->calls.subtracks);
}

static void open_canvas(struct trace *trace, const char *host, int64_t start_ns)
{
	*trace = (struct trace){
		trace->tracks,
		trace->has_started,
		{ &trace->tracks, .since_ns = INT64_MIN, INT64_MAX },
		{ { 0, ORDER_REQUESTS, "requests" }, { 0, ORDER_SENT, "requests sent" } },
		{ 0, ORDER_STALLS, "hindrances" },
		{ 0, ORDER_CALLS, "waits for other services" },
		.start_ns = start_ns,
	};
	trace->tracks.offset_ns = 0;
	snprintf(trace->host, sizeof(trace->host), "%s", host ?: "an unknown host");
	snprintf(trace->canvas.title, sizeof(trace->canvas.title), "%s", trace->host);
}

static struct trace *trace_of(struct output *output)
{
	if (!output->state) {
		struct trace *trace = output->state = xzalloc(sizeof(*trace));

		trace->tracks.file = output->file;
		open_canvas(trace, NULL, 0);
	}
	return output->state;
}

/* Steps and kernels are not records, so only the filter's bounds on time apply to them. */
static void narrow_canvas(struct trace *trace, const struct filter *filter)
{
	int64_t offset_ns = trace->tracks.offset_ns;
	struct period period = filter_period(filter, trace->start_ns + offset_ns);

	if (period.from_ns != INT64_MIN)
		trace->canvas.since_ns = period.from_ns - offset_ns;
	if (period.until_ns != INT64_MAX)
		trace->canvas.until_ns = period.until_ns - offset_ns;
}

/*
 * The trace uses Unix time, so that several captures line up. Only the first clock event counts,
 * because a later jump of the wall clock would distort slices.
 */
static void take_clock(struct trace *trace, const struct output *output, const struct event *event)
{
	if (trace->has_clock || !known(event->clock.wall_offset_ns))
		return;
	trace->has_clock = true;
	trace->tracks.offset_ns = event->clock.wall_offset_ns;
	narrow_canvas(trace, output->filter);
	if (!trace->has_started)
		tracks_start(&trace->tracks, event->time_ns + trace->tracks.offset_ns);
	trace->has_started = true;
}

static void put_stall(struct trace *trace, int64_t since_ns, int64_t until_ns, const char *kind,
		      const char *subject)
{
	char name[TRACK_NAME_BYTES];

	if (!known(since_ns) || since_ns > until_ns ||
	    !canvas_shows(&trace->canvas, since_ns, until_ns))
		return;
	snprintf(name, sizeof(name), "%s%s%s", kind, subject ? ": " : "", subject ?: "");
	trace->stalls.parent = canvas_group(&trace->canvas);
	slice_put(&trace->tracks, &trace->stalls, since_ns, until_ns, name);
}

static void put_service_wait(struct trace *trace, const struct event *event)
{
	static const char *const waiters[WAITERS] = { [WAITER_REQUEST] = "the front end called",
						      [WAITER_EVENT_LOOP] =
							      "the event loop slept on",
						      [WAITER_ENGINE] = "the engine slept on" };
	const typeof(event->service_wait) *wait = &event->service_wait;
	char name[TRACK_NAME_BYTES];

	if (wait->waiter < 0 || wait->waiter >= WAITERS || wait->since_ns < 0 ||
	    wait->since_ns > event->time_ns ||
	    !canvas_shows(&trace->canvas, wait->since_ns, event->time_ns))
		return;
	snprintf(name, sizeof(name), "%s %s", waiters[wait->waiter], wait->peer);
	trace->calls.parent = canvas_group(&trace->canvas);

	uint64_t track = row_take(&trace->tracks, &trace->calls, wait->since_ns, event->time_ns);

	argument_real(&trace->tracks, "waited_ms", (double)MAX(wait->waited_ns, 0) / NS_PER_MS);
	argument_count(&trace->tracks, "calls", wait->calls);
	argument_count(&trace->tracks, "pid", event->pid);
	argument_count(&trace->tracks, "dp_rank", wait->rank);
	slice_begin(&trace->tracks, track, wait->since_ns, name);
	slice_end(&trace->tracks, track, event->time_ns);
}

static void take_event(void *output, const struct event *event)
{
	struct trace *trace = trace_of(output);
	struct canvas *canvas = &trace->canvas;
	const struct engine *engine;

	switch (event->kind) {
	case EVENT_RUN:
		ranks_flush(canvas);
		close_canvas(trace);
		open_canvas(trace, event->run.host, event->time_ns);
		break;
	case EVENT_CLOCK:
		take_clock(trace, output, event);
		break;
	case EVENT_SERVER:
		engine = engine_named(event->server.engine);
		snprintf(canvas->title, sizeof(canvas->title), "%s on %s, pid %" PRId64,
			 engine ? engine->title : "a process", trace->host, event->pid);
		break;
	case EVENT_LOAD:
		snprintf(canvas->title, sizeof(canvas->title), "ttft bench on %s", trace->host);
		break;
	case EVENT_GPU_DEVICE:
		streams_take_device(canvas, event);
		break;
	case EVENT_LOST:
	case EVENT_CHANNEL_LOST:
	case EVENT_GPU_LOST:
		put_stall(trace, event->time_ns, event->time_ns, "events lost", NULL);
		break;
	case EVENT_OTHER_CALL:
	case EVENT_COMPILER:
		put_stall(trace, event->stall.since_ns, event->time_ns,
			  event->kind == EVENT_COMPILER ? "compiler" : "other HTTP call",
			  event->stall.name);
		break;
	case EVENT_SERVICE_WAIT:
		put_service_wait(trace, event);
		break;
	case EVENT_CHILD_LISTENS:
	case EVENT_CHILD_EXITED:
		put_stall(trace,
			  event->kind == EVENT_CHILD_EXITED ? event->time_ns :
							      event->child.started_ns,
			  event->time_ns, "a model's process",
			  event->kind == EVENT_CHILD_EXITED ? "exited" : "started");
		break;
	case EVENT_MODEL_LOADS:
		put_stall(trace, event->time_ns, event->time_ns, "a model began to load", NULL);
		break;
	case EVENT_THROTTLED:
		put_stall(trace, event->throttled.since_ns, event->time_ns,
			  "CPU throttled in this span", NULL);
		break;
	default:
		break;
	}
	ranks_take(canvas, event);
}

static void take_gpu_work(void *output, int64_t pid, const struct gpu_work *work, const char *name)
{
	streams_take_work(&trace_of(output)->canvas, pid, work, name);
}

static void put_fields(struct tracks *tracks, const struct record *record)
{
	char time[TIME_TEXT_BYTES], estimated[1024] = "";
	FILE *names = fmemopen(estimated, sizeof(estimated) - 1, "w");

	if (names) {
		put_estimated(names, record, "", " ");
		fclose(names);
	}
	for (enum field field = 0; field < REQUEST_FIELDS; field++) {
		enum field_kind kind = fields[field].kind;
		const char *key = fields[field].name;
		int64_t number = record->number[field];

		if (record_is_null(record, field))
			continue;
		if (kind == KIND_COUNT)
			argument_count(tracks, key, number);
		else if (kind == KIND_FLAG)
			argument_flag(tracks, key, number);
		else if (kind == KIND_DURATION)
			argument_real(tracks, key, (double)number / 1000);
		else if (kind == KIND_TIME)
			argument_text(tracks, key, format_time(time, number));
		else
			argument_text(tracks, key,
				      kind == KIND_NAMES ? estimated : record->text[field]);
	}
}

static void begin_field(struct tracks *tracks, uint64_t track, int64_t time_ns,
			const struct record *record, enum field field)
{
	char label[32], name[40];

	snprintf(name, sizeof(name), "%s%s", label_of(label, field, false),
		 record->estimated[field] ? " ~" : "");
	slice_begin(tracks, track, time_ns, name);
}

static void put_stretches(struct tracks *tracks, uint64_t track, const struct record *record)
{
	struct stretch stretches[MAX_STRETCHES];
	size_t count = waterfall_of(record, stretches);

	for (size_t i = 0; i < count; i++) {
		const struct stretch *stretch = &stretches[i];
		int64_t from_ns = record->start_ns + stretch->from_us * NS_PER_US;
		int64_t until_ns = from_ns + stretch->length_us * NS_PER_US;

		if (!i || stretch[-1].component != stretch->component)
			begin_field(tracks, track, from_ns, record, stretch->component);
		if (stretch->field != stretch->component) {
			begin_field(tracks, track, from_ns, record, stretch->field);
			slice_end(tracks, track, until_ns);
		}
		if (i + 1 == count || stretch[1].component != stretch->component)
			slice_end(tracks, track, until_ns);
	}
}

static void put_request(struct output *output, const struct record *record)
{
	struct trace *trace = trace_of(output);
	struct tracks *tracks = &trace->tracks;
	struct row *row = &trace->requests[record->side];
	int64_t wait_us = MAX(record_wait_us(record), 0);
	int64_t token_ns = record->start_ns + wait_us * NS_PER_US;
	int64_t end_ns = record->start_ns + MAX(record->number[F_TOTAL], wait_us) * NS_PER_US;
	bool has_token = known(record->number[F_TTFT]);
	char name[TRACK_NAME_BYTES];

	row->parent = canvas_group(&trace->canvas);

	uint64_t track = row_take(tracks, row, record->start_ns, end_ns);

	snprintf(name, sizeof(name), "%s%s%s%s", record->text[F_ID], record->outcome ? ", " : "",
		 record->outcome ? outcome_names[record->outcome] : "",
		 known(record->number[F_WAITED]) ? ", with no token" : "");
	put_fields(tracks, record);
	slice_begin(tracks, track, record->start_ns, name);
	put_stretches(tracks, track, record);
	if (has_token && end_ns > token_ns) {
		slice_begin(tracks, track, token_ns, "rest of the reply");
		slice_end(tracks, track, end_ns);
	}
	slice_end(tracks, track, end_ns);
}

static void put_run(struct tracks *tracks, struct row *row, const struct run *run,
		    const struct workload *workload)
{
	char text[WARNING_TEXT_BYTES], key[TRACK_NAME_BYTES];
	int warnings = 0;

	argument_text(tracks, "host", run->host);
	for (enum condition_kind kind = 0; kind < CONDITIONS; kind++)
		argument_text(tracks, condition_names[kind],
			      condition_text(text, kind, run, workload));
	for (size_t i = 0; i < run->label_count; i++) {
		snprintf(key, sizeof(key), "label %s", run->labels[i].key);
		argument_text(tracks, key, run->labels[i].value);
	}
	for (enum warning warning = 0; warning < WARNING_CODES; warning++) {
		if (warnings_text(&run->warnings, warning, text)) {
			snprintf(key, sizeof(key), "warning %d", ++warnings);
			argument_text(tracks, key, text);
		}
	}
	argument_count(tracks, "events lost", run->events_lost);
	slice_put(tracks, row, run->start_unix_ns, run->start_unix_ns,
		  warnings ? "conditions and warnings" : "conditions");
}

static void discard(struct output *output)
{
	struct trace *trace = output->state;

	if (trace) {
		close_canvas(trace);
		tracks_free(&trace->tracks);
	}
	free(trace);
	output->state = NULL;
}

static void end(struct output *output, const struct totals *totals)
{
	struct trace *trace = trace_of(output);
	struct row row = { .name = "runs" };

	ranks_flush(&trace->canvas);
	trace->tracks.offset_ns = 0;
	for (size_t i = 0; i < totals->run_count; i++)
		put_run(&trace->tracks, &row, totals->runs[i], summary_workload(totals->summary));
	buffer_free(&row.subtracks);
	discard(output);
}

const struct format perfetto_format = {
	"perfetto",	  false, put_request, end, { take_event, take_gpu_work }, discard,
	.is_binary = true
};
