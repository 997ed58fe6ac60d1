/* Encodes OTLP spans. */
#include "output/export/otlp_spans.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "analysis/waterfall.h"
#include "base/text.h"
#include "output/export/conventions.h"
#include "output/protobuf_writer.h"

#define TRACE_ID_BYTES 16
#define SPAN_ID_BYTES 8
#define NAME_BYTES 64

/* The protobuf field numbers, one message to an enum. */
enum { REQUEST_RESOURCE_SPANS = 1 };
enum { RESPONSE_PARTIAL_SUCCESS = 1 };
enum { PARTIAL_SUCCESS_REJECTED = 1 };
enum { RESOURCE_SPANS_RESOURCE = 1, RESOURCE_SPANS_SCOPE_SPANS };
enum { RESOURCE_ATTRIBUTES = 1 };
enum { SCOPE_SPANS_SCOPE = 1, SCOPE_SPANS_SPANS };
enum { SCOPE_NAME = 1, SCOPE_VERSION };
enum { PAIR_KEY = 1, PAIR_VALUE };
enum { VALUE_STRING = 1, VALUE_BOOL, VALUE_INT, VALUE_DOUBLE, VALUE_ARRAY };
enum { ARRAY_VALUES = 1 };
enum { STATUS_CODE = 3 };
enum {
	SPAN_TRACE_ID = 1,
	SPAN_ID,
	SPAN_PARENT_ID = 4,
	SPAN_NAME,
	SPAN_KIND,
	SPAN_START,
	SPAN_END,
	SPAN_ATTRIBUTES,
	SPAN_STATUS = 15,
};

enum { SPAN_KIND_INTERNAL = 1, SPAN_KIND_SERVER };
enum { STATUS_CODE_ERROR = 2 };

/* The fields that OpenTelemetry has a name for. Any other is named "ttft." plus its own name. */
static const char *const conventional_names[FIELDS] = {
	[F_RESPONSE_ID] = "gen_ai.response.id",
	[F_POD] = "k8s.pod.uid",
	[F_CONTAINER] = "container.id",
	[F_ENGINE] = "gen_ai.provider.name",
	[F_PATH] = "url.path",
	[F_MODEL] = "gen_ai.request.model",
	[F_PROMPT_TOKENS] = "gen_ai.usage.input_tokens",
	[F_OUTPUT_TOKENS] = "gen_ai.usage.output_tokens",
	[F_HTTP_STATUS] = "http.response.status_code",
};

/* Turns everything appended since start into one field, by inserting a tag and a length. */
static void enclose(struct buffer *to, int field, size_t start)
{
	size_t size = to->size - start;
	char head[2 * MAX_VARINT_BYTES];

	put_varint(to, field << 3 | WIRE_BYTES);
	put_varint(to, size);

	size_t head_size = to->size - start - size;

	memcpy(head, to->data + start + size, head_size);
	memmove(to->data + start + head_size, to->data + start, size);
	memcpy(to->data + start, head, head_size);
}

/* Cleans the text, because a collector refuses a whole batch for one byte that is not UTF-8. */
static void put_text(struct buffer *to, int field, const char *text)
{
	size_t start = to->size, capacity = 3 * strlen(text) + 1;

	to->size += strlen(text_for_terminal(buffer_reserve(to, capacity), capacity, text));
	enclose(to, field, start);
}

/* Makes the value that has been appended since start into an attribute. */
static void name_value(struct buffer *to, int field, size_t start, const char *key)
{
	enclose(to, PAIR_VALUE, start);
	put_text(to, PAIR_KEY, key);
	enclose(to, field, start);
}

static void put_text_attribute(struct buffer *to, int field, const char *key, const char *text)
{
	size_t start = to->size;

	put_text(to, VALUE_STRING, text);
	name_value(to, field, start, key);
}

