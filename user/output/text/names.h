/* Shortens the names of C++ functions and kernels to fit a column. */
#pragma once

#include <stddef.h>

/*
 * Drops template arguments, the innermost first, until the name fits. `to` must have room for the
 * whole name. Returns to.
 */
const char *shorten_name(char *to, const char *name, size_t columns);
