/* Keeps the target and a few headers of an HTTP message's head, from a parser's fragments. */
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
	HEADER_TENANT, /* any of the names that heads_keep_tenant() was given */
	HEADERS
};

struct head_text {
	uint16_t size;
	bool whole; /* it has ended, and later fragments are ignored */
	char text[MAX_KEPT_HEADER_BYTES + 1];
};

/* Starts as all zeros for each message. */
struct head {
	size_t bytes;
	uint64_t rest_of_tenant; /* a hash of what did not fit, since long API keys begin alike */
	bool has_gaps;		 /* some of its headers could not be read */
	struct head_text target, name;	  /* name is that of the header being read */
	struct head_text values[HEADERS]; /* of the first header of each name */
};

/* Takes names that end with NULL, and that must last. It holds for every head from then on. */
void heads_keep_tenant(const char *const *wanted);

/* These return false once the head is longer than MAX_HEAD_BYTES. */
bool head_add_target(struct head *head, const char *data, size_t size);
bool head_add_name(struct head *head, const char *data, size_t size);
bool head_add_value(struct head *head, const char *data, size_t size);
void head_end_header(struct head *head);

/* The target without its scheme, authority, query or trailing slash. */
const char *head_path(struct head *head);
/* NULL if the header is absent or empty. */
const char *head_value(const struct head *head, enum header header);
/* UNKNOWN unless the header's value is one to nine digits. */
int64_t head_number(const struct head *head, enum header header);
/* The trace id of a well-formed traceparent header, as 32 hex digits, or NULL. */
const char *head_trace_id(const struct head *head, char to[33]);
/* The rest of that header: the caller's span id, a dash and the flags. Or NULL. */
const char *head_parent_id(const struct head *head, char to[20]);
