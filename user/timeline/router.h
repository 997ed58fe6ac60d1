/*
 * A router is a server's own process that passes each request on to one of its children, which runs
 * the engine for that request's model. ttft sees such a request twice, and makes one record of it:
 * its way in and out are the router's, and its time in the engine is the child's.
 *
 * The router forwards the body unchanged, and the child's reply too. So the two halves have the
 * same path, size, model and ids. Where the replies have no id, the child's half began after the
 * router's, and answered before it. The router's requests choose in the order in which they
 * answered, which leaves a half for each. If there was a choice, the join is only inferred.
 */
#pragma once

#include "base/lru_map.h"
#include "capture/event.h"

struct front_end;
struct jobs;
struct request;
struct request_context;

/* All zeros is a server with no router. */
struct router {
	int64_t pid;
	int64_t child_exited_ns; /* when a child last exited, or 0 */
	/* For requests whose clients left before they were forwarded: an int64_t count of each. */
	struct lru_map unforwarded;
};

/* The part of a front end that router.c writes. */
struct routed_child {
	int64_t started_ns;	  /* 0 unless it is a child that started during the trace */
	int64_t first_request_ns; /* or 0 */
	bool replaced_another, has_exited;
};

/* The part of a request that router.c writes. */
struct routing {
	int64_t other_half; /* its exchange, or 0 until the two are paired */
	bool was_tried;	    /* the router's half has looked for the child's */
	/* Of a child's half. */
	bool has_fitted; /* it fitted a request of the router's, so it came through the router */
	bool had_rival;	 /* another fitted that request too */
	bool is_recorded;
};

/* Here and below, all is the table of open requests. */

/* Takes an EVENT_SERVER, an EVENT_CHILD_LISTENS or an EVENT_CHILD_EXITED. */
void router_take(struct jobs *jobs, const struct request *all, const struct event *event);
/* Takes a request that has just been opened. */
void router_note_request(const struct request *request);
void router_free(struct router *router);

/* A request at the router that this may be the child's half of, and must wait for; or NULL. */
struct request *router_other_half(const struct router *router, struct request *all,
				  const struct request *request);
/* For a request whose record is being made: the child's half, or NULL. */
struct request *router_claim_half(struct router *router, struct request *all,
				  struct request *request);
/* For the same: whether this is the child's half of a request that has had its record. */
bool router_was_recorded(struct router *router, const struct request *request);

/* The whole request, which borrows from both halves. */
struct request router_combine(const struct request *outer, const struct request *inner);
/* Notes in the context for how long the router held the request while its child started. */
void router_find_loading(const struct request *outer, const struct request *inner,
			 struct request_context *context);
