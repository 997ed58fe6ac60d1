/*
 * Estimates how long the server kept a request's first tokens back, as a tool parser or a stop
 * string makes it do.
 *
 * The sign is that the engine had given several outputs before the first token was written. But a
 * stalled front end looks the same. So the time counts as withheld only from a moment at which the
 * front end is known to have been running: it wrote another request's token from a later step, or
 * it answered this request's first output with a preamble, which is a stream event that has no
 * token.
 */
#pragma once

#include "base/base.h"

struct jobs;
struct request;

/* The part of a request that withheld.c writes. */
struct withheld {
	int64_t ns, tokens;	 /* 0 if none are known to have been withheld */
	bool is_possible;	 /* some may have been, so the times around them are estimates */
	int64_t preamble_ns;	 /* the first preamble that followed an output, or UNKNOWN */
	int64_t preamble_lag_ns; /* how long after that output it came */
};

/* The part of a front end that withheld.c writes. */
struct write_progress {
	int64_t caught_up_ns; /* the newest stamp whose token it has surely written */
};

#define NOTHING_WITHHELD ((struct withheld){ .preamble_ns = UNKNOWN })
#define NO_WRITE_PROGRESS ((struct write_progress){ UNKNOWN })

/* A stream event with no token was written, before the request's first token. */
void withheld_take_preamble(struct request *request, int64_t now_ns, const struct jobs *jobs);
/* A token of the request's first choice was written, and has been counted in request->chunks. */
void withheld_take_token(struct request *request, bool is_first);
/* The request was joined only at its end, when the evidence had gone. */
void withheld_note_late_join(struct request *request);
/* The request's outputs were misread. */
void withheld_discard(struct request *request);
