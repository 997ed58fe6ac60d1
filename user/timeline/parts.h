/*
 * The parts of TTFT. TTFT is the sum of its components, such as the queue, and a component can be
 * the sum of smaller parts, such as the socket wait. The summary, the waterfall, the profile, the
 * HTML page, the Perfetto trace and the OTLP spans all take their parts from the one table here.
 *
 * To add a part, give it a field in record.h, add its row here, and compute it in split/times.c.
 */
#pragma once

#include "timeline/record.h"

/* How the waterfall of a request draws a part. */
enum part_shape {
	PART_SUM,	/* not drawn, because its own parts are */
	PART_SHARE,	/* not drawn, because it is scattered over its component's time */
	PART_OPTIONAL,	/* one stretch of time, which many requests do not have */
	PART_REQUIRED,	/* one stretch of time; if it is null, ttft missed an event */
	PART_REMAINDER, /* drawn in place of the first required part that is null, or else last */
};

/* The processes that a request waits for in a part. --profile counts their samples in that part. */
enum part_worker {
	BY_NONE = 0,
	BY_FRONT_END = 1 << 0, /* the process that read the request */
	BY_RELAY = 1 << 1,     /* the processes that every output passes through */
	BY_ENGINE = 1 << 2,
};

/*
 * The rows are in the order in which a request goes through them, and a component comes just before
 * its first part. The columns are those of struct ttft_part.
 */
/* clang-format off */
#define TTFT_PARTS(X) \
	X(PROXY_REQUEST,  PROXY_REQUEST, SUM,      BY_NONE,      NULL) \
	X(PROXY_OWN,      PROXY_REQUEST, OPTIONAL, BY_NONE,      "in a proxy, before it forwarded them") \
	X(PROXY_CALLS,    PROXY_REQUEST, OPTIONAL, BY_NONE,      "in a proxy's calls to other services") \
	X(PROXY_RETRY,    PROXY_REQUEST, OPTIONAL, BY_NONE,      "on attempts that failed") \
	X(NETWORK,        NETWORK,      SUM,       BY_NONE,      NULL) \
	X(UPLOAD,         NETWORK,      OPTIONAL,  BY_NONE,      "uploading the request") \
	X(QUEUE,          QUEUE,        SUM,       BY_NONE,      NULL) \
	X(SOCKET_WAIT,    QUEUE,        OPTIONAL,  BY_FRONT_END, "unread in the server's socket") \
	X(FRONTEND,       FRONTEND,     SUM,       BY_NONE,      NULL) \
	X(PREPROCESS,     FRONTEND,     REQUIRED,  BY_FRONT_END, "in the front end, before the engine") \
	X(ENGINE_WAIT,    QUEUE,        REQUIRED,  BY_ENGINE,    "waiting for the engine") \
	X(DEFERRED,       QUEUE,        OPTIONAL,  BY_ENGINE,    "passed over by the engine") \
	X(PREFILL,        PREFILL,      REQUIRED,  BY_ENGINE,    "in prefill") \
	X(PREFILL_OWN,    PREFILL,      SHARE,     BY_NONE,      NULL) \
	X(PREFILL_OTHERS, PREFILL,      SHARE,     BY_NONE,      NULL) \
	X(PREFILL_IDLE,   PREFILL,      SHARE,     BY_NONE,      NULL) \
	X(FIRST_SAMPLE,   FIRST_SAMPLE, OPTIONAL,  BY_ENGINE,    "sampling the first token") \
	X(WITHHELD,       WITHHELD,     OPTIONAL,  BY_ENGINE,    "on tokens that the client never saw") \
	X(POSTPROCESS,    FRONTEND,     REQUIRED,  BY_FRONT_END | BY_RELAY, \
	  "in the front end, after the engine") \
	X(TRANSMIT,       NETWORK,      OPTIONAL,  BY_NONE,      "with the first token held by TCP") \
	X(RTT,            NETWORK,      OPTIONAL,  BY_NONE,      "on the network's round trip") \
	X(UNATTRIBUTED,   UNATTRIBUTED, REMAINDER, BY_FRONT_END | BY_ENGINE, \
	  "where ttft could not see") \
	X(BETWEEN,        BETWEEN,      OPTIONAL,  BY_NONE,      "between the hops that were traced") \
	X(PROXY_REPLY,    PROXY_REPLY,  OPTIONAL,  BY_NONE,      "in a proxy, on the first token's way back")
/* clang-format on */

struct ttft_part {
	enum field field;
	enum field component; /* the same as field, for a component */
	enum part_shape shape;
	unsigned int workers; /* bits of enum part_worker */
	const char *phrase;   /* completes "The slowest spent 71% of that time ...", or is NULL */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): each is one term of a sum */
#define COUNT_PART(field, component, shape, workers, phrase) +1
#define COUNT_PROFILED_PART(field, component, shape, workers, phrase) +((workers) != BY_NONE)
/* NOLINTEND(bugprone-macro-parentheses) */
enum { SPLIT_ROWS = 0 TTFT_PARTS(COUNT_PART), PROFILED_PARTS = 0 TTFT_PARTS(COUNT_PROFILED_PART) };

/* The rows as they are above, in the order of time. */
extern const struct ttft_part ttft_parts[SPLIT_ROWS];
/* The same rows in the order in which reports list them: each component, and then its parts. */
extern const struct ttft_part *const split_rows;

static inline bool part_is_component(const struct ttft_part *part)
{
	return part->field == part->component;
}

/* Whether only a record that was joined from several hops has this part: see analysis/hops.h. */
static inline bool part_spans_hops(const struct ttft_part *part)
{
	return part->component >= F_PROXY_REQUEST;
}
