/* Recognises which load generator wrote a file, and reads its requests. */
#include "client/tools.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "client/documents.h"

#define WHAT_TO_GIVE \
	"a capture, or what is written by 'vllm bench serve --save-result --save-detailed', by " \
	"AIPerf with --export-level records, or by GuideLLM with --output kind=json"
#define MAX_ID_BYTES 257 /* a server's capture cuts ids to this length too */
#define US_PER_MS 1e3
#define US_PER_S 1e6

enum { VLLM, AIPERF, GUIDELLM };

static const struct tool tools[] = {
	[VLLM] = { "vllm bench serve",
		   "vllm bench serve counts from before it connects, and can stop at an event that holds no token.",
		   "run it with --save-result --save-detailed", true },
	[AIPERF] = { "AIPerf",
		     "AIPerf counts from before it connects. That time is taken out of its TTFT here, if its file gives it.",
		     "run it with --export-level records, and give profile_export.jsonl" },
	[GUIDELLM] = { "GuideLLM",
		       "GuideLLM counts from its first byte to the first token, as ttft does. It does not time connecting.",
		       "run it with --output kind=json" },
};

struct reader {
	const char *name;
	sighting_handler *handler;
	void *context;
	const struct tool *tool;
	size_t count;
	int run;
	const char *bad_number; /* the name of a member that should be a number, and is not */
};

/* Rounds. Returns UNKNOWN for NAN, a negative number, or one too large for any time or count. */
static int64_t rounded(double number)
{
	return number >= 0 && number < 4e15 ? (int64_t)(number + 0.5) : UNKNOWN;
}

static int64_t scaled(struct reader *reader, struct json_object *number, const char *name,
		      double scale)
{
	if (document_text(number))
		reader->bad_number = name;
	return rounded(document_number(number) * scale);
}

static int64_t scaled_at(struct reader *reader, struct json_object *value, const char *path,
			 double scale)
{
	return scaled(reader, document_at(value, path), path, scale);
}

/* For a figure that has another name in other releases. */
static int64_t first_known(int64_t preferred, int64_t other)
{
	return known(preferred) ? preferred : other;
}

static void emit_record(struct reader *reader, struct record *record, int64_t start_us,
			bool is_unix)
{
	char id[32], request_id[MAX_ID_BYTES], response_id[MAX_ID_BYTES];
	const char **text = record->text;

	snprintf(id, sizeof(id), "%zu", reader->count++);
	text[F_ID] = id;
	if (text[F_REQUEST_ID])
		text[F_REQUEST_ID] = text_copy(request_id, sizeof(request_id), text[F_REQUEST_ID],
					       strlen(text[F_REQUEST_ID]));
	if (text[F_RESPONSE_ID])
		text[F_RESPONSE_ID] = text_copy(response_id, sizeof(response_id),
						text[F_RESPONSE_ID], strlen(text[F_RESPONSE_ID]));
	record->side = SIDE_CLIENT;
	if (is_unix && known(start_us))
		record->number[F_START_TIME] = start_us * NS_PER_US;
	if (record->outcome == OUTCOME_ERROR)
		record->number[F_TTFT] = record->number[F_OUTPUT_TOKENS] = UNKNOWN;
	reader->handler(reader->context, record, reader->run, start_us);
}

static int64_t scaled_item(struct reader *reader, struct json_object *run, const char *list,
			   size_t index, double scale)
{
	return scaled(reader, document_item(document_at(run, list), index), list, scale);
}

