/* Files of JSON that users bring: one value or many, perhaps gzipped, in UTF-8 or UTF-16. */
#pragma once

#include <json-c/json.h>

#include "base/base.h"

#define MAX_DOCUMENT_BYTES (1024 * MIB)

/*
 * The items of a list come one by one. Each lasts only for the call. place is for messages, such as
 * "line 3". Returns 0, or an error that it has logged.
 */
typedef int document_handler(void *context, struct json_object *value, const char *place);

/* "-" is standard input. name stands for path in messages, and kind says what it should be. */
int documents_read(const char *path, const char *name, const char *kind, document_handler *handler,
		   void *context);

/* These take NULL, and values of any type. A path is keys with dots between. */
struct json_object *document_at(struct json_object *value, const char *path);
const char *document_text(struct json_object *value);
/* NAN unless it is a finite number. */
double document_number(struct json_object *value);
size_t document_length(struct json_object *array);
struct json_object *document_item(struct json_object *array, size_t index);
