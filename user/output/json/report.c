/* JSON lines, and one JSON document with the records, the runs and the summary. */
#include <math.h>

#include "analysis/kernels.h"
#include "output/caveats.h"
#include "output/json/members.h"
#include "output/values.h"
#include "timeline/scheduling.h"

#define TOP_KERNELS 20

void json_put_record(const struct output *output, const struct record *record)
{
	FILE *file = output->file;

	for (size_t i = 0; column_at(output, i) < FIELDS; i++) {
		enum field field = column_at(output, i);
		const struct field_info *info = &fields[field];
		char before = i ? ',' : '{';

		if (info->kind == KIND_TEXT) {
			text_member(file, before, info->name, record->text[field]);
		} else if (info->kind == KIND_NAMES) {
			put_key(file, before, info->name);
			fputc('[', file);
			put_estimated(file, record, "\"", ",");
			fputc(']', file);
		} else {
			number_member(file, before, info->name, info->kind, record->number[field]);
		}
	}
	fputc('}', file);
}

static void nanoseconds_member(FILE *file, const char *name, double ns)
{
	char key[32];

	snprintf(key, sizeof(key), "%s_ms", name);
	number_member(file, ',', key, KIND_DURATION, (int64_t)(ns / NS_PER_US + 0.5));
}

static void put_device(FILE *file, const struct gpu_device *device)
{
	number_member(file, '{', "pid", KIND_COUNT, device->pid);
	number_member(file, ',', "dp_rank", KIND_COUNT, device->rank);
	number_member(file, ',', "index", KIND_COUNT, device->index);
	text_member(file, ',', "name", device->name);
	text_member(file, ',', "bus_id", device->bus_id);
	number_member(file, ',', "cupti_version", KIND_COUNT, device->cupti_version);
	number_member(file, ',', "records", KIND_COUNT, device->records);
	nanoseconds_member(file, "traced", (double)(device->last_ns - device->first_ns));
	nanoseconds_member(file, "busy", (double)device->busy_ns);
	for (size_t share = 0; share < GPU_SHARES; share++)
		nanoseconds_member(file, gpu_share_names[share], device_share_ns(device, share));
	fputc('}', file);
}

static void put_top_kernels(FILE *file, const struct gpu_usage *usage, size_t share)
{
	struct top_kernel top[TOP_KERNELS];
	size_t count = top_kernels(usage, share, top, TOP_KERNELS);
	char title[KERNEL_NAME_BYTES];

	fputc('[', file);
	for (size_t i = 0; i < count; i++) {
		fputs(i ? "," : "", file);
		text_member(file, '{', "name", kernel_title(title, top[i].kernel));
		nanoseconds_member(file, "time", top[i].ns);
		fprintf(file, ",\"share\":%.4f}", top[i].share);
	}
	fputc(']', file);
}

static void gpu_member(FILE *file, const struct gpu_usage *usage)
{
	const char *separator = "";

	put_key(file, ',', "gpu");
	if (!usage->devices) {
		fputs("null", file);
		return;
	}
	number_member(file, '{', "steps", KIND_COUNT, usage->steps);
	number_member(file, ',', "steps_attributed", KIND_COUNT, usage->steps_attributed);
	number_member(file, ',', "records_lost", KIND_COUNT, usage->lost);
	fputs(",\"devices\":[", file);
	for (const struct gpu_device *device = usage->devices; device; device = device->next) {
		if (!device->records)
			continue;
		fputs(separator, file);
		put_device(file, device);
		separator = ",";
	}
	fputs("],\"kernels\":", file);
	for (size_t share = 0; share < GPU_SHARES; share++) {
		put_key(file, share ? ',' : '{', gpu_share_names[share]);
		put_top_kernels(file, usage, share);
	}
	fputs("}}", file);
}

static void put_setting(FILE *file, const struct run *run)
{
	const struct load *load = &run->load;

	text_member(file, ',', "container", run->container);
	text_member(file, ',', "pod", run->pod);
	text_member(file, ',', "cpu_model", run->cpu_model);
	number_member(file, ',', "cpus", KIND_COUNT, run->cpus);
	text_member(file, ',', "gpu_model", run->gpu_model);
	number_member(file, ',', "gpus", KIND_COUNT, run->gpus);
	number_member(file, ',', "tensor_parallel", KIND_COUNT, run->parallel.tensor);
	number_member(file, ',', "pipeline_parallel", KIND_COUNT, run->parallel.pipeline);
	number_member(file, ',', "data_parallel", KIND_COUNT, run->parallel.data);
	put_key(file, ',', "bench");
	if (!run->is_bench) {
		fputs("null", file);
		return;
	}
	number_member(file, '{', "concurrency", KIND_COUNT, load->concurrency);
	real_member(file, ',', "rate",
		    load->mean_gap_ns > 0 ? NS_PER_S / (double)load->mean_gap_ns : NAN);
	number_member(file, ',', "warmup", KIND_COUNT, load->warm_up);
	number_member(file, ',', "shared_prefix_tokens", KIND_COUNT, load->shared_prefix_tokens);
	number_member(file, ',', "seed", KIND_COUNT, load->seed);
	fputc('}', file);
}

