/* Adds records to the metrics. */
#include "output/export/metrics.h"

#include <string.h>

#include "base/text.h"
#include "diagnose/blame.h"
#include "output/export/conventions.h"

#define OTHER "_OTHER"
/*
 * The series beyond these are for requests whose model is OTHER. The very last has OTHER for every
 * label.
 */
#define MAX_NAMED_SERIES 96
#define STALE_NS (3600 * NS_PER_S)

/* OpenTelemetry's advised bounds. The waits go on past its 10 s, for overloaded servers. */
const int64_t wait_bounds_us[MAX_BUCKETS + 1] = {
	1000,	 5000,	   10000,    20000,    40000,	  60000,    80000,
	100000,	 250000,   500000,   750000,   1000000,	  2500000,  5000000,
	7500000, 10000000, 25000000, 50000000, 100000000, 250000000
};
const int64_t pace_bounds_us[] = { 10000,  25000,  50000,  75000,  100000,  150000,  200000,
				   300000, 400000, 500000, 750000, 1000000, 2500000, 0 };
const int64_t duration_bounds_us[] = { 10000,	 20000,	   40000,    80000,    160000,
				       320000,	 640000,   1280000,  2560000,  5120000,
				       10240000, 20480000, 40960000, 81920000, 0 };

static void observe(struct histogram *histogram, const int64_t *bounds_us, int64_t us)
{
	size_t at = 0;

	if (!known(us))
		return;
	while (bounds_us[at] && us > bounds_us[at])
		at++;
	if (bounds_us[at])
		histogram->buckets[at]++;
	histogram->count++;
	histogram->sum_us += us;
}

static struct series *find_series(struct metrics *metrics, const struct series_labels *labels)
{
	for (size_t i = 0; i < metrics->series_count; i++)
		if (!memcmp(&metrics->series[i].labels, labels, sizeof(*labels)))
			return &metrics->series[i];
	return NULL;
}

/* Adds a series if there are fewer than `most`, or else reuses a stale one. May return NULL. */
static struct series *add_series(struct metrics *metrics, const struct series_labels *labels,
				 size_t most, int64_t now_ns)
{
	struct series *series = NULL;

	if (metrics->series_count < most)
		series = &metrics->series[metrics->series_count++];
	for (size_t i = 0; !series && i < MIN(most, metrics->series_count); i++)
		if (now_ns - metrics->series[i].used_ns > STALE_NS)
			series = &metrics->series[i];
	if (series)
		*series = (struct series){ *labels };
	return series;
}

static struct series_labels labels_of_server(const struct run *run, const char *engine)
{
	struct series_labels labels = {};

	text_for_terminal(labels.provider, sizeof(labels.provider), engine ?: "");
	text_for_terminal(labels.container, sizeof(labels.container), run->container ?: "");
	text_for_terminal(labels.pod, sizeof(labels.pod), run->pod ?: "");
	if (known(run->port))
		snprintf(labels.port, sizeof(labels.port), "%u", (uint16_t)run->port);
	return labels;
}

static struct series_labels labels_of(const struct record *record, const struct run *run,
				      const char *model)
{
	struct series_labels labels = labels_of_server(run, record->text[F_ENGINE]);

	text_for_terminal(labels.operation, sizeof(labels.operation), operation_of(record));
	text_for_terminal(labels.model, sizeof(labels.model), model ?: "");
	if (known(record->number[F_STREAM]))
		snprintf(labels.stream, sizeof(labels.stream), "%s",
			 record->number[F_STREAM] ? "true" : "false");
	return labels;
}

/* Finds or adds the record's series. metrics.h gives the rules. */
static struct series *series_of(struct metrics *metrics, const struct record *record,
				const struct run *run)
{
	static const struct series_labels rest = {
		OTHER, OTHER, OTHER, OTHER, OTHER, OTHER, OTHER
	};
	struct series_labels labels = labels_of(record, run, record->text[F_MODEL]);
	struct series *series = find_series(metrics, &labels);

	if (!series && (record->outcome == OUTCOME_OK || known(record->number[F_TTFT])))
		series = add_series(metrics, &labels, MAX_NAMED_SERIES, record->start_ns);
	if (series)
		return series;
	labels = labels_of(record, run, OTHER);
	series = find_series(metrics, &labels) ?:
			 add_series(metrics, &labels, MAX_SERIES - 1, record->start_ns);
	return series				   ?:
		       find_series(metrics, &rest) ?:
		       add_series(metrics, &rest, MAX_SERIES, record->start_ns);
}

void metrics_add(struct metrics *metrics, const struct record *record, const struct run *run)
{
	struct series *series = series_of(metrics, record, run);
	const int64_t *number = record->number;

	series->used_ns = MAX(series->used_ns, record->start_ns);
	series->outcomes[record->outcome]++;
	series->causes[record_cause(record)]++;
	observe(&series->ttft, wait_bounds_us, number[F_TTFT]);
	observe(&series->waited, wait_bounds_us, number[F_WAITED]);
	observe(&series->max_itl, wait_bounds_us, number[F_MAX_ITL]);
	observe(&series->stalled, wait_bounds_us, number[F_STALLED]);
	observe(&series->tpot, pace_bounds_us, number[F_TPOT]);
	observe(&series->durations[is_failure(record->outcome) ? record->outcome : OUTCOME_OK],
		duration_bounds_us, number[F_TOTAL]);
	/* Count components only for a request with a TTFT, so that their sums add up to TTFT's. */
	for (size_t row = 0; row < SPLIT_ROWS && known(number[F_TTFT]); row++) {
		if (!part_is_component(&split_rows[row]))
			continue;
		observe(&series->components[row], wait_bounds_us, number[split_rows[row].field]);
		series->estimates[row] += record->estimated[split_rows[row].field];
	}
}

void metrics_set_servers(struct metrics *metrics, const struct buffer *servers)
{
	metrics->gauge_count = 0;
	FOR_EACH_ITEM (const struct server_now, server, servers) {
		struct series_labels labels = labels_of_server(server->run, server->run->engine);
		const struct pending *pending = &server->pending;
		struct gauges *gauges = metrics->gauges, *end = gauges + metrics->gauge_count;

		while (gauges < end && memcmp(&gauges->labels, &labels, sizeof(labels)) != 0)
			gauges++;
		if (gauges == end) {
			*gauges = (struct gauges){ labels };
			metrics->gauge_count++;
		}
		gauges->waiting += pending->waiting;
		gauges->oldest_wait_ns[pending->stage] =
			MAX(gauges->oldest_wait_ns[pending->stage], pending->oldest_wait_ns);
		gauges->longest_gap_ns = MAX(gauges->longest_gap_ns, pending->longest_gap_ns);
	}
}
