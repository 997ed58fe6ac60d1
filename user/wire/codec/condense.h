/*
 * Condenses a JSON value of any size, as it streams by, into a small value of the same shape: long
 * strings and arrays are cut, deep containers emptied, and white space dropped. So a 50 MB request
 * costs no more memory than a short one. It does not validate the JSON; the parser in json.h does
 * that on the result.
 */
#pragma once

#include "base/buffer.h"

#define MAX_STRING_BYTES 256
#define MAX_ARRAY_ITEMS 16
#define MAX_KEPT_DEPTH 6
#define MAX_CONDENSED_BYTES (256 * KIB)

/* Set keep_depth, and leave the rest zero. */
struct condenser {
	unsigned int keep_depth; /* containers deeper than this are emptied */
	struct buffer json;	 /* the condensed text */
	bool complete;		 /* the outermost object or array has closed */
	bool too_big;

	uint64_t depth;
	uint64_t skip_depth; /* depth of the container whose other items are being dropped, or 0 */
	bool in_string, string_cut;
	int escape_left; /* characters of an escape still to come; -1 just after its backslash */
	size_t string_bytes;
	struct {
		bool is_array;
		uint8_t items;
	} open[MAX_KEPT_DEPTH + 1];
};

/* Returns how many bytes it took, which is all of them unless the value is now complete. */
size_t condense(struct condenser *condenser, const char *data, size_t size);
/* Readies the condenser for the next value, without freeing its buffer. */
void condenser_reset(struct condenser *condenser);
