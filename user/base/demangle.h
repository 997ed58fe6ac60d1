/* Turns mangled C++ symbols into readable names. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Writes as much of the name as fits, without its parameters. False if it is not a C++ symbol. */
bool demangle(char *to, size_t capacity, const char *name);