static void read_vllm(struct reader *reader, struct json_object *run)
{
	reader->run++;
	for (size_t i = 0; i < document_length(document_at(run, "ttfts")); i++) {
		const char *error = document_text(document_item(document_at(run, "errors"), i));
		struct record record;

		record_clear(&record);
		record.number[F_TTFT] = scaled_item(reader, run, "ttfts", i, US_PER_S) ?: UNKNOWN;
		record.number[F_PROMPT_TOKENS] = scaled_item(reader, run, "input_lens", i, 1);
		record.number[F_OUTPUT_TOKENS] = scaled_item(reader, run, "output_lens", i, 1);
		record.outcome = (error && *error) || !known(record.number[F_TTFT]) ?
					 OUTCOME_ERROR :
					 OUTCOME_OK;
		emit_record(reader, &record,
			    scaled_item(reader, run, "start_times", i, US_PER_S) ?: UNKNOWN, false);
	}
}

/* Each of AIPerf's metrics names its own unit. */
static int64_t aiperf_us(struct reader *reader, struct json_object *metrics, const char *name)
{
	static const struct {
		const char *unit;
		double us;
	} units[] = { { "ns", 1e-3 },
		      { "us", 1 },
		      { "ms", US_PER_MS },
		      { "sec", US_PER_S },
		      { "s", US_PER_S } };
	struct json_object *metric = document_at(metrics, name);

	for (size_t i = 0; i < ARRAY_SIZE(units); i++)
		if (!strcmp(units[i].unit, document_text(document_at(metric, "unit")) ?: ""))
			return scaled(reader, document_at(metric, "value"), name, units[i].us);
	return UNKNOWN;
}

static void read_aiperf(struct reader *reader, struct json_object *line)
{
	struct json_object *metrics = document_at(line, "metrics");
	struct record record;
	int64_t *number = record.number;

	if (!strcmp(document_text(document_at(line, "metadata.benchmark_phase")) ?: "", "warmup"))
		return;
	record_clear(&record);
	record.text[F_REQUEST_ID] = document_text(document_at(line, "metadata.x_request_id"));
	number[F_TTFT] = first_known(aiperf_us(reader, metrics, "time_to_first_token"),
				     aiperf_us(reader, metrics, "ttft"));
	number[F_CONNECT] = aiperf_us(reader, metrics, "http_req_connecting") ?: UNKNOWN;
	number[F_DNS] = aiperf_us(reader, metrics, "http_req_dns_lookup") ?: UNKNOWN;
	if (known(number[F_TTFT]))
		number[F_TTFT] = MAX(
			number[F_TTFT] -
				MAX(aiperf_us(reader, metrics, "http_req_connection_overhead"), 0),
			0);
	number[F_BACKLOG] = aiperf_us(reader, metrics, "http_req_blocked") ?: UNKNOWN;
	number[F_PROMPT_TOKENS] =
		first_known(scaled_at(reader, metrics, "input_sequence_length.value", 1),
			    scaled_at(reader, metrics, "usage_prompt_tokens.value", 1));
	number[F_OUTPUT_TOKENS] = scaled_at(reader, metrics, "usage_completion_tokens.value", 1);
	/* Fall back on AIPerf's count of the reply's text, which can differ from the server's. */
	if (!known(number[F_OUTPUT_TOKENS])) {
		number[F_OUTPUT_TOKENS] =
			first_known(scaled_at(reader, metrics, "output_sequence_length.value", 1),
				    scaled_at(reader, metrics, "output_token_count.value", 1));
		record.estimated[F_OUTPUT_TOKENS] = true;
	}
	if (json_object_get_boolean(document_at(line, "metadata.was_cancelled")))
		record.outcome = OUTCOME_ABANDONED;
	else if (document_at(line, "error"))
		record.outcome = OUTCOME_ERROR;
	emit_record(reader, &record, scaled_at(reader, line, "metadata.request_start_ns", 1e-3),
		    true);
}

