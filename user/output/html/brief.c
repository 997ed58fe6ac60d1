/* Cuts an explanation down, and writes it. Times count from the request's arrival. */
#include "output/html/brief.h"

#include <stdlib.h>

#include "analysis/waterfall.h"
#include "diagnose/wording.h"
#include "engine/engine.h"
#include "output/explanation.h"

/* A step is drawn apart if the wait is at most this many times as long. */
#define MOST_STEPS_APART 40
/* About how many steps take as much work as one blocker. */
#define STEPS_PER_BLOCKER 16

struct step_run {
	int64_t from_us, until_us, count;
	bool is_short;
};

static void add_step(struct brief_steps *steps, const struct explanation_step *step,
		     int64_t wait_us)
{
	int64_t length_us = step->until_us - step->from_us;
	struct step_run piece = { step->from_us, step->until_us, 1,
				  length_us <= wait_us / MOST_STEPS_APART };
	size_t count = ITEM_COUNT(struct step_run, &steps->pieces);
	struct step_run *last = count ? (struct step_run *)steps->pieces.data + count - 1 : NULL;

	steps->count++;
	steps->longest_us = MAX(steps->longest_us, length_us);
	steps->running = MAX(steps->running, step->running);
	steps->waiting = MAX(steps->waiting, step->waiting);
	steps->kv_usage_ppm = MAX(steps->kv_usage_ppm, step->kv_usage_ppm);
	steps->deferred = MAX(steps->deferred, step_detail(step->details.counts[STEP_DEFERRED]));
	if (last && last->is_short && piece.is_short) {
		last->until_us = piece.until_us;
		last->count++;
	} else {
		buffer_append(&steps->pieces, &piece, sizeof(piece));
	}
}

/* Keeps the first blockers, in a new buffer so that the memory of the rest is freed. */
static void cut_list(struct buffer *blockers, struct brief_cuts *cuts)
{
	struct buffer kept = {};

	FOR_EACH_ITEM (struct blocker, blocker, blockers) {
		bool is_fellow = blocker->kind == BLOCKER_SHARED_DECODE;

		if (!is_fellow && ITEM_COUNT(struct blocker, &kept) < MAX_BRIEF_BLOCKERS) {
			buffer_append(&kept, blocker, sizeof(*blocker));
			continue;
		}
		cuts->fellow_decoders += is_fellow;
		cuts->blockers += !is_fellow;
		blocker_free(blocker);
	}
	buffer_free(blockers);
	*blockers = kept;
}

static void cut_blockers(struct brief *brief)
{
	explanation_sort(&brief->explanation);
	cut_list(&brief->explanation.blockers, &brief->cuts);
	cut_list(&brief->explanation.stream_blockers, &brief->stream_cuts);
}

size_t brief_build(struct brief *brief, const struct record *record)
{
	const struct brief_steps none = { .running = UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN };
	struct explanation *explanation = &brief->explanation;

	*brief = (struct brief){ .server = server_key_of(record), .waited = none, .own = none };
	record_keep(&brief->record, record);
	explanation_build(explanation, record);

	size_t work = ITEM_COUNT(struct explanation_step, &explanation->steps) / STEPS_PER_BLOCKER +
		      ITEM_COUNT(struct blocker, &explanation->blockers) +
		      ITEM_COUNT(struct blocker, &explanation->stream_blockers);

	FOR_EACH_ITEM (const struct explanation_step, step, &explanation->steps)
		add_step(step->is_own ? &brief->own : &brief->waited, step, record_wait_us(record));
	buffer_free(&explanation->steps);
	cut_blockers(brief);
	return work;
}

void brief_take_other(struct brief *brief, const struct record *other)
{
	size_t size = brief->explanation.blockers.size;

	explanation_take_other(&brief->explanation, &brief->record, other);
	if (brief->explanation.blockers.size > size)
		cut_blockers(brief);
}

void brief_name_blockers(struct brief *brief, struct lru_map *names)
{
	FOR_EACH_ITEM (struct blocker, blocker, &brief->explanation.blockers)
		names_give(names, brief->server, blocker);
	FOR_EACH_ITEM (struct blocker, blocker, &brief->explanation.stream_blockers)
		names_give(names, brief->server, blocker);
}

