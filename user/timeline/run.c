/* Keeps the conditions of a run up to date. */
#include "timeline/run.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/engine.h"
#include "timeline/scheduling.h"

void run_init(struct run *run, const struct gpu_usage *gpu)
{
	*run = (struct run){ .gpu = gpu };
	run->pid = run->port = run->processes = run->scheduling = run->start_unix_ns = UNKNOWN;
	run->cpus = run->gpus = UNKNOWN;
	run->parallel = (struct parallel){ UNKNOWN, UNKNOWN, UNKNOWN };
	run->load = (struct load){ UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN };
}

void run_free(struct run *run)
{
	char *const strings[] = { run->ttft_version, run->host,	     run->kernel,
				  run->probes,	     run->engine,    run->engine_version,
				  run->cpu_model,    run->gpu_model, run->container,
				  run->pod,	     run->proxy };

	for (size_t i = 0; i < ARRAY_SIZE(strings); i++)
		free(strings[i]);
	for (size_t i = 0; i < run->label_count; i++) {
		free(run->labels[i].key);
		free(run->labels[i].value);
	}
}

void run_note_port(struct run *run, int64_t port)
{
	if (run->port_is_sure || !known(port))
		return;
	run->port = port;
	run->port_is_sure = true;
}

void run_warn_of_channel(struct run *run, enum warning warning)
{
	char release[64];

	if (warnings_has(&run->warnings, warning) ||
	    warnings_has(&run->warnings, WARNING_CHANNEL_UNKNOWN) ||
	    warnings_has(&run->warnings, WARNING_CHANNEL_MISREAD))
		return;
	snprintf(release, sizeof(release), "%s %s", engine_or_default(run->engine)->title,
		 run->engine_version ?: "of unknown release");
	warnings_add_about(&run->warnings, warning, release);
}

void run_update_scheduling(struct run *run, const struct steps *steps)
{
	int64_t hint = steps->evidence.hint;

	run->scheduling_is_observed = scheduling_is_observed(steps);
	run->scheduling = run->scheduling_is_observed ? steps->scheduling : hint;
	if (known(hint) && run->scheduling != hint &&
	    !warnings_has(&run->warnings, WARNING_SCHEDULING))
		warnings_add_about(&run->warnings, WARNING_SCHEDULING,
				   scheduling_names[run->scheduling]);
}

/* Makes the record ids of different runs and hosts differ. The hash is FNV-1a. */
static uint32_t hash_run(const struct event *event)
{
	char text[128];
	uint32_t hash = 2166136261U;

	snprintf(text, sizeof(text), "%" PRId64 " %s",
		 event->run.began_ns > 0 ? event->run.began_ns : event->time_ns,
		 event->run.host ?: "");
	for (const char *at = text; *at; at++)
		hash = (hash ^ (unsigned char)*at) * 16777619U;
	return hash;
}

static void take_setting(struct run *run, const struct event *event)
{
	enum limit limit = limit_named(engine_or_default(run->engine)->limits, event->setting.name);

	if (limit < LIMITS && limit_allows(limit, event->setting.value))
		limit_set(&run->limits, limit, event->setting.value, SOURCE_GIVEN);
}

void run_take(struct run *run, const struct event *event)
{
	switch (event->kind) {
	case EVENT_RUN:
		replace_string(&run->ttft_version, event->run.version);
		replace_string(&run->host, event->run.host);
		replace_string(&run->kernel, event->run.kernel);
		replace_string(&run->probes, event->run.probes);
		replace_string(&run->cpu_model, event->run.cpu_model);
		replace_string(&run->gpu_model, event->run.gpu_model);
		run->cpus = event->run.cpus;
		run->gpus = event->run.gpus;
		run->id = hash_run(event);
		break;
	case EVENT_LABEL:
		if (run->label_count == MAX_LABELS)
			break;
		run->labels[run->label_count].key = xstrdup(event->label.key);
		run->labels[run->label_count++].value = xstrdup(event->label.value);
		break;
	case EVENT_SERVER:
		replace_string(&run->engine, event->server.engine);
		replace_string(&run->engine_version, event->server.version);
		replace_string(&run->container, event->server.container);
		replace_string(&run->pod, event->server.pod);
		replace_string(&run->proxy, event->server.proxy);
		run->pid = event->pid;
		if (!run->port_is_sure)
			run->port = event->server.port;
		run->processes = event->server.processes;
		run->parallel = event->server.parallel;
		break;
	case EVENT_SETTING:
		take_setting(run, event);
		break;
	case EVENT_LOST:
		run->events_lost += MAX(event->lost.count, 0);
		break;
	case EVENT_WARNING:
		if (event->warning.code == WARNING_CHANNEL_UNKNOWN)
			run_warn_of_channel(run, WARNING_CHANNEL_UNKNOWN);
		else
			warnings_take(&run->warnings, event);
		break;
	case EVENT_PIECE:
		run->is_selective = event->piece.is_selective == 1;
		break;
	case EVENT_LOAD:
		run->is_bench = true;
		run->load = event->load;
		break;
	default:
		break;
	}
}
