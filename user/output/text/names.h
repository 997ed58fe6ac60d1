#pragma once

#include <stddef.h>

/*
 * Drops template arguments from a C++ name until it fits, the innermost before the rest. There must
 * be room for the whole name. Returns to.
 */
const char *shorten_name(char *to, const char *name, size_t columns);
