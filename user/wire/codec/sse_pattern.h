/*
 * A shortcut for server-sent events. Most events of a stream differ from the one before only in
 * their token's text, and comparing the rest is several times cheaper than parsing it.
 */
#pragma once

#include "base/base.h"

/* Describes the last event's condensed JSON: its size, and where the string that may vary lies. */
struct pattern {
	size_t start, end; /* of that string's contents; end is 0 while there is no pattern */
	size_t size;
};

/*
 * Returns the size of the event at `at`, if it is whole and its data equals text in all but that
 * string, which must not be empty. Otherwise returns 0, as it also does for unusual spellings.
 */
size_t pattern_match(const struct pattern *pattern, const char *text, const char *at, size_t size);
