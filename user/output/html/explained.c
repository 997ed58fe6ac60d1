/* Chooses the requests to explain, and completes their blockers from the other records. */
#include "output/html/explained.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "analysis/waterfall.h"
#include "output/html/brief.h"
#include "output/html/packed.h"
#include "output/html/ranking.h"
#include "output/html/rows.h"
#include "timeline/request_context.h"

/*
 * While a queue grows, each request is the slowest so far, and may have thousands of blockers. Once
 * so many blockers have been gone through, only the last requests of a long queue are explained.
 */
#define FREE_WORK 1000000
#define WORK_PER_RECORD 4
#define LONG_QUEUE 100

/* A request that took this long to prepare or to refuse may have held up another's preprocess. */
#define SLOW_PREPROCESS_US 10000
#define MAX_SLOW_PREPROCESSES 256

struct kept {
	struct brief brief;
	int64_t made_ns;
	int holders; /* the rankings that it is in, and the causes whose worst it is */
	struct kept *prev, *next;
};

struct html_explained {
	struct kept *all;		    /* the newest first */
	struct ranking slowest[CLASSES][2]; /* of those without a TTFT, and of those with one */
	struct ranking most_stalled;
	struct worst {
		int64_t cost_ns;
		struct kept *kept;
	} worst[CAUSES];
	int64_t records, work;

	struct lru_map names;
	struct slow_preprocess {
		struct server_key server;
		struct record record;
	} slow_preprocesses[MAX_SLOW_PREPROCESSES]; /* a ring */
	size_t slow_preprocess_count;
};

struct html_explained *html_explained_new(void)
{
	return xzalloc(sizeof(struct html_explained));
}

static void drop(struct html_explained *explained, struct kept *kept)
{
	DL_DELETE(explained->all, kept);
	brief_free(&kept->brief);
	free(kept);
}

void html_explained_free(struct html_explained *explained)
{
	while (explained->all)
		drop(explained, explained->all);
	for (size_t i = 0; i < MAX_SLOW_PREPROCESSES; i++)
		record_keep(&explained->slow_preprocesses[i].record, NULL);
	lru_map_free(&explained->names);
	free(explained);
}

/* Takes note that `kept` has the place that `old` had. `old` may be NULL. */
static void replace(struct html_explained *explained, struct kept *old, struct kept *kept)
{
	kept->holders++;
	if (old && !--old->holders)
		drop(explained, old);
}

static bool is_same_server(struct server_key one, struct server_key other)
{
	return one.address == other.address && one.first_ns == other.first_ns;
}

static bool has_slow_preprocess(const struct record *record)
{
	const int64_t *number = record->number;

	return number[number[F_HTTP_STATUS] >= 400 ? F_FIRST_BYTE : F_PREPROCESS] >=
	       SLOW_PREPROCESS_US;
}

static void name_blockers(struct html_explained *explained)
{
	for (struct kept *kept = explained->all; kept; kept = kept->next)
		brief_name_blockers(&kept->brief, &explained->names);
}

/* Only a request whose record was made after `other` arrived can have been held up by it. */
static void take_slow_preprocess(struct html_explained *explained, const struct record *other)
{
	struct slow_preprocess *slot =
		&explained->slow_preprocesses[explained->slow_preprocess_count++ %
					      MAX_SLOW_PREPROCESSES];

	slot->server = server_key_of(other);
	record_keep(&slot->record, other);
	for (struct kept *kept = explained->all; kept && kept->made_ns > other->start_ns;
	     kept = kept->next)
		if (is_same_server(kept->brief.server, slot->server))
			brief_take_other(&kept->brief, other);
}

void html_explained_take_other(struct html_explained *explained, const struct record *other)
{
	if (other->side != SIDE_SERVER)
		return;
	names_add(&explained->names, other);
	if (++explained->records % (NAMED_RECORDS / 2) == 0)
		name_blockers(explained);
	if (has_slow_preprocess(other))
		take_slow_preprocess(explained, other);
}

