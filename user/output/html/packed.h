/* Packs the bulk of a page's data: as JSON that is deflated, and then in base64. */
#pragma once

#include "output/json/writer.h"

/*
 * Opens a file for one JSON value. It becomes an array of strings under that key, which unpack() in
 * page/records.js reads. Close the file before writing more to `json`. NULL if memory ran out.
 */
FILE *packed_open(struct json *json, const char *key);
