/* JSON lines, and one JSON document with the records, the runs and the summary. */
#include <inttypes.h>
#include <math.h>

#include "analysis/kernels.h"
#include "base/text.h"
#include "output/output.h"

#define TOP_KERNELS 20

static void put_text(FILE *file, const char *text)
{
	if (!text) {
		fputs("null", file);
		return;
	}
	fputc('"', file);
	while (*text) {
		uint32_t character = utf8_next(&text);
		char bytes[4];

		if (character == '"' || character == '\\')
			fputc('\\', file);
		if (is_control(character))
			fprintf(file, "\\u%04x", character);
		else
			fwrite(bytes, 1, utf8_put(bytes, character), file);
	}
	fputc('"', file);
}

/* before is the "{" or "," that precedes the member. */
static void put_key(FILE *file, char before, const char *key)
{
	fputc(before, file);
	put_text(file, key);
	fputc(':', file);
}

static void text_member(FILE *file, char before, const char *key, const char *text)
{
	put_key(file, before, key);
	put_text(file, text);
}

static void number_member(FILE *file, char before, const char *key, enum field_kind kind,
			  int64_t number)
{
	const char *quote = kind == KIND_TIME ? "\"" : "";

	put_key(file, before, key);
	if (!known(number)) {
		fputs("null", file);
		return;
	}
	fputs(quote, file);
	put_number(file, kind, number);
	fputs(quote, file);
}

static void put_record(FILE *file, const struct record *record)
{
	for (enum field field = 0; field < FIELDS; field++) {
		const struct field_info *info = &fields[field];
		char before = field ? ',' : '{';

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

static void put_run(FILE *file, const struct run *run)
{
	static const char *const schedulings[] = { "sync", "async", "deep" };
	bool has_scheduling = run->scheduling >= 0 && run->scheduling <= SCHEDULING_DEEP;
	const char *separator = "";
	char text[NOTE_TEXT_BYTES];

	text_member(file, '{', "ttft_version", run->ttft_version);
	text_member(file, ',', "host", run->host);
	text_member(file, ',', "kernel", run->kernel);
	text_member(file, ',', "probes", run->probes);
	text_member(file, ',', "engine", run->engine);
	text_member(file, ',', "engine_version", run->engine_version);
	text_member(file, ',', "scheduling", has_scheduling ? schedulings[run->scheduling] : NULL);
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
		put_text(file, run->labels[i].key);
		fputc(':', file);
		put_text(file, run->labels[i].value);
	}
	fputs("},\"warnings\":[", file);
	for (enum note note = 0; note < NOTES; note++) {
		if (notes_text(&run->notes, note, text)) {
			fputs(separator, file);
			put_text(file, text);
			separator = ",";
		}
	}
	fputc(']', file);
	gpu_member(file, &run->gpu);
	fputc('}', file);
}

static void put_distribution(FILE *file, const struct distribution *distribution)
{
	char key[8];

	number_member(file, '{', "count", KIND_COUNT, distribution->count);
	number_member(file, ',', "estimates", KIND_COUNT, distribution->estimates);
	for (size_t i = 0; i < PERCENTILES; i++) {
		snprintf(key, sizeof(key), "p%d", percentiles[i]);
		number_member(file, ',', key, KIND_DURATION, distribution->percentile_us[i]);
	}
	number_member(file, ',', "max", KIND_DURATION, distribution->max_us);
	put_key(file, ',', "slowest_share");
	if (isnan(distribution->slow_share))
		fputs("null}", file);
	else
		fprintf(file, "%.4f}", distribution->slow_share);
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
		put_key(file, ',', fields[summary_field(row)].name);
		put_distribution(file, &population->rows[row]);
	}
	fputc('}', file);
}

static void put_summary(FILE *file, const struct summary *summary)
{
	number_member(file, '{', "requests", KIND_COUNT, summary->requests);
	put_key(file, ',', "outcomes");
	for (size_t i = 0; i < OUTCOMES; i++)
		number_member(file, i ? ',' : '{', outcome_names[i], KIND_COUNT,
			      summary->outcomes[i]);
	fputc('}', file);
	number_member(file, ',', "untimed", KIND_COUNT, summary->untimed);
	number_member(file, ',', "without_token", KIND_COUNT, summary->waiters);
	number_member(file, ',', "longest_waited_ms", KIND_DURATION,
		      summary->waiters ? summary->longest_wait_us : UNKNOWN);
	population_member(file, "streamed", &summary->streamed);
	population_member(file, "not_streamed", &summary->not_streamed);
	fputc('}', file);
}

static void document_record(struct output *output, const struct record *record)
{
	fputs(output->written++ ? ",\n" : "{\"requests\":[\n", output->file);
	put_record(output->file, record);
}

static void document_end(struct output *output, const struct totals *totals)
{
	FILE *file = output->file;

	fputs(output->written ? "\n],\n\"runs\":[" : "{\"requests\":[],\n\"runs\":[", file);
	for (size_t i = 0; i < totals->run_count; i++) {
		fputs(i ? ",\n" : "", file);
		put_run(file, totals->runs[i]);
	}
	fputs("],\n\"summary\":", file);
	put_summary(file, totals->summary);
	fputs("}\n", file);
}

static void line_record(struct output *output, const struct record *record)
{
	put_record(output->file, record);
	fputc('\n', output->file);
}

const struct format json_format = { "json", true, document_record, document_end };
const struct format jsonl_format = { "jsonl", false, line_record };