static struct kept *explain(struct html_explained *explained, const struct record *record)
{
	struct kept *kept = xzalloc(sizeof(*kept));
	size_t count = MIN(explained->slow_preprocess_count, MAX_SLOW_PREPROCESSES);

	kept->made_ns = record->context->jobs->now_ns;
	explained->work += (int64_t)brief_build(&kept->brief, record);
	for (size_t i = 0; i < count && has_slow_preprocess(record); i++)
		if (is_same_server(kept->brief.server, explained->slow_preprocesses[i].server))
			brief_take_other(&kept->brief, &explained->slow_preprocesses[i].record);
	brief_name_blockers(&kept->brief, &explained->names);
	DL_PREPEND(explained->all, kept);
	return kept;
}

/* Whether to save the work, because a long queue of slower requests is still to come. */
static bool can_pass_over(const struct html_explained *explained, const struct record *record)
{
	const struct request_context *context = record->context;
	const struct jobs *jobs = context->jobs;
	const struct job *oldest = jobs->oldest_without_token;

	return explained->work > FREE_WORK + WORK_PER_RECORD * explained->records &&
	       jobs->in_stage[JOB_HAS_NO_TOKEN] >= LONG_QUEUE && oldest &&
	       context_has_engine(context) &&
	       jobs->now_ns - oldest->submitted_ns >
		       context->marks[SAMPLED] - context->marks[SUBMITTED];
}

/* Whether the blame, which may be NULL, costs more than that many times its cause's worst. */
static bool beats_worst(const struct html_explained *explained, const struct blame *blame,
			int times)
{
	return blame && blame->ns > times * explained->worst[blame->cause].cost_ns;
}

static void hold_if_worst(struct html_explained *explained, const struct blame *blame,
			  struct kept *kept)
{
	if (!beats_worst(explained, blame, 1))
		return;
	replace(explained, explained->worst[blame->cause].kept, kept);
	explained->worst[blame->cause] = (struct worst){ blame->ns, kept };
}

void html_explained_add(struct html_explained *explained, const struct record *record)
{
	int64_t wait_us = record_wait_us(record), stalled_us = record->number[F_STALLED];

	if (!record->context || record->side != SIDE_SERVER || wait_us <= 0)
		return;

	struct ranking *slowest =
		&explained->slowest[record_class_of(record)][known(record->number[F_TTFT])];
	bool is_slow = ranking_admits(slowest, wait_us);
	bool is_stalled = stalled_us > 0 && ranking_admits(&explained->most_stalled, stalled_us);
	bool is_wanted = can_pass_over(explained, record) ?
				 beats_worst(explained, record->blame, 2) :
				 is_slow || is_stalled || beats_worst(explained, record->blame, 1);

	if (!is_wanted && !beats_worst(explained, record->stream_blame, 1))
		return;

	struct kept *kept = explain(explained, record);

	if (is_slow)
		replace(explained, ranking_add(slowest, (struct ranked){ wait_us, kept }), kept);
	if (is_stalled)
		replace(explained,
			ranking_add(&explained->most_stalled, (struct ranked){ stalled_us, kept }),
			kept);
	hold_if_worst(explained, record->blame, kept);
	hold_if_worst(explained, record->stream_blame, kept);
}

void html_explained_put(struct json *json, const char *key, struct html_explained *explained,
			const struct output *output)
{
	struct json packed = { packed_open(json, key) };

	if (!packed.file)
		return;
	name_blockers(explained);
	json_begin_array(&packed, NULL);
	for (const struct kept *kept = explained->all; kept; kept = kept->next) {
		json_begin_object(&packed, NULL);
		brief_put_members(&packed, &kept->brief);
		/* A cause's worst request need not be among the slowest, nor in the sample. */
		if (explained->records > MAX_SAMPLED_ROWS)
			html_row_put(&packed, "row", output, &kept->brief.record);
		json_end(&packed);
	}
	json_end(&packed);
	fclose(packed.file);
}
