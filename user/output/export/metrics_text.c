/* Writes the metrics in Prometheus's text format. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "output/export/conventions.h"
#include "output/export/metrics.h"

#define US_PER_S 1000000

/* One series of one metric. key and value are an extra label of that metric, or NULL. */
struct line {
	FILE *file;
	const char *name;
	const struct series_labels *labels;
	const struct series *series; /* NULL for a gauge */
	const char *key, *value;
};

/* metrics.c has removed control characters. Prometheus treats an empty label as absent. */
static void put_label(FILE *file, char *before, const char *key, const char *value)
{
	if (!value || !*value)
		return;
	fprintf(file, "%c%s=\"", *before, key);
	for (; *value; value++) {
		if (*value == '"' || *value == '\\')
			fputc('\\', file);
		fputc(*value, file);
	}
	fputc('"', file);
	*before = ',';
}

static void put_name(const struct line *line, const char *suffix, const char *bound)
{
	const struct series_labels *labels = line->labels;
	char before = '{';

	fprintf(line->file, "%s%s", line->name, suffix);
	/* Kubernetes scrapes already use "container" and "pod", for ttft's own pod. */
	put_label(line->file, &before, "container_id", labels->container);
	put_label(line->file, &before, "k8s_pod_uid", labels->pod);
	put_label(line->file, &before, "gen_ai_operation_name", labels->operation);
	put_label(line->file, &before, "gen_ai_provider_name", labels->provider);
	put_label(line->file, &before, "gen_ai_request_model", labels->model);
	put_label(line->file, &before, "server_port", labels->port);
	put_label(line->file, &before, "stream", labels->stream);
	put_label(line->file, &before, line->key, line->value);
	put_label(line->file, &before, "le", bound);
	fputs(before == '{' ? " " : "} ", line->file);
}

static void put_count(const struct line *line, const char *suffix, const char *bound, int64_t count)
{
	put_name(line, suffix, bound);
	fprintf(line->file, "%" PRId64 "\n", count);
}

static void put_histogram(const struct line *line, const struct histogram *histogram,
			  const int64_t *bounds_us)
{
	int64_t count = 0;
	char bound[32];

	for (size_t i = 0; bounds_us[i]; i++) {
		snprintf(bound, sizeof(bound), "%g", (double)bounds_us[i] / US_PER_S);
		put_count(line, "_bucket", bound, count += histogram->buckets[i]);
	}
	put_count(line, "_bucket", "+Inf", histogram->count);
	put_name(line, "_sum", NULL);
	fprintf(line->file, "%.6f\n", (double)histogram->sum_us / US_PER_S);
	put_count(line, "_count", NULL, histogram->count);
}

static void put_ttft(struct line line)
{
	put_histogram(&line, &line.series->ttft, wait_bounds_us);
}

static void put_tpot(struct line line)
{
	put_histogram(&line, &line.series->tpot, pace_bounds_us);
}

static void put_waited(struct line line)
{
	put_histogram(&line, &line.series->waited, wait_bounds_us);
}

static void put_max_itl(struct line line)
{
	put_histogram(&line, &line.series->max_itl, wait_bounds_us);
}

static void put_stalled(struct line line)
{
	put_histogram(&line, &line.series->stalled, wait_bounds_us);
}

static void put_durations(struct line line)
{
	put_histogram(&line, &line.series->durations[OUTCOME_OK], duration_bounds_us);
	for (enum outcome outcome = 0; outcome < OUTCOMES; outcome++) {
		line.value = outcome_names[outcome];
		if (is_failure(outcome))
			put_histogram(&line, &line.series->durations[outcome], duration_bounds_us);
	}
}

/* The name of the row's component, or NULL if the row is only a part of a component. */
static const char *component_at(char to[WORD_LABEL_BYTES], size_t row)
{
	const char *name = fields[split_rows[row].field].name;

	if (!part_is_component(&split_rows[row]) || part_spans_hops(&split_rows[row]))
		return NULL;
	return text_copy(to, WORD_LABEL_BYTES, name, strlen(name) - strlen("_ms"));
}

static void put_components(struct line line)
{
	char name[WORD_LABEL_BYTES];

	for (size_t row = 0; row < SPLIT_ROWS; row++)
		if ((line.value = component_at(name, row)))
			put_histogram(&line, &line.series->components[row], wait_bounds_us);
}

static void put_estimates(struct line line)
{
	char name[WORD_LABEL_BYTES];

	for (size_t row = 0; row < SPLIT_ROWS; row++)
		if ((line.value = component_at(name, row)))
			put_count(&line, "", NULL, line.series->estimates[row]);
}

static void put_outcomes(struct line line)
{
	for (enum outcome outcome = 0; outcome < OUTCOMES; outcome++) {
		line.value = outcome_names[outcome];
		put_count(&line, "", NULL, line.series->outcomes[outcome]);
	}
}

static void put_causes(struct line line)
{
	for (enum cause cause = CAUSE_NONE + 1; cause < RECORD_CAUSES; cause++) {
		line.value = cause_id(cause);
		put_count(&line, "", NULL, line.series->causes[cause]);
	}
}

/*
 * Every metric is written even while it is zero, because rate() ignores a new series' first value.
 */
