/* Reads a user's JSON file. It may hold one value or many, be gzipped, and be UTF-8 or UTF-16. */
#pragma once

#include <json-c/json.h>

#include "base/base.h"

#define MAX_DOCUMENT_BYTES (1024 * MIB)

/*
 * Is called for each value in the file, or for each item if the value is a list. The value is valid
 * only during the call. place is for messages, such as "line 3". Returns 0 or a logged error.
 */
typedef int document_handler(void *context, struct json_object *value, const char *place);

/* The path "-" is standard input. For messages, name is the file and kind is what it should be. */
int documents_read(const char *path, const char *name, const char *kind, document_handler *handler,
		   void *context);

/* These accept NULL and values of any type. A path is keys joined by dots. */
struct json_object *document_at(struct json_object *value, const char *path);
const char *document_text(struct json_object *value);
/* Returns NAN unless the value is a finite number. */
double document_number(struct json_object *value);
size_t document_length(struct json_object *array);
struct json_object *document_item(struct json_object *array, size_t index);
