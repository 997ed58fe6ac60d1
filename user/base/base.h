/* Units, the null integer and checked allocation, which every module uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

#define NS_PER_US INT64_C(1000)
#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)

/* The null value of an int64_t. It is less than any other, so MAX() prefers a known value. */
#define UNKNOWN INT64_MIN

static inline bool known(int64_t value)
{
	return value != UNKNOWN;
}

/* These exit if memory runs out. Every table is bounded, so ttft does not try to recover. */
void *xzalloc(size_t size);
void *xrealloc(void *memory, size_t size);
/* Returns NULL for NULL. */
char *xstrdup(const char *text);
/* Frees *slot, and puts a copy of text there. */
void replace_string(char **slot, const char *text);
