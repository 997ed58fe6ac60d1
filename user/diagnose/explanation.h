/* All that one request waited through, and who and what else was there. */
#pragma once

#include "timeline/record.h"
#include "timeline/steps.h"
#include "diagnose/blame.h"

#define MAX_BLOCKERS 4096

/* How a blocker delayed the request. Each kind has a row in blocker_kinds. */
enum blocker_kind {
	AS_THROTTLE,
	AS_COMPILER,
	AS_HTTP_CALL,
	AS_FRONT_END, /* the front end had it in hand, and did nothing else */
	AS_STALL,
	AS_PREPROCESS,
	AS_ABANDONED,
	AS_PREFILL,
	AS_SHARED_PREFILL,
	AS_DECODE,
	AS_SHARED_DECODE,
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
extern const char *const blocker_kind_names[BLOCKER_KINDS];

/* Times count from the request's start_time. */
struct blocker {
	enum blocker_kind kind;
	int64_t from_us, until_us;
	int64_t held_us;	 /* for how much of the request's wait it was there */
	int64_t exchange, group; /* as a record has them, or 0 */
	int64_t tokens, bytes;	 /* of its prompt that were computed, and of its body; or UNKNOWN */
	int64_t sequences;	 /* its jobs in that role: several with n>1 or a list; or UNKNOWN */
	bool is_estimate;
	char name[INTERVAL_NAME_BYTES];
	char *id, *request_id; /* once its record has been met */
};

struct explanation_step {
	int64_t from_us, until_us;		/* the first is cut at the request's submission */
	int64_t running, waiting, kv_usage_ppm; /* as it left them */
	bool is_own;
	struct step_details details;
};

/* All zeros is empty. */
struct explanation {
	struct blame blame;
	struct buffer steps, blockers;
};

/* Replaces it with that of a record that a handler has just been given. */
void explanation_build(struct explanation *explanation, const struct record *record);
/* Learns what it can from another record of the same capture. */
void explanation_take_other(struct explanation *explanation, const struct record *record,
			    const struct record *other);
/* Puts the blockers that matter most first. */
void explanation_sort(struct explanation *explanation);
void explanation_free(struct explanation *explanation);
