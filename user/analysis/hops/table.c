/* Stores hops in blocks, with a chained hash table for each kind of key. */
#include "analysis/hops/table.h"

#include <stdlib.h>

#include "base/table.h"
#include "base/text.h"

#define LEAST_BUCKETS 256
#define NEAR_EXCHANGES 256

enum field hop_field(enum hop_time time)
{
#define AS_FIELD(field) F_##field,
	static const enum field all[] = { HOP_TIMES(AS_FIELD) };

	return all[time];
}

static uint64_t key_of_text(const char *text)
{
	uint64_t key = table_seed;

	if (!text)
		return 0;
	for (size_t at = 0, size = strlen(text); at < size; at += sizeof(key)) {
		uint64_t word = 0;

		memcpy(&word, text + at, MIN(size - at, sizeof(word)));
		key = table_mix(key, word) + key;
	}
	return table_mix(key, 0) ?: 1;
}

/* Records come nearly in the order of their exchanges, so those that are near share cache lines. */
static uint64_t key_of_record(const struct hop_source *source, int64_t exchange)
{
	uint64_t stretch = table_mix(table_mix(table_seed, source->number),
				     (uint64_t)exchange / NEAR_EXCHANGES);

	return stretch * NEAR_EXCHANGES + (uint64_t)exchange % NEAR_EXCHANGES ?: 1;
}

/* A front end that speaks no HTTP to its engine makes its reply's id from the engine's. */
static uint64_t key_of_reply(const struct record *record)
{
	const char *id = record->has_no_http ? record->shared_id : record->text[F_RESPONSE_ID];
	static const char *const prefixes[] = { "chatcmpl-", "cmpl-" };

	for (size_t i = 0; id && i < ARRAY_SIZE(prefixes); i++)
		if (starts_with(id, prefixes[i]))
			id += strlen(prefixes[i]);
	return key_of_text(id);
}

static void put_in_bucket(struct hop_index *index, struct hop *hop, enum hop_key kind)
{
	hop_ref *bucket = &index->buckets[hop->keys[kind] & (index->size - 1)];

	hop->next[kind] = *bucket;
	*bucket = hop->self;
	index->count++;
}

static void rebuild(struct hops *hops, enum hop_key kind, size_t size)
{
	struct hop_index *index = &hops->indexes[kind];

	free(index->buckets);
	*index = (struct hop_index){ xzalloc(size * sizeof(hop_ref)), size };
	for (hop_ref ref = hops->oldest; ref <= hops->newest; ref++)
		if (hop_at(hops, ref)->keys[kind])
			put_in_bucket(index, hop_at(hops, ref), kind);
}

void hop_set_key(struct hop *hop, enum hop_key kind, uint64_t key)
{
	struct hops *hops = hop->source->hops;
	struct hop_index *index = &hops->indexes[kind];

	if (!key)
		return;
	if (2 * index->count >= index->size)
		rebuild(hops, kind, MAX(4 * index->size, LEAST_BUCKETS));
	hop->keys[kind] = key;
	put_in_bucket(index, hop, kind);
}

size_t hops_with_key(const struct hops *hops, enum hop_key kind, uint64_t key, struct hop **found,
		     size_t most)
{
	const struct hop_index *index = &hops->indexes[kind];
	size_t count = 0;

	if (!key || !index->size)
		return 0;
	for (struct hop *hop = hop_at(hops, index->buckets[key & (index->size - 1)]);
	     hop && count < most; hop = hop_at(hops, hop->next[kind]))
		if (hop->keys[kind] == key)
			found[count++] = hop;
	return count;
}

struct hop *hop_find(const struct hop_source *source, int64_t exchange)
{
	struct hop *hop = NULL;

	hops_with_key(source->hops, KEY_RECORD, key_of_record(source, exchange), &hop, 1);
	return hop;
}

static void forget_oldest_block(struct hops *hops)
{
	struct hop *block = *(struct hop **)hops->blocks.data;

	for (struct hop *hop = block; hop < block + HOPS_IN_BLOCK; hop++) {
		free(hop->texts);
		for (enum hop_key kind = 0; kind < HOP_KEYS; kind++)
			hops->indexes[kind].count -= hop->keys[kind] != 0;
	}
	free(block);
	buffer_drop_front(&hops->blocks, sizeof(void *));
	hops->oldest += HOPS_IN_BLOCK;
}

void hop_table_free(struct hops *hops)
{
	while (hops->blocks.size)
		forget_oldest_block(hops);
	buffer_free(&hops->blocks);
	for (enum hop_key kind = 0; kind < HOP_KEYS; kind++) {
		free(hops->indexes[kind].buckets);
		hops->indexes[kind] = (struct hop_index){};
	}
	hops->fresh.size = hops->leftovers.size = 0;
	hops->oldest = 1;
	hops->newest = 0;
}

/* No hop is forgotten while a record is added, so that pointers to hops stay good. */
static void make_room(struct hops *hops)
{
	if (hops->newest > UINT32_MAX - MAX_HOPS)
		hop_table_free(hops);
	if (hops->newest + 1 - hops->oldest >= (hops->is_live ? MAX_LIVE_HOPS : MAX_HOPS))
		forget_oldest_block(hops);
}

static struct hop *find_or_add(struct hop_source *source, int64_t exchange)
{
	struct hops *hops = source->hops;
	struct hop *hop = hop_find(source, exchange);

	if (hop)
		return hop;
	if (hops->newest++ % HOPS_IN_BLOCK == 0)
		buffer_append(&hops->blocks,
			      &(struct hop *){ xzalloc(HOPS_IN_BLOCK * sizeof(struct hop)) },
			      sizeof(void *));
	hop = hop_at(hops, hops->newest);
	*hop = (struct hop){ .source = source, .exchange = exchange, .self = hops->newest };
	hop_set_key(hop, KEY_RECORD, key_of_record(source, exchange));
	return hop;
}

