/* A group of --by or --interval as one flat row, so that JSON and CSV have the same columns. */
#pragma once

#include "analysis/groups.h"

#define COLUMN_NAME_BYTES 64
/* The start time, two columns for each key, eight about the requests, and then the times. */
#define MAX_GROUP_COLUMNS (1 + 2 * MAX_GROUP_FIELDS + 8 + GROUP_ROWS * (PERCENTILES + 1))

struct group_columns {
	size_t count;
	struct group_column {
		char name[COLUMN_NAME_BYTES];
		enum field_kind kind;
		const char *text; /* for KIND_TEXT; may be NULL */
		int64_t number;	  /* for the other kinds; may be UNKNOWN */
	} all[MAX_GROUP_COLUMNS];
};

/* Every group of one run has the same columns. The texts point into the group. */
void group_columns_fill(struct group_columns *columns, const struct groups *groups,
			const struct record_group *group);
