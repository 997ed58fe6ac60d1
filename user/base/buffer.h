/* A growable array of bytes. All zeros is an empty buffer. */
#pragma once

#include "base/base.h"

struct buffer {
	char *data;
	size_t size;
	size_t capacity;
};

/* Returns room for size more bytes at the end. The caller adds what it wrote to buffer->size. */
char *buffer_reserve(struct buffer *buffer, size_t size);
void buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_drop_front(struct buffer *buffer, size_t size);
void buffer_free(struct buffer *buffer);

/* For a buffer that holds an array, which must not grow during the loop. */
/* NOLINTBEGIN(bugprone-macro-parentheses): one is a type, and one a declaration */
#define ITEM_COUNT(type, buffer) ((buffer)->size / sizeof(type))
#define FOR_EACH_ITEM(type, item, buffer) \
	for (type *item = (type *)(buffer)->data; \
	     item && item < (type *)((buffer)->data + (buffer)->size); item++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void buffer_append_byte(struct buffer *buffer, char byte)
{
	if (buffer->size == buffer->capacity)
		buffer_reserve(buffer, 1);
	buffer->data[buffer->size++] = byte;
}