static void read_guidellm(struct reader *reader, struct json_object *benchmark)
{
	static const struct {
		const char *path;
		enum outcome outcome;
	} lists[] = { { "requests.successful", OUTCOME_OK },
		      { "requests.errored", OUTCOME_ERROR },
		      { "requests.incomplete", OUTCOME_ABANDONED } };

	for (size_t list = 0; list < ARRAY_SIZE(lists); list++) {
		struct json_object *requests = document_at(benchmark, lists[list].path);

		for (size_t i = 0; i < document_length(requests); i++) {
			struct json_object *request = document_item(requests, i);
			struct record record;

			record_clear(&record);
			record.outcome = lists[list].outcome;
			record.text[F_RESPONSE_ID] =
				document_text(document_at(request, "response_id"));
			record.number[F_TTFT] =
				scaled_at(reader, request, "time_to_first_token_ms", US_PER_MS);
			record.number[F_PROMPT_TOKENS] =
				scaled_at(reader, request, "prompt_tokens", 1);
			record.number[F_OUTPUT_TOKENS] =
				scaled_at(reader, request, "output_tokens", 1);
			emit_record(reader, &record,
				    first_known(scaled_at(reader, request, "request_start_time",
							  US_PER_S),
						scaled_at(reader, request, "start_time", US_PER_S)),
				    true);
		}
	}
}

/* GuideLLM 0.1 nests its benchmarks in reports. It does not say when a failed request began. */
static void read_guidellm_0_1(struct reader *reader, struct json_object *benchmark)
{
	struct json_object *results = document_at(benchmark, "results");

	for (size_t i = 0; i < document_length(results); i++) {
		struct json_object *result = document_item(results, i);
		struct record record;

		record_clear(&record);
		record.number[F_TTFT] = scaled_at(reader, result, "first_token_time", US_PER_S);
		record.number[F_PROMPT_TOKENS] = scaled_at(reader, result, "prompt_token_count", 1);
		record.number[F_OUTPUT_TOKENS] = scaled_at(reader, result, "output_token_count", 1);
		emit_record(reader, &record, scaled_at(reader, result, "start_time", US_PER_S),
			    true);
	}
}

static const struct tool *tool_of(struct json_object *value)
{
	if (document_at(value, "ttfts") ||
	    (document_at(value, "completed") && document_at(value, "model_id")))
		return &tools[VLLM];
	if (document_at(value, "metadata.request_start_ns") ||
	    document_at(value, "aiperf_version") || document_at(value, "request_latency.unit"))
		return &tools[AIPERF];
	return document_at(value, "benchmarks") ? &tools[GUIDELLM] : NULL;
}

static int take_value(void *context, struct json_object *value, const char *place)
{
	struct reader *reader = context;
	const struct tool *tool = tool_of(value);
	struct json_object *benchmarks = document_at(value, "benchmarks");

	if (!tool || (reader->tool && tool != reader->tool))
		return log_error(-EINVAL,
				 "%s holds no result that ttft knows at %s; give " WHAT_TO_GIVE,
				 reader->name, place);
	reader->tool = tool;
	if (tool == &tools[VLLM])
		read_vllm(reader, value);
	else if (tool == &tools[AIPERF] && document_at(value, "metrics"))
		read_aiperf(reader, value);
	for (size_t i = 0; i < document_length(benchmarks); i++) {
		struct json_object *benchmark = document_item(benchmarks, i);
		struct json_object *nested = document_at(benchmark, "benchmarks");

		read_guidellm(reader, benchmark);
		for (size_t j = 0; j < document_length(nested); j++)
			read_guidellm_0_1(reader, document_item(nested, j));
	}
	if (reader->bad_number)
		return log_error(
			-EINVAL,
			"%s has text for the number '%s' at %s; give the file as %s wrote it",
			reader->name, reader->bad_number, place, tool->name);
	return 0;
}

int tools_read(const char *path, const char *name, sighting_handler *handler, void *context,
	       const struct tool **tool)
{
	struct reader reader = { name, handler, context };
	int error = documents_read(path, name, WHAT_TO_GIVE, take_value, &reader);

	*tool = reader.tool;
	if (error || reader.count)
		return error;
	return log_error(-ENODATA, "%s is from %s, but has no per-request data; %s", name,
			 reader.tool->name, reader.tool->hint);
}
