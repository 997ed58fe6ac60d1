/* Pairs a client's requests with a server's. A pair that is not sure is not made. */
#pragma once

#include "base/buffer.h"
#include "timeline/record.h"

#define MAX_SIGHTINGS (2 * 1024 * 1024) /* on each side */

enum match { MATCH_NONE, MATCH_ID, MATCH_NUMBER, MATCH_ORDER, MATCHES };

/* One side's view of a request. */
struct sighting {
	char *id, *request_id, *response_id;
	int source;	  /* its capture, or its run in a client's file */
	int64_t start_us; /* on any clock */
	int64_t unix_ns, prompt_tokens, output_tokens;
	int64_t ttft_us, rtt_us, transmit_us;
	int64_t delay_us, backlog_us, dns_us, connect_us, tls_us;
	enum outcome outcome;
	bool is_estimate;	   /* its TTFT */
	bool has_estimated_output; /* that count is shown, but says nothing of a match */
	enum match match;
	struct sighting *partner;
};

/* All zeros has none. */
struct pairs {
	struct buffer sides[SIDES]; /* struct sighting, as they were given */
	/* The client named its requests with a prefix and their places, and kept neither. */
	bool is_numbered;
};

/* start_us may be UNKNOWN. False past the limit. */
bool pairs_add(struct pairs *pairs, const struct record *record, int source, int64_t start_us);
void pairs_join(struct pairs *pairs);
void pairs_free(struct pairs *pairs);

/* Makes a record with the fields of compare. Either may be NULL, and they must outlast it. */
void pair_record(const struct sighting *client, const struct sighting *server,
		 struct record *record);
/* Those fields, up to FIELDS. */
extern const enum field pair_columns[];
