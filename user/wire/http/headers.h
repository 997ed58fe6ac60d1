/* The little that ttft keeps of an HTTP message's head, gathered from the parser's fragments. */
#pragma once

#include "base/base.h"

#define MAX_HEAD_BYTES (256 * KIB)
#define MAX_KEPT_HEADER_BYTES 256

enum header {
	HEADER_REQUEST_ID,
	HEADER_TRACEPARENT,
	HEADER_CONTENT_TYPE,
	HEADER_CONTENT_ENCODING,
	HEADER_CONTENT_LENGTH,
	HEADER_METHOD,
	HEADER_STATUS,
	HEADER_GRPC_STATUS,
	HEADERS
};

struct head_text {
	uint16_t size;
	bool whole;
	char text[MAX_KEPT_HEADER_BYTES + 1];
};

/* All zeros before a message. */
struct head {
	size_t bytes;
	bool has_gaps; /* some of its headers could not be read */
	struct head_text target, name;
	struct head_text values[HEADERS]; /* of the first header of each name */
};

/* These return false once the head is over its limit. */
bool head_add_target(struct head *head, const char *data, size_t size);
bool head_add_name(struct head *head, const char *data, size_t size);
bool head_add_value(struct head *head, const char *data, size_t size);
void head_end_header(struct head *head);

/* Without scheme, authority, query or a trailing slash. */
const char *head_path(struct head *head);
/* NULL if it is absent or empty. */
const char *head_value(const struct head *head, enum header header);
/* UNKNOWN unless it is a few digits. */
int64_t head_number(const struct head *head, enum header header);
/* The 32 hex digits of a well-formed traceparent, or NULL. */
const char *head_trace_id(const struct head *head, char to[33]);
/* What follows those: the caller's span id, a dash and its flags. Or NULL. */
const char *head_parent_id(const struct head *head, char to[20]);