static const struct family {
	const char *name, *type, *key;
	void (*put)(struct line line);
	const char *help;
} families[] = {
	{ "gen_ai_server_time_to_first_token_seconds", "histogram", NULL, put_ttft,
	  "Time to first token, with an estimated round trip." },
	{ "gen_ai_server_time_per_output_token_seconds", "histogram", NULL, put_tpot,
	  "Time for each token after the first." },
	{ "gen_ai_server_request_duration_seconds", "histogram", "error_type", put_durations,
	  "Time from a request's first byte to its end." },
	{ "ttft_max_itl_seconds", "histogram", NULL, put_max_itl,
	  "The longest gap between two tokens of a stream." },
	{ "ttft_stalled_seconds", "histogram", NULL, put_stalled,
	  "A stream's time in gaps that were far longer than its usual." },
	{ "ttft_component_seconds", "histogram", "component", put_components,
	  "The components of the time to first token." },
	{ "ttft_component_estimates_total", "counter", "component", put_estimates,
	  "Observations of a component that were estimates." },
	{ "ttft_waited_seconds", "histogram", NULL, put_waited,
	  "Time waited by requests that ended with no token." },
	{ "ttft_requests_total", "counter", "outcome", put_outcomes,
	  "Requests, by how they ended." },
	{ "ttft_request_causes_total", "counter", "cause", put_causes,
	  "Requests whose wait had a known cause." },
};

static void put_heading(FILE *file, const char *name, const char *type, const char *help)
{
	fprintf(file, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void put_seconds(const struct line *line, int64_t ns)
{
	put_name(line, "", NULL);
	fprintf(line->file, "%.3f\n", (double)ns / NS_PER_S);
}

static void put_gauges(FILE *file, const struct metrics *metrics)
{
	const struct gauges *end = metrics->gauges + metrics->gauge_count;
	struct line line = { file, "ttft_oldest_wait_seconds", .key = "stage" };

	put_heading(file, line.name, "gauge",
		    "How long the oldest request with no token has waited, and where it is.");
	for (const struct gauges *each = metrics->gauges; each < end; each++) {
		line.labels = &each->labels;
		for (enum wait_stage stage = 0; stage < WAIT_STAGES; stage++) {
			line.value = wait_stage_names[stage];
			put_seconds(&line, each->oldest_wait_ns[stage]);
		}
	}
	line = (struct line){ file, "ttft_waiting_requests" };
	put_heading(file, line.name, "gauge", "Open requests that have no token yet.");
	for (const struct gauges *each = metrics->gauges; each < end; each++) {
		line.labels = &each->labels;
		put_count(&line, "", NULL, each->waiting);
	}
	line = (struct line){ file, "ttft_longest_gap_seconds" };
	put_heading(file, line.name, "gauge",
		    "The longest time since an open stream's last token.");
	for (const struct gauges *each = metrics->gauges; each < end; each++) {
		line.labels = &each->labels;
		put_seconds(&line, each->longest_gap_ns);
	}
}

static void put_health(FILE *file, const struct health *health)
{
	const struct {
		const char *name;
		int64_t value;
		const char *help;
	} rows[] = {
		{ "ttft_servers", health->servers, "Servers that are being traced." },
		{ "ttft_open_requests", health->open_requests,
		  "Requests that have been read, and have no record yet." },
		{ "ttft_events_lost_total", health->events_lost,
		  "Events that the kernel dropped, because ttft was behind." },
		{ "ttft_events_late_total", health->events_late,
		  "Events that came after their request's record was final." },
		{ "ttft_over_limit_total", health->over_limit,
		  "Requests and engine requests for which a table had no room." },
		{ "ttft_spans_sent_total", health->spans_sent, "Spans that the collector took." },
		{ "ttft_spans_dropped_total", health->spans_dropped,
		  "Spans that the collector refused, or that did not fit in the queue." },
		{ "ttft_rows_dropped_total", health->rows_dropped,
		  "Rows of the results that were dropped, because their reader or disk took none." },
		{ "ttft_capture_events_dropped_total", health->events_unsaved,
		  "Events that are missing from the captures, because a write failed." },
		{ "ttft_capture_bytes", health->capture_bytes,
		  "The size on disk of the rotated captures." },
		{ "ttft_capture_pieces_evicted_total", health->pieces_evicted,
		  "Pieces that would have been kept, but were deleted to stay under --max-disk." },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		put_heading(file, rows[i].name,
			    ends_with(rows[i].name, "_total") ? "counter" : "gauge", rows[i].help);
		fprintf(file, "%s %" PRId64 "\n", rows[i].name, rows[i].value);
	}
}

void metrics_write(FILE *file, const struct metrics *metrics)
{
	for (const struct family *family = families; family < families + ARRAY_SIZE(families);
	     family++) {
		put_heading(file, family->name, family->type, family->help);
		for (size_t i = 0; i < metrics->series_count; i++)
			family->put((struct line){ file, family->name, &metrics->series[i].labels,
						   &metrics->series[i], family->key });
	}
	put_gauges(file, metrics);
	put_health(file, &metrics->health);
	put_heading(file, "ttft_build_info", "gauge", "Always 1, with ttft's version.");
	fprintf(file, "ttft_build_info{version=\"%s\"} 1\n", metrics->version);
}
