/*
 * Reads Python's pickles of protocol 4 and 5. It imports nothing and calls nothing: an object is
 * only its class's name, its arguments and its state.
 */
#pragma once

#include "wire/codec/value.h"

/* Whether the first bytes, of which there must be three, are those of such a pickle. */
bool pickle_begins(const char *data, size_t size);
/* Returns the pickle's size, or 0 if it is malformed or too large. Free the tree in both cases. */
size_t pickle_read(struct tree *tree, const char *data, size_t size);

/* The items in a list, or in an array of Python's; else UNKNOWN. */
int64_t pickle_length(struct value sequence);
/* The same, from such an array's type code and its size. */
int64_t pickle_array_length(char type_code, size_t bytes);
