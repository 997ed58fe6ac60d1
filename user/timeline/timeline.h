/*
 * From events in time order to request records. It reads no clock and no file, so a capture gives
 * what the live run gave.
 */
#pragma once

#include "capture/event.h"
#include "timeline/warnings.h"
#include "timeline/record.h"
#include "timeline/stages.h"
#include "timeline/steps.h"

#define MAX_OPEN_REQUESTS 65536
#define MAX_LABELS 32

/* The conditions of a run, as far as the events have told them. */
struct run {
	char *ttft_version, *host, *kernel, *probes, *engine, *engine_version;
	int64_t pid, port, processes, scheduling;
	bool scheduling_is_observed; /* or else it is what the options say */
	struct engine_totals totals;
	char *container, *pod, *cpu_model, *gpu_model;
	int64_t cpus, gpus;
	struct parallel parallel;
	bool is_bench;
	struct load load;
	int64_t start_unix_ns, duration_ns;
	int64_t events_lost;
	int64_t events_late; /* came after their request's record was final */
	int64_t over_limit;  /* requests and jobs for which a table had no room */
	struct warnings warnings;
	const struct gpu_usage *gpu;
	size_t label_count;
	struct {
		char *key, *value;
	} labels[MAX_LABELS];
};

/* Gives one of the WARNING_LINK_ warnings, with the engine's release, unless another says as much.
 */
void run_warn_of_channel(struct run *run, enum warning warning);

/* The record and its strings last only for the call. Returning false stops further records. */
typedef bool record_handler(void *context, const struct record *record, const struct run *run);

struct timeline;

struct timeline *timeline_new(record_handler *handler, void *context,
			      struct timeline_stages stages);
/* Before the first event. */
void timeline_watch(struct timeline *timeline, struct watcher watcher);
void timeline_free(struct timeline *timeline);
void timeline_take(struct timeline *timeline, const struct event *event);
/* Gives the records of the requests that are still open. */
void timeline_finish(struct timeline *timeline);

const struct run *timeline_run(const struct timeline *timeline);
/* How many records it has given. */
int64_t timeline_count(const struct timeline *timeline);
/* And how many requests have yet to get theirs. */
int64_t timeline_open_count(const struct timeline *timeline);
