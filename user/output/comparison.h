/* The output of ttft compare. Its pairs of requests are records, which any format can write. */
#pragma once

#include "analysis/gap.h"
#include "output/output.h"

#define CAP_CAVEAT_BYTES 128

struct compared {
	const struct gap *gap;
	struct totals servers;
	const char *client;   /* the tool that wrote the client's file, or NULL */
	const char *caveat;   /* how that tool's TTFT differs from ttft's, or NULL */
	int64_t client_cap;   /* see pairs_client_cap() */
	bool is_quick_client; /* the client is known to read each token at once */
};

void table_pair(struct output *output, const struct record *record);
void table_comparison(const struct output *output, const struct compared *comparison);
/* Call this after json_format has taken the records, in place of its end(). */
void json_comparison(struct output *output, const struct compared *comparison);
/* Call this after html_format has taken the records, in place of its end(). */
void html_comparison(struct output *output, const struct compared *comparison);

/*
 * Sentences that the text and the HTML page share: how many requests matched, and where the gap is.
 */
void put_matches(FILE *file, const struct compared *comparison);
void put_gap_verdict(FILE *file, const struct compared *comparison);

/* Says that the client may queue before it sends. NULL if there is no sign of that. */
static inline const char *cap_caveat(char to[CAP_CAVEAT_BYTES], const struct compared *comparison)
{
	snprintf(to, CAP_CAVEAT_BYTES,
		 "The client never had more than %lld in flight, and may queue before it sends.",
		 (long long)comparison->client_cap);
	return comparison->client_cap ? to : NULL;
}
