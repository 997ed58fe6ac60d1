/* Pairs a client's requests with a server's, for `ttft compare`. matching.h explains how. */
#pragma once

#include "base/buffer.h"
#include "timeline/record.h"

#define MAX_SIGHTINGS (2 * 1024 * 1024) /* on each side */

enum match { MATCH_NONE, MATCH_ID, MATCH_NUMBER, MATCH_ORDER, MATCHES };

/* A sighting is what one side, the client or the server, recorded of a request. */
struct sighting {
	char *id, *request_id, *response_id;
	int source;	  /* which capture it came from, or which run in a client's file */
	uint32_t hop;	  /* its hop_ref, or 0: see hops/table.h */
	int64_t start_us; /* on its own host's clock */
	int64_t unix_ns, prompt_tokens, output_tokens;
	int64_t ttft_us, total_us, rtt_us, transmit_us;
	int64_t proxy_request_us, proxy_reply_us;
	int64_t delay_us, backlog_us, dns_us, connect_us, tls_us;
	enum outcome outcome;
	bool ends_at_proxy;	   /* the server behind the last proxy was not traced */
	bool is_estimate;	   /* the TTFT is an estimate */
	bool has_estimated_output; /* output_tokens is an estimate, so it is not used to match */
	enum match match;
	struct sighting *partner;
};

/* All zeros is empty. */
struct pairs {
	struct buffer sides[SIDES]; /* struct sighting, in the order in which they were added */
	/* The client's request ids were a prefix and a count, but its results do not hold them. */
	bool is_numbered;
	bool have_one_clock; /* both sides were traced on one host */
};

/*
 * Takes a client's record, or that of the outermost hop that served a request. `start_us` may be
 * UNKNOWN. Returns false past MAX_SIGHTINGS.
 */
bool pairs_add(struct pairs *pairs, const struct record *record, int source, int64_t start_us);
void pairs_join(struct pairs *pairs);
/*
 * If the client sent each request as soon as another had ended, and so never had more than some
 * number in flight: that number. Otherwise 0.
 */
int64_t pairs_client_cap(const struct pairs *pairs);
void pairs_free(struct pairs *pairs);

/* Makes one of compare's records. Either sighting may be NULL. The record borrows their strings. */
void pair_record(const struct sighting *client, const struct sighting *server,
		 struct record *record);
/* The fields of such a record. The list ends with FIELDS. */
extern const enum field pair_columns[];