static void put_integer_attribute(struct buffer *to, const char *key, int kind, int64_t value)
{
	size_t start = to->size;

	put_integer(to, kind, value);
	name_value(to, SPAN_ATTRIBUTES, start, key);
}

static void put_estimated_names(struct buffer *to, const struct record *record)
{
	size_t start = to->size;

	for (enum field field = 0; field < REQUEST_FIELDS; field++) {
		size_t item = to->size;

		if (!record->estimated[field])
			continue;
		put_text(to, VALUE_STRING, fields[field].name);
		enclose(to, ARRAY_VALUES, item);
	}
	enclose(to, VALUE_ARRAY, start);
}

static void put_field(struct buffer *to, const struct record *record, enum field field)
{
	enum field_kind kind = fields[field].kind;
	size_t start = to->size;
	char key[NAME_BYTES];

	if (kind == KIND_TEXT)
		put_text(to, VALUE_STRING, record->text[field]);
	else if (kind == KIND_NAMES)
		put_estimated_names(to, record);
	else if (kind == KIND_DURATION)
		put_real(to, VALUE_DOUBLE, (double)record->number[field] / 1000);
	else
		put_integer(to, kind == KIND_FLAG ? VALUE_BOOL : VALUE_INT, record->number[field]);
	snprintf(key, sizeof(key), "ttft.%s", fields[field].name);
	name_value(to, SPAN_ATTRIBUTES, start, conventional_names[field] ?: key);
}

struct ids {
	unsigned char trace[TRACE_ID_BYTES];
	unsigned char caller[SPAN_ID_BYTES], request[SPAN_ID_BYTES];
	unsigned char stretches[MAX_STRETCHES][SPAN_ID_BYTES];
};

static void read_hex(unsigned char *to, size_t size, const char *digits)
{
	for (size_t i = 0; i < size; i++)
		to[i] = strtoul((char[]){ digits[2 * i], digits[2 * i + 1], '\0' }, NULL, 16);
}

static void put_request(struct buffer *to, const struct record *record, const struct run *run,
			const struct ids *ids)
{
	int64_t start_ns = record->number[F_START_TIME];
	int64_t length_us = MAX(MAX(record->number[F_TOTAL], record_wait_us(record)), 0);
	size_t start = to->size;

	put_bytes(to, SPAN_TRACE_ID, ids->trace, TRACE_ID_BYTES);
	put_bytes(to, SPAN_ID, ids->request, SPAN_ID_BYTES);
	if (record->parent_id)
		put_bytes(to, SPAN_PARENT_ID, ids->caller, SPAN_ID_BYTES);
	/*
	 * The name omits the model, which a client chooses: back ends turn span names into metrics.
	 */
	put_text(to, SPAN_NAME, operation_of(record));
	put_integer(to, SPAN_KIND, SPAN_KIND_SERVER);
	put_fixed(to, SPAN_START, start_ns);
	put_fixed(to, SPAN_END, start_ns + length_us * NS_PER_US);
	put_text_attribute(to, SPAN_ATTRIBUTES, "gen_ai.operation.name", operation_of(record));
	if (known(run->port))
		put_integer_attribute(to, "server.port", VALUE_INT, run->port);
	for (enum field field = 0; field < REQUEST_FIELDS; field++)
		if (field != F_TRACE_ID && field != F_START_TIME && !record_is_null(record, field))
			put_field(to, record, field);
	if (is_failure(record->outcome)) {
		put_text_attribute(to, SPAN_ATTRIBUTES, "error.type",
				   outcome_names[record->outcome]);

		size_t status = to->size;

		put_integer(to, STATUS_CODE, STATUS_CODE_ERROR);
		enclose(to, SPAN_STATUS, status);
	}
	enclose(to, SCOPE_SPANS_SPANS, start);
}

