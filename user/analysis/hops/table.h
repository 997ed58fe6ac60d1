/* The hops that have been scouted, and their sources. Hops are found by any of their keys. */
#pragma once

#include "analysis/hops/source.h"
#include "timeline/record.h"

/* Past these, the oldest hops are forgotten. */
#define MAX_HOPS (4 * 1024 * 1024)
#define MAX_LIVE_HOPS 32768
#define HOPS_IN_BLOCK 1024

/* The durations of a record that a hop keeps. */
#define HOP_TIMES(X) \
	X(TTFT) \
	X(WAITED) \
	X(TOTAL) \
	X(UPLOAD) \
	X(TRANSMIT) \
	X(RTT) \
	X(CLIENT_DELAY) \
	X(SOCKET_WAIT) \
	X(PREPROCESS) \
	X(ENGINE_WAIT) \
	X(PREFILL) \
	X(FIRST_SAMPLE) \
	X(PROXY_OWN) \
	X(PROXY_CALLS) \
	X(PROXY_RETRY) \
	X(PROXY_REPLY)
#define AS_HOP_TIME(field) HOP_##field,
enum hop_time { HOP_TIMES(AS_HOP_TIME) HOP_TIME_COUNT };

enum hop_key {
	KEY_RECORD,   /* its source and its exchange */
	KEY_REPLY,    /* its reply's id */
	KEY_REQUEST,  /* its X-Request-Id */
	KEY_HANDOVER, /* the id that a prefill server shares with a decode server */
	KEY_END,      /* about when it ended: see fleet.h */
	HOP_KEYS
};

/* The texts that a proxy's hop keeps for the joined record. */
enum hop_text {
	TEXT_PEER,
	TEXT_PEER_ADDRESS,
	TEXT_TENANT,
	TEXT_REQUEST_ID,
	TEXT_TRACE_ID,
	TEXT_PARENT_ID,
	HOP_TEXTS
};

/* A hop's place in the table, from 1. 0 is none, and so is one that has been forgotten. */
typedef uint32_t hop_ref;

/* What is kept of one record: of a call that was made, or of a request that was served. */
struct hop {
	uint64_t keys[HOP_KEYS]; /* hashes, or 0 */
	struct hop_source *source;
	char *texts;		    /* one after the other, or NULL */
	int64_t exchange, start_us; /* start_us is Unix time on its own host, or UNKNOWN */
	hop_ref self, next[HOP_KEYS];
	hop_ref caller, callee;	    /* the two ends of a link between hops */
	hop_ref owner, final;	    /* a proxy's call and its request; only one call is final */
	hop_ref sibling;	    /* from the final call on, the other calls of that request */
	hop_ref partner;	    /* on the prefill server, or on the decode server */
	hop_ref parent;		    /* the request whose prompt this one goes on from */
	int32_t us[HOP_TIME_COUNT]; /* read these with hop_us() */
	int32_t prefill_call_us;    /* a proxy waited this long for a prefill server */
	int32_t port, bytes, prompt_tokens, cached_tokens, output_tokens; /* or -1 */
	float shared_share; /* of its prompt, with its parent; 0 if the parent is only a guess */
	uint8_t attempts, outcome, role;
	bool is_scouted : 1; /* if not, a proxy's request has named this call before its record */
	bool is_call : 1, is_proxys_call : 1, is_streamed : 1, runs_engine : 1, has_no_http : 1;
	bool is_from_loopback : 1, has_estimated_output : 1, was_passed_on : 1;
	bool is_fragment : 1; /* it has no link, but is surely a hop of a request that failed */
	bool reuses_id : 1, is_wanted : 1;
	bool link_is_inferred : 1; /* to its caller */
	bool final_is_inferred : 1, retries_are_inferred : 1;
	/* What a live trace did with its record, before all the other hops were known. */
	bool was_counted : 1, was_left_out : 1;
};

struct hops {
	bool is_live;
	const char *wanted_id;
	struct buffer sources; /* struct hop_source *, in the order in which they were added */
	size_t running_sources;

	struct buffer blocks; /* struct hop *; the first begins at `oldest` */
	hop_ref oldest, newest;
	struct hop_index {
		hop_ref *buckets;
		size_t size, count;
	} indexes[HOP_KEYS];

	struct buffer fresh;	 /* hop_ref: scouted, and not linked yet */
	struct buffer leftovers; /* see link.c */
	int64_t inferred_ns;
};

/* NULL for 0, or if it has been forgotten. */
static inline struct hop *hop_at(const struct hops *hops, hop_ref ref)
{
	if (ref < hops->oldest)
		return NULL;
	return ((struct hop **)hops->blocks.data)[(ref - hops->oldest) / HOPS_IN_BLOCK] +
	       (ref - hops->oldest) % HOPS_IN_BLOCK;
}

static inline struct hop *hop_follow(const struct hop *hop, size_t offset)
{
	return hop ? hop_at(hop->source->hops, *(const hop_ref *)((const char *)hop + offset)) :
		     NULL;
}

/* Follows one of the hop's references. `from` may be NULL. */
#define HOP_OF(from, member) hop_follow(from, offsetof(struct hop, member))

/* Keeps the record as a hop, which is then fresh. */
struct hop *hop_add(struct hop_source *source, const struct record *record);
struct hop *hop_find(const struct hop_source *source, int64_t exchange);
void hop_set_key(struct hop *hop, enum hop_key kind, uint64_t key);
/* Puts the hops with that key into `found`, the newest first. Returns how many, up to `most`. */
size_t hops_with_key(const struct hops *hops, enum hop_key kind, uint64_t key, struct hop **found,
		     size_t most);
void hop_table_free(struct hops *hops);

/* UNKNOWN if the hop lacks that time. */
static inline int64_t hop_us(const struct hop *hop, enum hop_time time)
{
	return hop->us[time] < 0 ? UNKNOWN : hop->us[time];
}

/* The field of a record that a time is kept from. */
enum field hop_field(enum hop_time time);
/* NULL if the hop lacks it. */
const char *hop_text(const struct hop *hop, enum hop_text text);
void hop_id(char to[RECORD_ID_BYTES], const struct hop *hop);

/* A capture that was cut short says nothing of how the request ended. */
static inline bool hop_saw_the_end(const struct hop *hop)
{
	return hop->outcome != OUTCOME_UNFINISHED && hop->outcome != OUTCOME_LOST;
}

static inline bool hop_has_failed(const struct hop *hop)
{
	return hop->us[HOP_WAITED] >= 0 || (hop->outcome == OUTCOME_ERROR && hop->us[HOP_TTFT] < 0);
}

/* A proxy's time before it sent its final call, without any call to a prefill server. */
static inline int64_t hop_proxy_request_us(const struct hop *hop)
{
	return hop->us[HOP_PROXY_OWN] < 0 ?
		       UNKNOWN :
		       (int64_t)hop->us[HOP_PROXY_OWN] + hop->us[HOP_PROXY_CALLS] +
			       hop->us[HOP_PROXY_RETRY];
}
