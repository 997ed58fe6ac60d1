/* The conditions of a run, as events have shown them: the host, the server and the warnings. */
#pragma once

#include "engine/limits.h"
#include "timeline/steps.h"
#include "timeline/warnings.h"

#define MAX_LABELS 32

struct run {
	char *ttft_version, *host, *kernel, *probes, *engine, *engine_version;
	uint32_t id; /* a hash of the host and the start time, with which record ids begin */
	int64_t pid, port, processes, scheduling;
	bool port_is_sure;	     /* a request came to that port; servers listen on others too */
	bool scheduling_is_observed; /* if not, it is what the server's options say */
	struct engine_totals totals;
	char *proxy; /* the name of the program, if it is a known router or proxy */
	char *container, *pod, *cpu_model, *gpu_model;
	int64_t cpus, gpus;
	struct parallel parallel;
	struct limits limits; /* those that the server's options give */
	bool is_bench, is_profiled;
	bool is_selective; /* --keep-when kept it, so it is mostly of the minutes around trouble */
	struct load load;
	int64_t start_unix_ns, duration_ns;
	int64_t events_lost;
	int64_t events_late; /* they came after their request's record had been made */
	int64_t over_limit;  /* requests and jobs for which a table had no room */
	struct warnings warnings;
	const struct gpu_usage *gpu;
	size_t label_count;
	struct {
		char *key, *value;
	} labels[MAX_LABELS];
};

void run_init(struct run *run, const struct gpu_usage *gpu);
void run_free(struct run *run);
/* Takes an event that is about the whole run: one before EVENT_REQUEST. */
void run_take(struct run *run, const struct event *event);
/* A request came to this port, which may be UNKNOWN. */
void run_note_port(struct run *run, int64_t port);
/* Copies the scheduling mode, and warns if the engine has contradicted its options. */
void run_update_scheduling(struct run *run, const struct steps *steps);
/* Gives a WARNING_CHANNEL_ warning that names the engine's release, unless a graver one stands. */
void run_warn_of_channel(struct run *run, enum warning warning);
