/* Keeps both sides' sightings, and makes a record of each pair. */
#include "analysis/pairs.h"

#include <stdlib.h>

#include "analysis/hops/path.h"
#include "analysis/matching.h"

/* A request follows an end if it starts this soon after. */
#define FOLLOWS_US 20000
#define LEAST_FOLLOWERS 8

const enum field pair_columns[] = {
	F_CLIENT_ID, F_SERVER_ID,     F_REQUEST_ID,    F_RESPONSE_ID,	F_START_TIME,  F_MATCH,
	F_OUTCOME,   F_PROMPT_TOKENS, F_OUTPUT_TOKENS, F_CLIENT_TTFT,	F_SERVER_TTFT, F_GAP,
	F_RTT,	     F_TRANSMIT,      F_CLIENT_DELAY,  F_BETWEEN,	F_BACKLOG,     F_DNS,
	F_CONNECT,   F_TLS,	      F_ESTIMATED,     F_PROXY_REQUEST, F_PROXY_REPLY, FIELDS,
};

static void add_us(int64_t *sum, int64_t us)
{
	if (known(us))
		*sum = MAX(*sum, 0) + us;
}

/* The server is the innermost hop, and the proxies' times are parts of the gap. */
static void look_behind_proxies(struct sighting *sighting, const struct hop_path *path)
{
	const struct hop *server = path_innermost(path);
	char id[RECORD_ID_BYTES];

	sighting->hop = path->own->self;
	sighting->rtt_us = sighting->transmit_us = UNKNOWN;
	for (size_t i = 0; i < path->count; i++) {
		add_us(&sighting->rtt_us, hop_us(path->hops[i], HOP_RTT));
		add_us(&sighting->transmit_us, hop_us(path->hops[i], HOP_TRANSMIT));
		add_us(&sighting->proxy_request_us, hop_proxy_request_us(path->hops[i]));
		add_us(&sighting->proxy_reply_us, hop_us(path->hops[i], HOP_PROXY_REPLY));
	}
	if (!known(sighting->ttft_us))
		return;
	sighting->ttft_us = hop_us(server, HOP_TTFT);
	sighting->ends_at_proxy = server->final || !known(sighting->ttft_us);
	if (sighting->ends_at_proxy) {
		sighting->ttft_us = UNKNOWN;
		return;
	}
	sighting->ttft_us -= MAX(hop_us(server, HOP_RTT), 0) + MAX(hop_us(server, HOP_TRANSMIT), 0);
	if (path->prefill_came_first)
		add_us(&sighting->ttft_us, hop_us(path->prefill, HOP_TOTAL));
	if (server->prompt_tokens >= 0)
		sighting->prompt_tokens = server->prompt_tokens;
	hop_id(id, server);
	replace_string(&sighting->id, id);
}

bool pairs_add(struct pairs *pairs, const struct record *record, int source, int64_t start_us)
{
	const int64_t *number = record->number;
	struct buffer *side = &pairs->sides[record->side];
	bool is_client = record->side == SIDE_CLIENT;

	if (ITEM_COUNT(struct sighting, side) == MAX_SIGHTINGS)
		return false;

	struct sighting sighting = {
		.id = xstrdup(record->text[F_ID]),
		.request_id = xstrdup(record->text[F_REQUEST_ID]),
		.response_id = xstrdup(record->text[F_RESPONSE_ID]),
		.source = source,
		.start_us = start_us,
		.unix_ns = number[F_START_TIME],
		.prompt_tokens = number[F_PROMPT_TOKENS],
		.output_tokens = number[F_OUTPUT_TOKENS],
		/*
		 * Without streaming the client waits for the whole reply, so the two TTFTs do not
		 * compare.
		 */
		.ttft_us = is_client		 ? number[F_TTFT] :
			   number[F_STREAM] == 1 ? number[F_SERVER_TTFT] :
						   UNKNOWN,
		.total_us = number[F_TOTAL],
		.proxy_request_us = UNKNOWN,
		.proxy_reply_us = UNKNOWN,
		.rtt_us = number[F_RTT],
		.transmit_us = number[F_TRANSMIT],
		.delay_us = number[F_CLIENT_DELAY],
		.backlog_us = number[F_BACKLOG],
		.dns_us = number[F_DNS],
		.connect_us = number[F_CONNECT],
		.tls_us = number[F_TLS],
		.outcome = record->outcome,
		.is_estimate = record->estimated[is_client ? F_TTFT : F_SERVER_TTFT],
		.has_estimated_output = record->estimated[F_OUTPUT_TOKENS],
	};

	if (!is_client && record->path && (record->path->count > 1 || record->path->own->final))
		look_behind_proxies(&sighting, record->path);
	buffer_append(side, &sighting, sizeof(sighting));
	return true;
}

