/*
 * What `ttft explain` shows of one request: the engine's steps that it waited through, and its
 * blockers. A blocker is another request, or an event on the host, that overlapped the wait and may
 * have added to it. Blockers overlap each other, so their times do not add up.
 */
#pragma once

#include "diagnose/blame.h"
#include "diagnose/service_rows.h"
#include "timeline/record.h"
#include "timeline/steps.h"

#define MAX_BLOCKERS 4096
/* A blocker that delayed the request by less is left out. */
#define LEAST_HELD_NS NS_PER_MS

/* How a blocker delayed the request. Each kind has a row in blocker_kinds. */
enum blocker_kind {
	BLOCKER_THROTTLE,
	BLOCKER_COMPILER,
	BLOCKER_HTTP_CALL,
	BLOCKER_FRONT_END, /* a request that the front end handled while it served no other */
	BLOCKER_STALL,	   /* the same, with no known culprit */
	BLOCKER_PREPROCESS,
	BLOCKER_ABANDONED,
	BLOCKER_PREFILL,	/* prefilled while the request waited */
	BLOCKER_SHARED_PREFILL, /* prefilled in the request's own steps */
	BLOCKER_DECODE,		/* held a slot while the batch had no room */
	BLOCKER_SHARED_DECODE,	/* decoded in the request's own steps */
	BLOCKER_KV_CACHE,	/* ran, and so held blocks, while the KV cache had no room */
	BLOCKER_PINNED,		/* had ended without freeing its blocks */
	BLOCKER_ADAPTER,	/* held an adapter slot */
	BLOCKER_SLOW_STEPS,
	BLOCKER_COSTLY,	      /* a request that made the steps slow */
	BLOCKER_ADAPTER_LOAD, /* a request whose adapter was loaded */
	BLOCKER_PREEMPTION,
	BLOCKER_KINDS
};

struct blocker_kind_row {
	const char *role; /* in JSON, so it must not change */
	/* For people. It follows the blocker's id, or comes before the blocker's name. */
	const char *phrase;
	/*
	 * Blockers are listed by tier, the lowest first. A decoding request is only one of many in
	 * its step, so it comes after every blocker that had a resource to itself.
	 */
	int tier;
	int priority; /* of two in a tier that delayed the request equally, the lower comes first */
};

extern const struct blocker_kind_row blocker_kinds[BLOCKER_KINDS];

/* Times count from the start_time of the request that is explained. */
struct blocker {
	enum blocker_kind kind;
	int64_t from_us, until_us;
	int64_t held_us;	 /* how much of the request's wait it overlapped */
	int64_t exchange, group; /* these identify the blocker's record, or are 0 */
	int64_t tokens, bytes;	 /* its uncached prompt tokens and body size, or UNKNOWN */
	int64_t sequences;	 /* its jobs in this role, or UNKNOWN */
	bool is_estimate;
	char name[INTERVAL_NAME_BYTES]; /* of a compiler or an HTTP call */
	/* These are NULL until explanation_take_other() is given its record. */
	char *id, *request_id, *tenant, *model;
};

struct explanation_step {
	int64_t from_us, until_us;		/* cut to begin at the request's submission */
	int64_t running, waiting, kv_usage_ppm; /* at the end of the step */
	bool is_own;				/* the request's prompt was computed in this step */
	struct step_details details;
};

/* All zeros is empty. */
struct explanation {
	struct blame blame;
	struct buffer steps, blockers; /* of struct explanation_step, and of struct blocker */
	struct service_rows services;
	/* What stalled its stream, after the first token. */
	struct blame stream_blame;
	struct buffer stream_blockers;
};

/* Appends a blocker. Returns NULL if the delay is too short to show, or the list is full. */
struct blocker *blockers_add(struct buffer *blockers, const struct record *record,
			     enum blocker_kind kind, int64_t from_ns, int64_t until_ns,
			     int64_t held_ns);

void blocker_free(struct blocker *blocker);

/* Replaces the explanation. The record must still have its context. */
void explanation_build(struct explanation *explanation, const struct record *record);
/* Takes another record of the same capture, which may name a blocker or be a blocker itself. */
void explanation_take_other(struct explanation *explanation, const struct record *record,
			    const struct record *other);
/* Puts the blockers that matter most first. */
void explanation_sort(struct explanation *explanation);
void explanation_free(struct explanation *explanation);
