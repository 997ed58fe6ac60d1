/* Records summed up by the values of some fields, and by time. */
#pragma once

#include "analysis/objectives.h"
#include "analysis/summary.h"
#include "base/table.h"

#define MAX_GROUP_FIELDS 4
#define MAX_GROUPS 16384
/* The limit over all groups. Past it, each group keeps a uniform sample of its current size. */
#define MAX_GROUP_SAMPLES (1024 * 1024)

/* All zeros makes no groups. */
struct grouping {
	size_t count;
	enum field fields[MAX_GROUP_FIELDS];
	int64_t interval_ns;
};

/* Takes a list such as "model,prompt_tokens". On bad text, logs why and returns -EINVAL. */
int grouping_add(struct grouping *grouping, const char *names);
/* Whether that field's values go into buckets, or each into a group of its own. */
bool grouping_has_buckets(enum field field);

static inline bool grouping_is_on(const struct grouping *grouping)
{
	return grouping->count || grouping->interval_ns;
}

/* TTFT, its components and TPOT. */
#define GROUP_ROWS 9
extern const enum field group_fields[GROUP_ROWS];

struct group_key {
	const char *text;
	int64_t from, until; /* a number, and the end of its bucket */
};

struct record_group {
	int64_t start_unix_ns; /* of its interval */
	struct group_key keys[MAX_GROUP_FIELDS];
	enum record_class kind;
	bool is_rest; /* has no keys, and takes the records past MAX_GROUPS */

	int64_t requests, ok, without_token, timed, judged, good;
	int64_t causes[CAUSES];
	struct distribution rows[GROUP_ROWS];
	struct buffer samples;
	UT_hash_handle hh;
	char hash_key[];
};

/* Set the first two members, and zero the rest. */
struct groups {
	const struct grouping *grouping;
	const struct objectives *objectives;
	struct record_group *all; /* linked by hh.next; sorted by groups_finish() */
	int64_t samples;
	unsigned short random[3];
};

void groups_add(struct groups *groups, const struct record *record);
void groups_finish(struct groups *groups);
void groups_free(struct groups *groups);
/* The cause with the highest count, or CAUSE_NONE if all are 0. */
enum cause commonest_cause(const int64_t counts[CAUSES]);
