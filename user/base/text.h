/* String helpers, UTF-8, and making untrusted strings safe to print. */
#pragma once

#include <string.h>

#include "base/base.h"

#define REPLACEMENT_CHARACTER 0xfffd
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static inline bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

bool ends_with(const char *text, const char *suffix);
/* Copies as many of size bytes as fit, adds a NUL, and returns `to`. */
char *text_copy(char *to, size_t capacity, const char *from, size_t size);

/* Reads one character and steps past it. A bad byte gives REPLACEMENT_CHARACTER. */
uint32_t utf8_next(const char **text);
/* Writes one to four bytes, and returns how many. */
size_t utf8_put(char *to, uint32_t character);

/* True for characters that command a terminal or reorder a line. */
bool is_control(uint32_t character);
/* Copies what fits as valid UTF-8, with '?' for each control character. Returns `to`. */
char *text_for_terminal(char *to, size_t capacity, const char *text);

/* The ending of a regular English noun that follows this count. */
static inline const char *plural(int64_t count)
{
	return count == 1 ? "" : "s";
}
