/*
 * The record of one request: what ttft reports about it.
 *
 * RECORD_FIELDS is the one list of its fields. JSON, CSV, --where, --by, the HTML page, Perfetto
 * and OTLP all read that list, so a new field needs a row there and the code that sets it in
 * split/. A field that is a part of TTFT also needs a row in parts.h.
 */
#pragma once

#include "capture/event.h"
#include "timeline/cache/miss.h"
#include "timeline/forwarding.h"
#include "timeline/unsplit.h"

enum field_kind {
	KIND_TEXT,
	KIND_COUNT,
	KIND_FLAG,
	KIND_DURATION, /* kept in microseconds, and shown in milliseconds */
	KIND_TIME,     /* Unix nanoseconds */
	KIND_NAMES,    /* the list of the fields that are estimates */
};

/*
 * The names and their order are released, so add a new field at the end. Each row gives F_<ID>, the
 * index into struct record. The name of a DURATION must end in "_ms".
 */
#define RECORD_FIELDS(X) \
	X(ID, "id", TEXT) \
	X(REQUEST_ID, "request_id", TEXT) \
	X(RESPONSE_ID, "response_id", TEXT) \
	X(ENGINE_REQUEST_ID, "engine_request_id", TEXT) \
	X(TRACE_ID, "trace_id", TEXT) \
	X(START_TIME, "start_time", TIME) \
	X(SIDE, "side", TEXT) \
	X(HOST, "host", TEXT) \
	X(POD, "pod", TEXT) \
	X(CONTAINER, "container", TEXT) \
	X(PID, "pid", COUNT) \
	X(PEER, "peer", TEXT) \
	X(ENGINE, "engine", TEXT) \
	X(DP_RANK, "dp_rank", COUNT) \
	X(ROLE, "role", TEXT) \
	X(PATH, "path", TEXT) \
	X(MODEL, "model", TEXT) \
	X(STREAM, "stream", FLAG) \
	X(REQUEST_BYTES, "request_bytes", COUNT) \
	X(PROMPT_TOKENS, "prompt_tokens", COUNT) \
	X(CACHED_TOKENS, "cached_tokens", COUNT) \
	X(OUTPUT_TOKENS, "output_tokens", COUNT) \
	X(HTTP_STATUS, "http_status", COUNT) \
	X(FINISH_REASON, "finish_reason", TEXT) \
	X(PREEMPTIONS, "preemptions", COUNT) \
	X(OUTCOME, "outcome", TEXT) \
	X(TTFT, "ttft_ms", DURATION) \
	X(SERVER_TTFT, "server_ttft_ms", DURATION) \
	X(FIRST_BYTE, "first_byte_ms", DURATION) \
	X(FIRST_ANSWER, "first_answer_ms", DURATION) \
	X(WAITED, "waited_ms", DURATION) \
	X(TOTAL, "total_ms", DURATION) \
	X(TPOT, "tpot_ms", DURATION) \
	X(MAX_ITL, "max_itl_ms", DURATION) \
	X(NETWORK, "network_ms", DURATION) \
	X(QUEUE, "queue_ms", DURATION) \
	X(FRONTEND, "frontend_ms", DURATION) \
	X(PREFILL, "prefill_ms", DURATION) \
	X(FIRST_SAMPLE, "first_sample_ms", DURATION) \
	X(WITHHELD, "withheld_ms", DURATION) \
	X(UNATTRIBUTED, "unattributed_ms", DURATION) \
	X(UPLOAD, "upload_ms", DURATION) \
	X(TRANSMIT, "transmit_ms", DURATION) \
	X(RTT, "rtt_ms", DURATION) \
	X(SOCKET_WAIT, "socket_wait_ms", DURATION) \
	X(ENGINE_WAIT, "engine_wait_ms", DURATION) \
	X(DEFERRED, "deferred_ms", DURATION) \
	X(DEFERRED_REASON, "deferred_reason", TEXT) \
	X(PREPROCESS, "preprocess_ms", DURATION) \
	X(POSTPROCESS, "postprocess_ms", DURATION) \
	X(PREFILL_OWN, "prefill_own_ms", DURATION) \
	X(PREFILL_OTHERS, "prefill_others_ms", DURATION) \
	X(PREFILL_IDLE, "prefill_idle_ms", DURATION) \
	X(GPU_PREFILL, "gpu_prefill_ms", DURATION) \
	X(GPU_SAMPLE, "gpu_sample_ms", DURATION) \
	X(GPU_DECODE, "gpu_decode_ms", DURATION) \
	X(BACKLOG, "backlog_ms", DURATION) \
	X(DNS, "dns_ms", DURATION) \
	X(CONNECT, "connect_ms", DURATION) \
	X(TLS, "tls_ms", DURATION) \
	X(CLIENT_DELAY, "client_delay_ms", DURATION) \
	X(ESTIMATED, "estimated", NAMES) \
	X(EVENTS_LOST, "events_lost", FLAG) \
	X(JOIN, "join", TEXT) \
	X(PLANNED_TTFT, "planned_ttft_ms", DURATION) \
	X(ASKED_PROMPT_TOKENS, "asked_prompt_tokens", COUNT) \
	X(CAUSE, "cause", TEXT) \
	X(UNSPLIT_REASON, "unsplit_reason", TEXT) \
	X(EXTERNAL_CACHED_TOKENS, "external_cached_tokens", COUNT) \
	X(ADAPTER, "adapter", TEXT) \
	X(GPU_SOURCE, "gpu_source", TEXT) \
	X(BINDING_LIMIT, "binding_limit", TEXT) \
	X(STALLED, "stalled_ms", DURATION) \
	X(CACHE_MISS_REASON, "cache_miss_reason", TEXT) \
	X(CACHE_MISS_TOKENS, "cache_miss_tokens", COUNT) \
	X(CACHE_MISS, "cache_miss_ms", DURATION) \
	X(DIVERGED_AT_TOKEN, "diverged_at_token", COUNT) \
	X(EVICTED_BY, "evicted_by", TEXT) \
	X(TENANT, "tenant", TEXT) \
	X(PEER_ADDRESS, "peer_address", TEXT) \
	X(CALLER_ID, "caller_id", TEXT) \
	X(LINK, "link", TEXT) \
	X(ATTEMPTS, "attempts", COUNT) \
	X(PROXY_REQUEST, "proxy_request_ms", DURATION) \
	X(PROXY_OWN, "proxy_own_ms", DURATION) \
	X(PROXY_CALLS, "proxy_calls_ms", DURATION) \
	X(PROXY_RETRY, "proxy_retry_ms", DURATION) \
	X(PROXY_REPLY, "proxy_reply_ms", DURATION) \
	X(BETWEEN, "between_ms", DURATION)