static void put_steps(struct json *json, const char *key, const struct brief_steps *steps)
{
	json_begin_object(json, key);
	json_count(json, "count", steps->count);
	json_duration(json, "longest_ms", steps->longest_us);
	json_count(json, "running", steps->running);
	json_count(json, "waiting", steps->waiting);
	json_count(json, "kv_ppm", steps->kv_usage_ppm);
	json_count(json, "deferred", steps->deferred);
	json_begin_array(json, "pieces");
	FOR_EACH_ITEM (const struct step_run, piece, &steps->pieces) {
		json_begin_array(json, NULL);
		json_duration(json, NULL, piece->from_us);
		json_duration(json, NULL, piece->until_us);
		json_count(json, NULL, piece->count);
		json_end(json);
	}
	json_end(json);
	json_end(json);
}

static void put_blocker(struct json *json, const struct blocker *blocker)
{
	struct blocker nameless = *blocker;
	char label[BLOCKER_LABEL_BYTES];

	/* The page makes a link of the id, so the label must not have it. */
	nameless.group = nameless.exchange = 0;
	label_blocker(label, &nameless);
	json_begin_object(json, NULL);
	json_text(json, "role", blocker_kinds[blocker->kind].role);
	json_text(json, "label", label);
	json_flag(json, "is_request", blocker->group || blocker->exchange);
	json_text(json, "id", blocker->id);
	if (blocker->tenant)
		json_text(json, "tenant", blocker->tenant);
	if (blocker->model)
		json_text(json, "model", blocker->model);
	json_flag(json, "is_estimate", blocker->is_estimate);
	json_duration(json, "from_ms", blocker->from_us);
	json_duration(json, "until_ms", blocker->until_us);
	json_duration(json, "held_ms", blocker->held_us);
	json_end(json);
}

/* Adds the members that a wait and a stalled stream both have. */
static void put_delay(struct json *json, const struct record *record, const struct blame *blame,
		      const struct buffer *blockers, struct brief_cuts cuts)
{
	struct cause_text text;

	if (blame->cause) {
		blame_describe(blame, "It", engine_named(record->text[F_ENGINE]), NULL, &text);
		json_begin_object(json, "cause");
		json_text(json, "title", text.title);
		json_text(json, "evidence", text.evidence);
		json_end(json);
	}
	json_begin_array(json, "blockers");
	FOR_EACH_ITEM (const struct blocker, blocker, blockers)
		put_blocker(json, blocker);
	json_end(json);
	json_count(json, "more_blockers", cuts.blockers);
	json_count(json, "fellow_decoders", cuts.fellow_decoders);
}

/* It has the members of a blocker that is no request. */
static void put_service(struct json *json, const struct service_row *row)
{
	char label[BLOCKER_LABEL_BYTES];

	snprintf(label, sizeof(label), "%s%s", row->phrase, row->peer);
	json_begin_object(json, NULL);
	json_text(json, "role", row->waiter);
	json_text(json, "label", label);
	json_flag(json, "is_estimate", row->is_estimate);
	json_duration(json, "from_ms", row->from_us);
	json_duration(json, "until_ms", row->until_us);
	json_duration(json, "held_ms", row->waited_us);
	json_end(json);
}

void brief_put_members(struct json *json, const struct brief *brief)
{
	const struct explanation *explanation = &brief->explanation;
	const struct record *record = &brief->record;

	json_text(json, "id", record->text[F_ID]);
	put_steps(json, "waited", &brief->waited);
	put_steps(json, "own", &brief->own);
	json_begin_array(json, "services");
	for (size_t i = 0; i < explanation->services.count; i++)
		put_service(json, &explanation->services.rows[i]);
	json_end(json);
	put_delay(json, record, &explanation->blame, &explanation->blockers, brief->cuts);
	if (record->number[F_STALLED] <= 0)
		return;
	json_begin_object(json, "stream");
	put_delay(json, record, &explanation->stream_blame, &explanation->stream_blockers,
		  brief->stream_cuts);
	json_end(json);
}

void brief_free(struct brief *brief)
{
	record_keep(&brief->record, NULL);
	explanation_free(&brief->explanation);
	buffer_free(&brief->waited.pieces);
	buffer_free(&brief->own.pieces);
}
