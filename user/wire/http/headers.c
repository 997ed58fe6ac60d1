/* Gathers the parts of an HTTP head that ttft uses, and checks traceparent. */
#include "wire/http/headers.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

#define TRACE_ID_DIGITS 32
#define SPAN_ID_DIGITS 16
#define HEX "0123456789abcdef"

static const char *const *tenant_names = (const char *const[]){ NULL };
static const char *const names[HEADER_TENANT] = {
	[HEADER_REQUEST_ID] = "x-request-id",
	[HEADER_TRACEPARENT] = "traceparent",
	[HEADER_CONTENT_TYPE] = "content-type",
	[HEADER_CONTENT_ENCODING] = "content-encoding",
	[HEADER_CONTENT_LENGTH] = "content-length",
	[HEADER_METHOD] = ":method",
	[HEADER_STATUS] = ":status",
	[HEADER_GRPC_STATUS] = "grpc-status",
};

/* Returns how many of the bytes fitted. */
static size_t keep(struct head_text *to, const char *data, size_t size)
{
	size_t fits = MIN(size, sizeof(to->text) - 1 - to->size);

	memcpy(to->text + to->size, data, fits);
	to->size += fits;
	return fits;
}

static bool add(struct head *head, struct head_text *to, const char *data, size_t size)
{
	head->bytes += size;
	if (to && !to->whole)
		keep(to, data, size);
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

void heads_keep_tenant(const char *const *wanted)
{
	tenant_names = wanted;
}

static struct head_text *current_value(struct head *head)
{
	for (size_t i = 0; i < HEADER_TENANT; i++)
		if (!strcasecmp(head->name.text, names[i]))
			return &head->values[i];
	return NULL;
}

static struct head_text *current_tenant(struct head *head)
{
	for (const char *const *name = tenant_names; *name; name++)
		if (!strcasecmp(head->name.text, *name) && !head->values[HEADER_TENANT].whole)
			return &head->values[HEADER_TENANT];
	return NULL;
}

bool head_add_value(struct head *head, const char *data, size_t size)
{
	struct head_text *tenant = current_tenant(head);

	/* The hash is FNV-1a. */
	for (size_t i = tenant ? keep(tenant, data, size) : size; i < size; i++)
		head->rest_of_tenant =
			(head->rest_of_tenant ^ (unsigned char)data[i]) * UINT64_C(0x100000001b3);
	return add(head, current_value(head), data, size);
}

static void end_value(struct head_text *value)
{
	if (!value)
		return;
	while (value->size && strchr(" \t", value->text[value->size - 1]))
		value->text[--value->size] = '\0';
	value->whole = true;
}

void head_end_header(struct head *head)
{
	end_value(current_value(head));
	end_value(current_tenant(head));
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