/* The fields that only the records of ttft compare have. */
#define PAIR_FIELDS(X) \
	X(CLIENT_ID, "client_id", TEXT) \
	X(SERVER_ID, "server_id", TEXT) \
	X(MATCH, "match", TEXT) \
	X(CLIENT_TTFT, "client_ttft_ms", DURATION) \
	X(GAP, "gap_ms", DURATION)

#define AS_FIELD_ID(id, name, kind) F_##id,
enum field { RECORD_FIELDS(AS_FIELD_ID) PAIR_FIELDS(AS_FIELD_ID) FIELDS };
#define REQUEST_FIELDS F_CLIENT_ID

struct field_info {
	const char *name;
	enum field_kind kind;
};

extern const struct field_info fields[FIELDS];
/* Returns FIELDS if no field has that name. */
enum field field_named(const char *name);

enum outcome {
	OUTCOME_OK,
	OUTCOME_NO_TOKEN,
	OUTCOME_ERROR,
	OUTCOME_ABANDONED,
	OUTCOME_UNFINISHED,
	OUTCOME_LOST,
	OUTCOMES
};

extern const char *const outcome_names[OUTCOMES];

enum side { SIDE_SERVER, SIDE_CLIENT, SIDES };

/* Each class is summarised separately, because TTFT ends at a different event in each. */
enum record_class { CLASS_STREAMED, CLASS_NOT_STREAMED, CLASS_CLIENT, CLASSES };
extern const char *const class_names[CLASSES];

struct record {
	int64_t number[FIELDS];	  /* for every kind but text; UNKNOWN is null */
	const char *text[FIELDS]; /* borrowed, and valid only while the record is handled */
	enum outcome outcome;
	enum side side;
	bool estimated[FIELDS];

	/* The members below are internal: no format writes them as fields. */
	bool has_no_http, is_from_loopback;
	bool is_counted_elsewhere; /* analysis/hops.h: another hop's record counts this request */
	bool got_no_token;	   /* even if waited_ms is unknown */
	uint32_t run_id;
	const char *parent_id;	/* from traceparent: 16 hex digits, a dash and the flags */
	const char *shared_id;	/* the id that a prefill server and a decode server share */
	enum serving_role role; /* or 0 */
	enum unsplit_reason unsplit_reason;
	struct cache_miss miss;
	struct miss_wait miss_wait;
	struct forwarding forwarding;
	int64_t port;			       /* that the request came to, or 0 */
	int64_t start_ns;		       /* start_time, on the clock of the events */
	int64_t exchange, group;	       /* the ids by which intervals refer to it, or 0 */
	const struct blame *blame;	       /* what delayed it most, or NULL */
	const struct blame *stream_blame;      /* what stalled its stream most, or NULL */
	const struct request_context *context; /* for explanation_build(), or NULL */
	const struct pace *pace;	       /* the same: the engine's slow steps */

	/* analysis/hops.h sets these, for a request that was seen at more than one hop. */
	const struct hop_path *path; /* its hops, or NULL */
	const struct record *joined; /* the whole request, if this is the record that counts it */
};

#define RECORD_ID_BYTES 32
/* An exchange below 0 is that of a request with no HTTP. */
void record_id_of(char id[RECORD_ID_BYTES], uint32_t run_id, int64_t exchange);
/* Makes every field null. */
void record_clear(struct record *record);
/*
 * Makes `kept` a copy of `record` that owns its texts, and has no blame or context. `kept` must be
 * all zeros or an earlier copy, which is freed. Pass a NULL record just to free it.
 */
void record_keep(struct record *kept, const struct record *record);
/* Whether that is its own id, or that of its request, its reply, its job or its trace. */
bool record_has_id(const struct record *record, const char *id);
bool record_is_null(const struct record *record, enum field field);

/* What a summary counts for this record: the whole request, or NULL if another hop's record has it.
 */
static inline const struct record *record_whole(const struct record *record)
{
	return record->is_counted_elsewhere ? NULL : record->joined ?: record;
}

static inline enum record_class record_class_of(const struct record *record)
{
	if (record->side == SIDE_CLIENT)
		return CLASS_CLIENT;
	return record->number[F_STREAM] == 1 || (!known(record->number[F_STREAM]) &&
						 !known(record->number[F_TTFT])) ?
		       CLASS_STREAMED :
		       CLASS_NOT_STREAMED;
}
