#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Writes as much of a C++ name as fits, without its parameters. False if it is not one. */
bool demangle(char *to, size_t capacity, const char *name);
