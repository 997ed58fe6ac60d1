/* Compares a server-sent event with the one before it. */
#include "wire/codec/sse_pattern.h"

#include <string.h>

#define FIELD "data: "
#define EVENT_END "\n\n"

static bool skip(const char **at, const char *end, const char *wanted, size_t size)
{
	if ((size_t)(end - *at) < size || memcmp(*at, wanted, size) != 0)
		return false;
	*at += size;
	return true;
}

/* Skips a string's contents. Fails on an empty string, and on escapes that need a closer look. */
static bool skip_string(const char **at, const char *end)
{
	const char *start = *at, *next = start;

	while (end - next >= 2 && *next != '"' && (unsigned char)*next >= ' ') {
		if (*next == '\\' && (!next[1] || !strchr("\"\\/bfnrt", next[1])))
			return false;
		next += *next == '\\' ? 2 : 1;
	}
	*at = next;
	return next > start;
}

size_t pattern_match(const struct pattern *pattern, const char *text, const char *at, size_t size)
{
	const char *start = at, *end = at + size;

	if (pattern->end && skip(&at, end, FIELD, strlen(FIELD)) &&
	    skip(&at, end, text, pattern->start) && skip_string(&at, end) &&
	    skip(&at, end, text + pattern->end, pattern->size - pattern->end) &&
	    skip(&at, end, EVENT_END, strlen(EVENT_END)))
		return at - start;
	return 0;
}
