/*
 * Most events of a stream differ from the one before only in their token. Knowing one by that is
 * several times cheaper than parsing it.
 */
#pragma once

#include "base/base.h"

/* A condensed JSON text, and the inside of the one string in it that may vary. */
struct pattern {
	size_t start, end; /* of that string; end is 0 while there is no pattern */
	size_t size;
};

/*
 * If the bytes begin with a whole server-sent event that has the same text but for that string,
 * which is not empty, gives the event's size. Else 0, as it may for some that do.
 */
size_t pattern_match(const struct pattern *pattern, const char *text, const char *at, size_t size);
