/* A run, as JSON: what was traced, its conditions, its warnings and its use of GPUs. */
#include <math.h>

#include "analysis/kernels.h"
#include "output/json/objects.h"
#include "timeline/scheduling.h"

#define TOP_KERNELS 20

static void put_ns(struct json *json, const char *name, double ns)
{
	char key[32];

	snprintf(key, sizeof(key), "%s_ms", name);
	json_duration(json, key, (int64_t)(ns / NS_PER_US + 0.5));
}

static void put_device(struct json *json, const struct gpu_device *device)
{
	json_begin_object(json, NULL);
	json_count(json, "pid", device->pid);
	json_count(json, "dp_rank", device->rank);
	json_count(json, "index", device->index);
	json_text(json, "name", device->name);
	json_text(json, "bus_id", device->bus_id);
	json_count(json, "cupti_version", device->cupti_version);
	json_count(json, "records", device->records);
	put_ns(json, "traced", (double)(device->last_ns - device->first_ns));
	put_ns(json, "busy", (double)device->busy_ns);
	for (size_t share = 0; share < GPU_SHARES; share++)
		put_ns(json, gpu_share_names[share], device_share_ns(device, share));
	json_end(json);
}

static void put_top_kernels(struct json *json, const struct gpu_usage *usage, size_t share)
{
	struct top_kernel top[TOP_KERNELS];
	size_t count = top_kernels(usage, share, top, TOP_KERNELS);
	char title[KERNEL_NAME_BYTES];

	json_begin_array(json, gpu_share_names[share]);
	for (size_t i = 0; i < count; i++) {
		json_begin_object(json, NULL);
		json_text(json, "name", kernel_title(title, top[i].kernel));
		put_ns(json, "time", top[i].ns);
		json_real(json, "share", top[i].share);
		json_end(json);
	}
	json_end(json);
}

static void put_gpu(struct json *json, const struct gpu_usage *usage)
{
	if (!usage->devices) {
		json_null(json, "gpu");
		return;
	}
	json_begin_object(json, "gpu");
	json_count(json, "steps", usage->steps);
	json_count(json, "steps_attributed", usage->steps_attributed);
	json_count(json, "records_lost", usage->lost);
	json_begin_array(json, "devices");
	for (const struct gpu_device *device = usage->devices; device; device = device->next)
		if (device->records)
			put_device(json, device);
	json_end(json);
	json_begin_object(json, "kernels");
	for (size_t share = 0; share < GPU_SHARES; share++)
		put_top_kernels(json, usage, share);
	json_end(json);
	json_end(json);
}

static void put_conditions(struct json *json, const struct run *run)
{
	const struct load *load = &run->load;

	json_text(json, "container", run->container);
	json_text(json, "pod", run->pod);
	json_text(json, "cpu_model", run->cpu_model);
	json_count(json, "cpus", run->cpus);
	json_text(json, "gpu_model", run->gpu_model);
	json_count(json, "gpus", run->gpus);
	json_count(json, "tensor_parallel", run->parallel.tensor);
	json_count(json, "pipeline_parallel", run->parallel.pipeline);
	json_count(json, "data_parallel", run->parallel.data);
	if (!run->is_bench) {
		json_null(json, "bench");
		return;
	}
	json_begin_object(json, "bench");
	json_count(json, "concurrency", load->concurrency);
	json_real(json, "rate", load->mean_gap_ns > 0 ? NS_PER_S / (double)load->mean_gap_ns : NAN);
	json_count(json, "warmup", load->warm_up);
	json_count(json, "shared_prefix_tokens", load->shared_prefix_tokens);
	json_count(json, "seed", load->seed);
	json_end(json);
}

static void put_engine_totals(struct json *json, const struct engine_totals *totals)
{
	if (totals->iterations) {
		json_begin_object(json, "iterations");
		json_count(json, "count", totals->iterations);
		json_count(json, "prompt_tokens", totals->prompt_tokens);
		json_count(json, "decode_tokens", totals->decode_tokens);
		json_count(json, "timed", totals->timed_iterations);
		json_duration(json, "gpu_ms",
			      totals->timed_iterations ? totals->gpu_ns / NS_PER_US : UNKNOWN);
		json_end(json);
	} else {
		json_null(json, "iterations");
	}
	if (totals->drafted_tokens) {
		json_begin_object(json, "speculation");
		json_count(json, "drafted_tokens", totals->drafted_tokens);
		json_count(json, "accepted_tokens", totals->accepted_tokens);
		json_end(json);
	} else {
		json_null(json, "speculation");
	}
}

void json_put_run(struct json *json, const char *key, const struct run *run,
		  const struct model *model)
{
	char text[WARNING_TEXT_BYTES];

	json_begin_object(json, key);
	json_text(json, "ttft_version", run->ttft_version);
	json_text(json, "host", run->host);
	json_text(json, "kernel", run->kernel);
	json_text(json, "probes", run->probes);
	json_text(json, "engine", run->engine);
	json_text(json, "engine_version", run->engine_version);
	json_text(json, "scheduling",
		  known(run->scheduling) ? scheduling_names[run->scheduling] : NULL);
	json_flag(json, "scheduling_observed", run->scheduling_is_observed);
	json_count(json, "pid", run->pid);
	json_count(json, "port", run->port);
	json_count(json, "processes", run->processes);
	json_number(json, "start_time", KIND_TIME, run->start_unix_ns);
	json_duration(json, "duration_ms", run->duration_ns / NS_PER_US);
	json_count(json, "events_lost", run->events_lost);
	json_count(json, "events_late", run->events_late);
	json_count(json, "over_limit", run->over_limit);
	json_begin_object(json, "labels");
	for (size_t i = 0; i < run->label_count; i++)
		json_text(json, run->labels[i].key, run->labels[i].value);
	json_end(json);
	json_begin_array(json, "warnings");
	for (enum warning warning = 0; warning < WARNING_CODES; warning++)
		if (warnings_text(&run->warnings, warning, text))
			json_text(json, NULL, text);
	json_end(json);
	put_engine_totals(json, &run->totals);
	put_gpu(json, run->gpu);
	put_conditions(json, run);
	json_put_settings(json, "settings", engine_or_default(run->engine),
			  model_limits(model, run));
	json_end(json);
}

void json_put_runs(struct json *json, const char *key, const struct totals *totals)
{
	json_begin_lines(json, key);
	for (size_t i = 0; i < totals->run_count; i++)
		json_put_run(json, NULL, totals->runs[i], advisor_model(totals->advisor));
	json_end(json);
}
