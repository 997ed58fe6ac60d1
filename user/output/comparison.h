/* What ttft compare writes, beside the records that the other formats already can. */
#pragma once

#include "analysis/gap.h"
#include "output/output.h"

struct compared {
	const struct gap *gap;
	struct totals servers;
	const char *client;   /* the program that made its file, or NULL for a traced one */
	const char *caveat;   /* how that program's TTFT differs from ttft's, or NULL */
	bool is_quick_client; /* it is known to have read each token at once */
};

void table_pair(struct output *output, const struct record *record);
void table_comparison(const struct output *output, const struct compared *comparison);
void json_comparison(struct output *output, const struct compared *comparison);
/* This one follows html_format's records, in place of its end(). */
void html_comparison(struct output *output, const struct compared *comparison);

/* Lines for people: how the requests were joined, and where the gap lies if there is one. */
void put_matches(FILE *file, const struct compared *comparison);
void put_gap_verdict(FILE *file, const struct compared *comparison);