void pairs_join(struct pairs *pairs)
{
	match_by_ids(pairs);
	if (pairs->is_numbered)
		match_by_numbers(pairs);
	match_by_order(pairs);
}

int64_t pairs_client_cap(const struct pairs *pairs)
{
	struct buffer starts = {}, ends = {};
	int64_t cap = 0, followers = 0;

	FOR_EACH_ITEM (const struct sighting, client, &pairs->sides[SIDE_CLIENT]) {
		if (!known(client->start_us) || !known(client->total_us))
			continue;
		buffer_append(&starts, &client->start_us, sizeof(int64_t));
		buffer_append(&ends, &(int64_t){ client->start_us + client->total_us },
			      sizeof(int64_t));
	}
	sort_values(&starts);
	sort_values(&ends);

	const int64_t *start_us = (const int64_t *)starts.data,
		      *end_us = (const int64_t *)ends.data;
	int64_t count = (int64_t)ITEM_COUNT(int64_t, &starts);

	for (int64_t started = 0, ended = 0; started < count; started++) {
		while (ended < started && end_us[ended] <= start_us[started])
			ended++;
		cap = MAX(cap, started + 1 - ended);
	}
	for (int64_t i = cap; i < count; i++)
		followers += start_us[i] - end_us[i - cap] < FOLLOWS_US;
	buffer_free(&starts);
	buffer_free(&ends);
	return cap > 1 && followers >= MAX(LEAST_FOLLOWERS, (count - cap) / 2) ? cap : 0;
}

void pairs_free(struct pairs *pairs)
{
	for (enum side side = 0; side < SIDES; side++) {
		FOR_EACH_ITEM (struct sighting, sighting, &pairs->sides[side]) {
			free(sighting->id);
			free(sighting->request_id);
			free(sighting->response_id);
		}
		buffer_free(&pairs->sides[side]);
	}
}

static void fill_shared(const struct sighting *sighting, struct record *record)
{
	int64_t *number = record->number;

	record->text[F_REQUEST_ID] = sighting->request_id ?: record->text[F_REQUEST_ID];
	record->text[F_RESPONSE_ID] = sighting->response_id ?: record->text[F_RESPONSE_ID];
	if (known(sighting->unix_ns))
		number[F_START_TIME] = sighting->unix_ns;
	if (known(sighting->prompt_tokens))
		number[F_PROMPT_TOKENS] = sighting->prompt_tokens;
	if (known(sighting->output_tokens) &&
	    !(sighting->has_estimated_output && known(number[F_OUTPUT_TOKENS]))) {
		number[F_OUTPUT_TOKENS] = sighting->output_tokens;
		record->estimated[F_OUTPUT_TOKENS] = sighting->has_estimated_output;
	}
}

void pair_record(const struct sighting *client, const struct sighting *server,
		 struct record *record)
{
	int64_t *number = record->number;
	bool *estimated = record->estimated;

	record_clear(record);
	if (client) {
		fill_shared(client, record);
		record->text[F_CLIENT_ID] = client->id;
		record->outcome = client->outcome;
		number[F_CLIENT_TTFT] = client->ttft_us;
		number[F_CLIENT_DELAY] = client->delay_us;
		number[F_BACKLOG] = client->backlog_us;
		number[F_DNS] = client->dns_us;
		number[F_CONNECT] = client->connect_us;
		number[F_TLS] = client->tls_us;
		estimated[F_CLIENT_TTFT] = client->is_estimate;
	}
	if (server) {
		fill_shared(server, record);
		record->text[F_SERVER_ID] = server->id;
		record->outcome = client ? client->outcome : server->outcome;
		number[F_SERVER_TTFT] = server->ttft_us;
		number[F_RTT] = server->rtt_us;
		number[F_TRANSMIT] = server->transmit_us;
		number[F_PROXY_REQUEST] = server->proxy_request_us;
		number[F_PROXY_REPLY] = server->proxy_reply_us;
		estimated[F_SERVER_TTFT] = server->is_estimate && known(server->ttft_us);
		estimated[F_RTT] = known(server->rtt_us);
	}
	record->text[F_OUTCOME] = outcome_names[record->outcome];
	if (client && server)
		record->text[F_MATCH] = client->match == MATCH_ID ? "exact" : "inferred";
	if (!known(number[F_CLIENT_TTFT]) || !server ||
	    !(known(server->ttft_us) || server->ends_at_proxy))
		return;
	number[F_GAP] = number[F_CLIENT_TTFT] - MAX(number[F_SERVER_TTFT], 0);
	number[F_BETWEEN] = number[F_GAP] - MAX(number[F_RTT], 0) - MAX(number[F_TRANSMIT], 0) -
			    MAX(number[F_CLIENT_DELAY], 0);
	estimated[F_GAP] =
		estimated[F_CLIENT_TTFT] || estimated[F_SERVER_TTFT] || server->ends_at_proxy;
	estimated[F_BETWEEN] = true;
}