static void totals_members(FILE *file, const struct engine_totals *totals)
{
	put_key(file, ',', "iterations");
	if (totals->iterations) {
		number_member(file, '{', "count", KIND_COUNT, totals->iterations);
		number_member(file, ',', "prompt_tokens", KIND_COUNT, totals->prompt_tokens);
		number_member(file, ',', "decode_tokens", KIND_COUNT, totals->decode_tokens);
		number_member(file, ',', "timed", KIND_COUNT, totals->timed_iterations);
		number_member(file, ',', "gpu_ms", KIND_DURATION,
			      totals->timed_iterations ? totals->gpu_ns / NS_PER_US : UNKNOWN);
	}
	fputs(totals->iterations ? "}" : "null", file);
	put_key(file, ',', "speculation");
	if (totals->drafted_tokens) {
		number_member(file, '{', "drafted_tokens", KIND_COUNT, totals->drafted_tokens);
		number_member(file, ',', "accepted_tokens", KIND_COUNT, totals->accepted_tokens);
	}
	fputs(totals->drafted_tokens ? "}" : "null", file);
}

void json_put_run(FILE *file, const struct run *run)
{
	const char *separator = "";
	char text[WARNING_TEXT_BYTES];

	text_member(file, '{', "ttft_version", run->ttft_version);
	text_member(file, ',', "host", run->host);
	text_member(file, ',', "kernel", run->kernel);
	text_member(file, ',', "probes", run->probes);
	text_member(file, ',', "engine", run->engine);
	text_member(file, ',', "engine_version", run->engine_version);
	text_member(file, ',', "scheduling",
		    known(run->scheduling) ? scheduling_names[run->scheduling] : NULL);
	number_member(file, ',', "scheduling_observed", KIND_FLAG, run->scheduling_is_observed);
	number_member(file, ',', "pid", KIND_COUNT, run->pid);
	number_member(file, ',', "port", KIND_COUNT, run->port);
	number_member(file, ',', "processes", KIND_COUNT, run->processes);
	number_member(file, ',', "start_time", KIND_TIME, run->start_unix_ns);
	number_member(file, ',', "duration_ms", KIND_DURATION, run->duration_ns / NS_PER_US);
	number_member(file, ',', "events_lost", KIND_COUNT, run->events_lost);
	number_member(file, ',', "events_late", KIND_COUNT, run->events_late);
	number_member(file, ',', "over_limit", KIND_COUNT, run->over_limit);
	fputs(",\"labels\":{", file);
	for (size_t i = 0; i < run->label_count; i++) {
		fputs(i ? "," : "", file);
		put_string(file, run->labels[i].key);
		fputc(':', file);
		put_string(file, run->labels[i].value);
	}
	fputs("},\"warnings\":[", file);
	for (enum warning warning = 0; warning < WARNING_CODES; warning++) {
		if (warnings_text(&run->warnings, warning, text)) {
			fputs(separator, file);
			put_string(file, text);
			separator = ",";
		}
	}
	fputc(']', file);
	totals_members(file, &run->totals);
	gpu_member(file, run->gpu);
	put_setting(file, run);
	fputc('}', file);
}

static void population_member(FILE *file, const char *key, const struct population *population)
{
	put_key(file, ',', key);
	if (!population->count) {
		fputs("null", file);
		return;
	}
	number_member(file, '{', "count", KIND_COUNT, population->count);
	number_member(file, ',', "sampled", KIND_FLAG, population->sampled);
	number_member(file, ',', "slowest_count", KIND_COUNT, population->slow_count);
	number_member(file, ',', "slowest_from_ms", KIND_DURATION, population->slow_from_us);
	for (size_t row = 0; row < SUMMARY_ROWS; row++) {
		distribution_member(file, fields[summary_field(row)].name, &population->rows[row]);
		real_member(file, ',', "slowest_share", population->rows[row].slow_share);
		fputc('}', file);
	}
	fputc('}', file);
}

static void extent_member(FILE *file, const char *key, const struct extent *extent)
{
	put_key(file, ',', key);
	number_member(file, '{', "min", KIND_COUNT, extent->count ? extent->least : UNKNOWN);
	real_member(file, ',', "mean", extent_mean(extent));
	number_member(file, ',', "max", KIND_COUNT, extent->count ? extent->most : UNKNOWN);
	fputc('}', file);
}

