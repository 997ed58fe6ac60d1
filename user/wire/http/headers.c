/* Gathers the parts of an HTTP head that ttft uses, and checks traceparent. */
#include "wire/http/headers.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

#define TRACE_ID_DIGITS 32
#define SPAN_ID_DIGITS 16
#define HEX "0123456789abcdef"

static const char *const names[HEADERS] = {
	[HEADER_REQUEST_ID] = "x-request-id",
	[HEADER_TRACEPARENT] = "traceparent",
	[HEADER_CONTENT_TYPE] = "content-type",
	[HEADER_CONTENT_ENCODING] = "content-encoding",
	[HEADER_CONTENT_LENGTH] = "content-length",
	[HEADER_METHOD] = ":method",
	[HEADER_STATUS] = ":status",
	[HEADER_GRPC_STATUS] = "grpc-status",
};

static bool add(struct head *head, struct head_text *to, const char *data, size_t size)
{
	head->bytes += size;
	if (to && !to->whole) {
		size_t fits = MIN(size, sizeof(to->text) - 1 - to->size);

		memcpy(to->text + to->size, data, fits);
		to->size += fits;
	}
	return head->bytes <= MAX_HEAD_BYTES;
}

bool head_add_target(struct head *head, const char *data, size_t size)
{
	size_t path_size = 0;

	while (path_size < size && data[path_size] != '?' && data[path_size] != '#')
		path_size++;
	add(head, &head->target, data, path_size);
	head->target.whole |= path_size < size;
	return add(head, NULL, data, size - path_size);
}

bool head_add_name(struct head *head, const char *data, size_t size)
{
	return add(head, &head->name, data, size);
}

static struct head_text *current_value(struct head *head)
{
	for (size_t i = 0; i < HEADERS; i++)
		if (!strcasecmp(head->name.text, names[i]))
			return &head->values[i];
	return NULL;
}

bool head_add_value(struct head *head, const char *data, size_t size)
{
	return add(head, current_value(head), data, size);
}

void head_end_header(struct head *head)
{
	struct head_text *value = current_value(head);

	if (value) {
		while (value->size && strchr(" \t", value->text[value->size - 1]))
			value->text[--value->size] = '\0';
		value->whole = true;
	}
	head->name = (struct head_text){};
}

const char *head_path(struct head *head)
{
	char *path = head->target.text, *scheme_end = strstr(path, "://");

	if (head->target.size > 1 && path[head->target.size - 1] == '/')
		path[--head->target.size] = '\0';
	/* The authority of an absolute target may hold a password. */
	return *path != '/' && scheme_end ? strchrnul(scheme_end + 3, '/') : path;
}

const char *head_value(const struct head *head, enum header header)
{
	return head->values[header].size ? head->values[header].text : NULL;
}

int64_t head_number(const struct head *head, enum header header)
{
	const struct head_text *value = &head->values[header];

	if (!value->size || value->size > 9 || strspn(value->text, "0123456789") != value->size)
		return UNKNOWN;
	return strtol(value->text, NULL, 10);
}

const char *head_trace_id(const struct head *head, char to[33])
{
	const char *id = head->values[HEADER_TRACEPARENT].text + strlen("00-");

	if (id[-1] != '-' || strspn(id, HEX) != TRACE_ID_DIGITS || id[TRACE_ID_DIGITS] != '-' ||
	    strspn(id, "0") == TRACE_ID_DIGITS)
		return NULL;
	return text_copy(to, TRACE_ID_DIGITS + 1, id, TRACE_ID_DIGITS);
}

const char *head_parent_id(const struct head *head, char to[20])
{
	const char *id = head->values[HEADER_TRACEPARENT].text + strlen("00--") + TRACE_ID_DIGITS;
	char trace_id[TRACE_ID_DIGITS + 1];

	if (!head_trace_id(head, trace_id) || strspn(id, HEX) != SPAN_ID_DIGITS ||
	    id[SPAN_ID_DIGITS] != '-' || strspn(id + SPAN_ID_DIGITS + 1, HEX) != 2 ||
	    strspn(id, "0") == SPAN_ID_DIGITS)
		return NULL;
	return text_copy(to, 20, id, SPAN_ID_DIGITS + strlen("-01"));
}
