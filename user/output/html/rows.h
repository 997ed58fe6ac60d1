/* The records that a page holds: all of them or, in a large run, the slowest and a sample. */
#pragma once

#include "output/json/writer.h"
#include "output/output.h"

#define MAX_SAMPLED_ROWS 100000 /* in addition to each view's slowest */

struct html_rows;

struct html_rows *html_rows_new(void);
void html_rows_free(struct html_rows *rows);
/* output gives the columns. */
void html_rows_add(struct html_rows *rows, const struct output *output,
		   const struct record *record);
/* Writes the JSON object that page/records.js reads. */
void html_rows_put(struct json *json, const char *key, const struct html_rows *rows,
		   const struct output *output);
/* Writes one record as such a row. */
void html_row_put(struct json *json, const char *key, const struct output *output,
		  const struct record *record);