void json_put_workload(FILE *file, const struct workload *workload)
{
	fputs("{\"models\":[", file);
	for (size_t i = 0; i < MAX_MODELS && workload->models[i]; i++) {
		fputs(i ? "," : "", file);
		put_string(file, workload->models[i]);
	}
	fputc(']', file);
	extent_member(file, "prompt_tokens", &workload->prompts);
	extent_member(file, "output_tokens", &workload->outputs);
	real_member(file, ',', "cache_hit_share", workload_cache_hit_share(workload));
	real_member(file, ',', "arrivals_per_s", workload_arrivals_per_s(workload));
	real_member(file, ',', "mean_concurrency", workload_mean_in_flight(workload));
	fputc('}', file);
}

static void put_sweep(FILE *file, const struct workload *workload)
{
	fputs(",\"sweep\":[", file);
	for (size_t i = 0; i < workload->length_count; i++) {
		const struct length *length = &workload->lengths[i];

		fputs(i ? "," : "", file);
		number_member(file, '{', "asked_prompt_tokens", KIND_COUNT, length->asked_tokens);
		extent_member(file, "prompt_tokens", &length->prompts);
		number_member(file, ',', "requests", KIND_COUNT, length->requests);
		number_member(file, ',', "median_ttft_ms", KIND_DURATION, length->median_ttft_us);
		real_member(file, ',', "growth", workload_growth(workload, i));
		fputc('}', file);
	}
	fputc(']', file);
}

static void put_summary(FILE *file, const struct summary *summary)
{
	char caveats[MAX_CAVEATS][CAVEAT_BYTES];
	size_t caveat_count = caveats_tell(summary, caveats);

	number_member(file, '{', "requests", KIND_COUNT, summary->requests);
	put_key(file, ',', "outcomes");
	for (size_t i = 0; i < OUTCOMES; i++)
		number_member(file, i ? ',' : '{', outcome_names[i], KIND_COUNT,
			      summary->outcomes[i]);
	fputc('}', file);
	number_member(file, ',', "untimed", KIND_COUNT, summary->untimed);
	number_member(file, ',', "without_token", KIND_COUNT, summary->waiters);
	number_member(file, ',', "longest_waited_ms", KIND_DURATION,
		      summary->longest_wait_us ?: UNKNOWN);
	number_member(file, ',', "from_loopback", KIND_COUNT, summary->from_loopback);
	number_member(file, ',', "without_http", KIND_COUNT, summary->without_http);
	fputs(",\"caveats\":[", file);
	for (size_t i = 0; i < caveat_count; i++) {
		fputs(i ? "," : "", file);
		put_string(file, caveats[i]);
	}
	fputc(']', file);
	population_member(file, "streamed", &summary->streamed);
	population_member(file, "not_streamed", &summary->not_streamed);
	population_member(file, "client", &summary->client);
	put_key(file, ',', "workload");
	json_put_workload(file, summary_workload(summary));
	put_sweep(file, &summary->workloads[SIDE_CLIENT]);
	fputc('}', file);
}

static void document_record(struct output *output, const struct record *record)
{
	fputs(output->written++ ? ",\n" : "{\"requests\":[\n", output->file);
	json_put_record(output, record);
}

void json_end_records(const struct output *output)
{
	fputs(output->written ? "\n]" : "{\"requests\":[]", output->file);
}

void json_put_runs(FILE *file, const struct totals *totals)
{
	fputs(",\n\"runs\":[", file);
	for (size_t i = 0; i < totals->run_count; i++) {
		fputs(i ? ",\n" : "", file);
		json_put_run(file, totals->runs[i]);
	}
	fputc(']', file);
}

static void document_end(struct output *output, const struct totals *totals)
{
	FILE *file = output->file;

	json_end_records(output);
	json_put_runs(file, totals);
	fputs(",\n\"summary\":", file);
	put_summary(file, totals->summary);
	fputs(",\n\"handovers\":", file);
	json_put_handovers(output, totals->summary);
	fputs(",\n\"findings\":", file);
	json_put_findings(file, totals);
	fputs(",\n\"groups\":[", file);
	json_put_groups(file, totals, ",\n");
	fputs("],\n\"slo\":", file);
	json_put_objectives(file, totals);
	fputs(",\n\"profile\":", file);
	json_put_profile(file, totals->profile);
	fputs("}\n", file);
}

static void line_record(struct output *output, const struct record *record)
{
	json_put_record(output, record);
	fputc('\n', output->file);
}

static void lines_end(struct output *output, const struct totals *totals)
{
	if (totals)
		json_put_groups(output->file, totals, "\n");
}

const struct format json_format = { "json", true, document_record, document_end };
const struct format jsonl_format = { "jsonl", false, line_record, lines_end };
