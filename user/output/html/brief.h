/* A request's explanation, cut down to what the page draws. Its size has a small bound. */
#pragma once

#include "output/html/names.h"
#include "output/json/writer.h"

#define MAX_BRIEF_BLOCKERS 8

/* The steps that a request waited through, or those that computed its prompt. */
struct brief_steps {
	int64_t count, longest_us;
	int64_t running, waiting, kv_usage_ppm, deferred; /* the peaks, or UNKNOWN */
	struct buffer pieces; /* each is one step, or a run of steps too short to draw apart */
};

/* Counts of the blockers that were cut from a list. */
struct brief_cuts {
	int64_t blockers, fellow_decoders;
};

struct brief {
	struct record record;
	struct server_key server;
	struct explanation explanation; /* with no steps, and only its first blockers */
	struct brief_steps waited, own;
	struct brief_cuts cuts, stream_cuts;
};

/* The record must still have its context. Returns the work that it took, counted in blockers. */
size_t brief_build(struct brief *brief, const struct record *record);
/* As explanation_take_other(). */
void brief_take_other(struct brief *brief, const struct record *other);
void brief_name_blockers(struct brief *brief, struct lru_map *names);
/* Adds members to the object that is open. */
void brief_put_members(struct json *json, const struct brief *brief);
void brief_free(struct brief *brief);
