/*
 * Histograms and counters over records, and their Prometheus text. The metric names are released.
 *
 * Clients choose model names, so the number of label sets is bounded. A model becomes a label only
 * after the server has answered a request for it. When the table is full, a new label set replaces
 * one that has been idle for an hour, or else is counted under the model "_OTHER".
 */
#pragma once

#include <stdio.h>

#include "bpf/records.h"
#include "diagnose/blame.h"
#include "probe/discover/container.h"
#include "timeline/parts.h"
#include "timeline/timeline.h"

#define MAX_SERIES 128
#define MAX_BUCKETS 20
#define MODEL_LABEL_BYTES 128
#define WORD_LABEL_BYTES 32

struct health {
	int64_t servers, open_requests;
	int64_t events_lost, events_late, over_limit, spans_sent, spans_dropped;
	int64_t rows_dropped, events_unsaved, capture_bytes, pieces_evicted;
};

/* The buckets' upper bounds. Each list ends with a zero. */
extern const int64_t wait_bounds_us[MAX_BUCKETS + 1], pace_bounds_us[], duration_bounds_us[];

struct histogram {
	int64_t buckets[MAX_BUCKETS]; /* not cumulative, and without +Inf */
	int64_t count, sum_us;
};

/* The metrics of all the requests that have the same labels. */
struct series {
	struct series_labels {
		char provider[WORD_LABEL_BYTES], operation[WORD_LABEL_BYTES];
		char model[MODEL_LABEL_BYTES], port[8], stream[8];
		char container[CONTAINER_ID_DIGITS + 1], pod[POD_UID_CHARACTERS + 1];
	} labels;
	int64_t used_ns;
	struct histogram ttft, tpot, waited, max_itl, stalled, durations[OUTCOMES],
		components[SPLIT_ROWS];
	int64_t outcomes[OUTCOMES], causes[CAUSES], estimates[SPLIT_ROWS];
};

/* The open requests of all the servers that have the same labels. */
struct gauges {
	struct series_labels labels;
	int64_t waiting, oldest_wait_ns[WAIT_STAGES], longest_gap_ns;
};

/* All zeros is empty. The struct points to nothing that changes, so a copy is a snapshot. */
struct metrics {
	const char *version;
	struct health health;
	size_t gauge_count, series_count;
	struct gauges gauges[MAX_SERVERS];
	struct series series[MAX_SERIES];
};

void metrics_add(struct metrics *metrics, const struct record *record, const struct run *run);
/* Replaces the gauges, from a buffer of struct server_now. */
void metrics_set_servers(struct metrics *metrics, const struct buffer *servers);
void metrics_write(FILE *file, const struct metrics *metrics);