static int32_t narrowed(int64_t number)
{
	return (int32_t)MIN(MAX(number, -1), INT32_MAX);
}

static int32_t narrowed_us(int64_t ns)
{
	return narrowed(known(ns) ? (ns + NS_PER_US / 2) / NS_PER_US : UNKNOWN);
}

static void keep_texts(struct hop *hop, const struct record *record)
{
	const char *const texts[HOP_TEXTS] = {
		[TEXT_PEER] = record->text[F_PEER],
		[TEXT_PEER_ADDRESS] = record->text[F_PEER_ADDRESS],
		[TEXT_TENANT] = record->text[F_TENANT],
		[TEXT_REQUEST_ID] = record->text[F_REQUEST_ID],
		[TEXT_TRACE_ID] = record->text[F_TRACE_ID],
		[TEXT_PARENT_ID] = record->parent_id,
	};
	size_t size = 0;

	for (enum hop_text text = 0; text < HOP_TEXTS; text++)
		size += strlen(texts[text] ?: "") + 1;

	char *at = hop->texts = xrealloc(NULL, size);

	for (enum hop_text text = 0; text < HOP_TEXTS; text++)
		at = stpcpy(at, texts[text] ?: "") + 1;
}

const char *hop_text(const struct hop *hop, enum hop_text text)
{
	const char *at = hop->texts;

	for (; at && text; text--)
		at += strlen(at) + 1;
	return at && *at ? at : NULL;
}

void hop_id(char to[RECORD_ID_BYTES], const struct hop *hop)
{
	record_id_of(to, hop->source->run_id, hop->exchange);
}

static void keep_forwarding(struct hop *hop, const struct forwarding *forwarding)
{
	struct hop *call = find_or_add(hop->source, forwarding->final_call);
	const struct hop *parent =
		forwarding->parent ? hop_find(hop->source, forwarding->parent) : NULL;

	/* Only in a damaged capture is a call claimed twice. */
	if (call->owner)
		return;
	hop->final = call->self;
	call->owner = hop->self;
	for (size_t i = 0; i < MAX_OTHER_CALLS && forwarding->other_calls[i]; i++) {
		struct hop *other = find_or_add(hop->source, forwarding->other_calls[i]);

		if (other->owner)
			continue;
		other->owner = hop->self;
		call->sibling = other->self;
		call = other;
	}
	hop->parent = parent ? parent->self : 0;
	hop->shared_share = (float)forwarding->shared_share;
	hop->attempts = (uint8_t)MIN(forwarding->attempts, UINT8_MAX);
	hop->final_is_inferred = forwarding->is_inferred;
	hop->retries_are_inferred = forwarding->retries_are_inferred;
	hop->prefill_call_us = narrowed_us(forwarding->earlier_ns);
	hop->us[HOP_UPLOAD] = narrowed_us(forwarding->upload_ns);
	hop->us[HOP_PROXY_OWN] = narrowed_us(forwarding->own_ns);
	hop->us[HOP_PROXY_CALLS] = narrowed_us(forwarding->side_calls_ns);
	hop->us[HOP_PROXY_RETRY] = narrowed_us(forwarding->retry_ns);
	hop->us[HOP_PROXY_REPLY] = narrowed_us(forwarding->reply_ns);
}

static void describe(struct hop *hop, const struct record *record)
{
	const int64_t *number = record->number;

	for (enum hop_time time = 0; time < HOP_TIME_COUNT; time++)
		hop->us[time] = narrowed(number[hop_field(time)]);
	hop->start_us = known(number[F_START_TIME]) ? number[F_START_TIME] / NS_PER_US : UNKNOWN;
	hop->port = narrowed(record->port);
	hop->bytes = narrowed(number[F_REQUEST_BYTES]);
	hop->prompt_tokens = narrowed(number[F_PROMPT_TOKENS]);
	hop->cached_tokens = narrowed(number[F_CACHED_TOKENS]);
	hop->output_tokens = narrowed(number[F_OUTPUT_TOKENS]);
	hop->has_estimated_output = record->estimated[F_OUTPUT_TOKENS];
	hop->outcome = record->outcome;
	hop->role = record->role;
	hop->is_call = record->side == SIDE_CLIENT;
	hop->is_proxys_call = record->forwarding.is_call;
	hop->was_passed_on = record->forwarding.was_passed_on;
	hop->is_streamed = number[F_STREAM] == 1;
	hop->has_no_http = record->has_no_http;
	hop->is_from_loopback = record->is_from_loopback;
	hop->runs_engine = record->text[F_ENGINE] && !record->forwarding.final_call &&
			   record->unsplit_reason != UNSPLIT_PROXIED;
}

struct hop *hop_add(struct hop_source *source, const struct record *record)
{
	make_room(source->hops);

	struct hop *hop = find_or_add(source, record->exchange);

	/* Only a damaged capture has an exchange twice. */
	if (hop->is_scouted)
		return hop;
	hop->is_scouted = true;
	describe(hop, record);
	if (!hop->is_call && !hop->runs_engine)
		keep_texts(hop, record);
	if (record->forwarding.final_call)
		keep_forwarding(hop, &record->forwarding);
	hop_set_key(hop, KEY_REPLY, key_of_reply(record));
	hop_set_key(hop, KEY_REQUEST, key_of_text(record->text[F_REQUEST_ID]));
	if (hop->role == JOB_PREFILL || hop->role == JOB_DECODE)
		hop_set_key(hop, KEY_HANDOVER, key_of_text(record->shared_id));
	buffer_append(&source->hops->fresh, &hop->self, sizeof(hop->self));
	return hop;
}
