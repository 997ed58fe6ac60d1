/*
 * What every output format shares: where it writes, the results that it gets, and its hooks.
 *
 * Each format has a folder: text/ (tables for people, CSV and folded stacks), json/, html/ and
 * perfetto/. export/ sends records to Prometheus and OTLP. The files beside this one are the
 * interfaces of single commands, and helpers that several formats use. The helpers call no format.
 */
#pragma once

#include <stdio.h>

#include "analysis/groups.h"
#include "analysis/hops.h"
#include "analysis/incidents.h"
#include "analysis/profile.h"
#include "analysis/tenants.h"
#include "diagnose/advisor.h"
#include "output/capture_names.h"

#define SLOWEST_ROWS 5
#define TABLE_ROW_BYTES 320

enum listing { LIST_NONE, LIST_SLOWEST, LIST_ALL };

/* Set file, colour and listing, and optionally columns and filter. Leave the rest zero. */
struct output {
	FILE *file;
	bool colour, is_live;
	int width;		     /* of the terminal that has the live view, or 0 */
	enum listing listing;	     /* only the table treats LIST_SLOWEST differently */
	const enum field *columns;   /* ends with FIELDS; NULL for a request's fields */
	const struct filter *filter; /* or NULL; every record given has passed it */

	void *state;	 /* private to the format; end() or discard() frees it */
	int64_t written; /* the rows written so far */
	size_t slowest_count;
	struct slow_row {
		int64_t ttft_us;
		char text[TABLE_ROW_BYTES];
	} slowest[SLOWEST_ROWS];
};

/* The results of a whole run, or of several replayed captures. */
struct totals {
	const struct summary *summary;
	const struct run *const *runs;
	size_t run_count;
	const struct profile *profile; /* these three may be NULL */
	const struct groups *groups;
	const struct attainment *attainment;
	struct capture_names captures;
	int64_t filtered_out; /* requests that are in no figure, since a filter rejected them */
	const struct advisor *advisor; /* these four may be NULL too */
	const struct hops *hops;
	const struct tenants *tenants;
	const struct incidents *incidents;
};

struct format {
	const char *name;
	bool has_summary; /* if not, a session prints the summary on standard error */
	void (*record)(struct output *output, const struct record *record);
	void (*end)(struct output *output, const struct totals *totals);
	/* Optional hooks for raw events. Their context is the output. */
	struct watcher watcher;
	/* Optional. Called in place of end() after a failure, or if there was no run. */
	void (*discard)(struct output *output);
	bool is_binary;
	/* Optional. Gets every record before record() does, even one that is not to be listed. */
	void (*any_record)(struct output *output, const struct record *record);
};

/* NULL if no format has that name. */
const struct format *format_named(const char *name);
#define FORMAT_NAMES "table, json, jsonl, csv, html, perfetto or folded"

extern const struct format table_format, json_format, jsonl_format, csv_format, html_format,
	perfetto_format, folded_format;

/* Whether the format lists records and groups as rows of fields. */
static inline bool format_has_records(const struct format *format)
{
	return format == &table_format || format == &json_format || format == &jsonl_format ||
	       format == &csv_format;
}

/* The field in that column, or FIELDS after the last column. */
static inline enum field column_at(const struct output *output, size_t index)
{
	return output->columns ? output->columns[index] : index < REQUEST_FIELDS ? index : FIELDS;
}
