/* The formats in which results are written. */
#pragma once

#include <stdio.h>

#include "analysis/groups.h"
#include "analysis/profile.h"
#include "output/capture_names.h"

#define SLOWEST_ROWS 5
#define TABLE_ROW_BYTES 320

enum listing { LIST_NONE, LIST_SLOWEST, LIST_ALL };

/* Set the first three and perhaps the columns, and leave the rest zero. */
struct output {
	FILE *file;
	bool colour;
	enum listing listing;	     /* only the table tells the slowest from all */
	const enum field *columns;   /* up to FIELDS; NULL for those of a request */
	const struct filter *filter; /* or NULL; records have already passed it */

	void *state; /* the format's own, which its end() frees */
	int64_t written;
	size_t slowest_count;
	struct slow_row {
		int64_t ttft_us;
		char text[TABLE_ROW_BYTES];
	} slowest[SLOWEST_ROWS];
};

struct totals {
	const struct summary *summary;
	const struct run *const *runs;
	size_t run_count;
	const struct profile *profile; /* these three may be NULL */
	const struct groups *groups;
	const struct attainment *attainment;
	struct capture_names captures;
};

struct format {
	const char *name;
	bool has_summary;
	void (*record)(struct output *output, const struct record *record);
	void (*end)(struct output *output, const struct totals *totals);
	/* These are optional, and get the output as their context. */
	struct watcher watcher;
	/* For one that cannot end: after a failure, or with no run. */
	void (*discard)(struct output *output);
	bool is_binary;
};

/* NULL if there is none. */
const struct format *format_named(const char *name);
#define FORMAT_NAMES "table, json, jsonl, csv, html, perfetto or folded"

extern const struct format table_format, json_format, jsonl_format, csv_format, html_format,
	perfetto_format, folded_format;

/* Whether it is one of those that give records and groups field by field. */
static inline bool format_has_records(const struct format *format)
{
	return format == &table_format || format == &json_format || format == &jsonl_format ||
	       format == &csv_format;
}

/* FIELDS past the last. */
static inline enum field column_at(const struct output *output, size_t index)
{
	return output->columns ? output->columns[index] : index < REQUEST_FIELDS ? index : FIELDS;
}

static inline const char *plural(int64_t count)
{
	return count == 1 ? "" : "s";
}