/* Such as "prefill", or "queue.engine_wait" for a part. Returns to. */
static char *name_stretch(char to[NAME_BYTES], const struct stretch *stretch)
{
	const char *component = fields[stretch->component].name,
		   *part = fields[stretch->field].name;
	int unit = (int)strlen("_ms");

	snprintf(to, NAME_BYTES, part == component ? "%.*s" : "%.*s.%.*s",
		 (int)strlen(component) - unit, component, (int)strlen(part) - unit, part);
	return to;
}

static void put_stretch(struct buffer *to, const struct record *record,
			const struct stretch *stretch, const struct ids *ids, size_t index)
{
	int64_t start_ns = record->number[F_START_TIME] + stretch->from_us * NS_PER_US;
	size_t start = to->size;
	char name[NAME_BYTES];

	put_bytes(to, SPAN_TRACE_ID, ids->trace, TRACE_ID_BYTES);
	put_bytes(to, SPAN_ID, ids->stretches[index], SPAN_ID_BYTES);
	put_bytes(to, SPAN_PARENT_ID, ids->request, SPAN_ID_BYTES);
	put_text(to, SPAN_NAME, name_stretch(name, stretch));
	put_integer(to, SPAN_KIND, SPAN_KIND_INTERNAL);
	put_fixed(to, SPAN_START, start_ns);
	put_fixed(to, SPAN_END, start_ns + stretch->length_us * NS_PER_US);
	put_text_attribute(to, SPAN_ATTRIBUTES, "ttft.component", strsep(&(char *){ name }, "."));
	put_integer_attribute(to, "ttft.is_estimate", VALUE_BOOL,
			      record->estimated[stretch->field]);
	enclose(to, SCOPE_SPANS_SPANS, start);
}

int64_t spans_append(struct buffer *spans, const struct record *record, const struct run *run)
{
	struct stretch stretches[MAX_STRETCHES];
	size_t count = waterfall_of(record, stretches);
	struct ids ids = {};
	size_t ids_size = offsetof(struct ids, stretches) + count * SPAN_ID_BYTES;

	if (getrandom(&ids, ids_size, 0) != (ssize_t)ids_size)
		return 0;
	if (record->text[F_TRACE_ID])
		read_hex(ids.trace, TRACE_ID_BYTES, record->text[F_TRACE_ID]);
	if (record->parent_id)
		read_hex(ids.caller, SPAN_ID_BYTES, record->parent_id);
	put_request(spans, record, run, &ids);
	for (size_t i = 0; i < count; i++)
		put_stretch(spans, record, &stretches[i], &ids, i);
	return 1 + (int64_t)count;
}

void spans_describe(struct buffer *resource, const char *key, const char *value)
{
	put_text_attribute(resource, RESOURCE_ATTRIBUTES, key, value);
}

void spans_wrap(struct buffer *request, const struct buffer *resource, const char *version,
		const struct buffer *spans)
{
	request->size = 0;
	put_text(request, SCOPE_NAME, "ttft");
	put_text(request, SCOPE_VERSION, version);
	enclose(request, SCOPE_SPANS_SCOPE, 0);
	buffer_append(request, spans->data, spans->size);
	enclose(request, RESOURCE_SPANS_SCOPE_SPANS, 0);
	put_bytes(request, RESOURCE_SPANS_RESOURCE, resource->data, resource->size);
	enclose(request, REQUEST_RESOURCE_SPANS, 0);
}

int64_t spans_rejected(const struct buffer *response)
{
	if (!response->size)
		return 0;

	const unsigned char *bytes = (const unsigned char *)response->data;
	struct reader from = { bytes, bytes + response->size };

	/* rejected_spans is the first field of partial_success, which is the only field. */
	if (get_varint(&from) != (RESPONSE_PARTIAL_SUCCESS << 3 | WIRE_BYTES) ||
	    !get_varint(&from) ||
	    get_varint(&from) != (PARTIAL_SUCCESS_REJECTED << 3 | WIRE_VARINT))
		return 0;
	return (int64_t)(get_varint(&from) & INT64_MAX);
}
