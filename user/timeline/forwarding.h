/*
 * Ties a request that a proxy has read to the upstream calls that the proxy made for it, and parts
 * the proxy's time. Both are in one capture, so they have one clock. analysis/hops.h goes on from
 * there to the captures of the other hops.
 *
 * The final call is the one whose reply the proxy passed on. It is sought when the proxy writes the
 * first token, or when the request ends without one, among the calls that began in between:
 *
 * 1. The call whose reply has the same id. Proxies pass that id on.
 * 2. The call with the same X-Request-Id, or with a reply id that the request's begins with.
 * 3. Failing both, a call of the same size if there is one, and of those the first to have its
 *    token, or the one that ended with the request. This link is only inferred. A request with no
 *    token leaves alone a call that outlived it, if another request could have made that call.
 *
 * The request's other calls share an id with the final one, or failed before it with the same size.
 * One that failed is a retried attempt, and one that succeeded may have been a prefill.
 *
 * A side call, such as one to a tokenizer or a guardrail, has no id. The longest that fits between
 * the request's arrival and its first call is taken as its own, so that time is an estimate.
 */
#pragma once

#include "capture/event.h"

#define MAX_OTHER_CALLS 6

/* What a proxy did with one request. All zeros means that no call of its was seen. */
struct forwarding {
	int64_t final_call, other_calls[MAX_OTHER_CALLS]; /* their exchanges, or 0 */
	/*
	 * These follow one another, from the request's first byte to the first token's writing. A
	 * proxy may forward a request that is still coming in, and upload_ns then ends early.
	 * earlier_ns is for calls that succeeded. upstream_ns ends when the final call's token
	 * reached the proxy's kernel, or that call ended. With no token, reply_ns is UNKNOWN.
	 */
	int64_t upload_ns, own_ns, side_calls_ns, retry_ns, earlier_ns, upstream_ns, reply_ns;
	/* The earlier request whose prompt begins this one's for longest, or 0. */
	int64_t parent;
	double shared_share; /* of this prompt */
	int32_t attempts;
	bool is_inferred, retries_are_inferred;
	bool is_call; /* this is itself a call, which a proxy made while it had a request open */
	bool was_passed_on; /* this call was found to be a final one before its record was made */
};

/* All zeros is empty. */
struct forwarder {
	struct upstream_call *unclaimed, *by_id; /* the first is a list, oldest first */
	struct side_call *side_calls;		 /* a ring, or NULL until the first */
	int64_t unclaimed_count, side_call_count;
	int64_t open_inbound;
	uint64_t keeps_ids; /* a bit for each path on which the proxy has passed a reply's id on */
};

struct request;

void forwarder_free(struct forwarder *forwarder);
/* Takes a request of either side that has just been opened. */
void forwarder_open(struct forwarder *forwarder, struct request *request);
/* Takes an EVENT_IDENTITY that the request has just taken. */
void forwarder_identify(struct forwarder *forwarder, struct request *request);
void forwarder_take_side_call(struct forwarder *forwarder, const struct event *event);
/* Fills in request->forwarding, unless that is done. `open` is the table of open requests. */
void forwarder_link(struct forwarder *forwarder, struct request *request,
		    const struct request *open);
/* Takes a request that is about to be freed. */
void forwarder_close(struct forwarder *forwarder, struct request *request);
/* Forgets the calls that began before that time. */
void forwarder_release_older(struct forwarder *forwarder, int64_t time_ns);
