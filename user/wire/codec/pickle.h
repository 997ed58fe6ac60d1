/*
 * Reads Python's pickles of protocol 4 and 5. It imports nothing and calls nothing: an object is
 * only its class's name, its arguments and its state.
 */
#pragma once

#include "wire/codec/value.h"

/* Whether the data starts like such a pickle. It takes at least three bytes to tell. */
bool pickle_begins(const char *data, size_t size);
/* Returns the pickle's size, or 0 if it is malformed or too large. Free the tree in both cases. */
size_t pickle_read(struct tree *tree, const char *data, size_t size);

/* The number of items in a list or an array.array, or else UNKNOWN. */
int64_t pickle_length(struct value sequence);
/* The number of items in an array.array of integers, from its type code and its size. */
int64_t pickle_array_length(char type_code, size_t bytes);
