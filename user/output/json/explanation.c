#include <math.h>

#include "analysis/waterfall.h"
#include "engine/engine.h"
#include "output/explanation.h"
#include "output/handovers.h"
#include "output/json/members.h"

static void put_times(FILE *file, int64_t from_us, int64_t until_us)
{
	number_member(file, '{', "from_ms", KIND_DURATION, from_us);
	number_member(file, ',', "until_ms", KIND_DURATION, until_us);
}

static void put_waterfall(FILE *file, const struct record *record)
{
	struct stretch stretches[MAX_STRETCHES];
	size_t count = waterfall_of(record, stretches);

	for (size_t i = 0; i < count; i++) {
		fputs(i ? "," : "", file);
		put_times(file, stretches[i].from_us,
			  stretches[i].from_us + stretches[i].length_us);
		text_member(file, ',', "field", fields[stretches[i].field].name);
		fputc('}', file);
	}
}

static void put_step(FILE *file, const struct explanation_step *step)
{
	static const char *const names[STEP_COUNTS] = {
		[STEP_DEFERRED] = "deferred",
		[STEP_PREEMPTED] = "preempted",
		[STEP_FETCH_WAITING] = "kv_fetch_waiting",
		[STEP_FETCHING] = "kv_fetching",
		[STEP_FETCHED] = "kv_fetched",
		[STEP_DRAFTED] = "drafted_tokens",
		[STEP_ACCEPTED] = "accepted_tokens",
	};
	const struct step_details *details = &step->details;

	put_times(file, step->from_us, step->until_us);
	number_member(file, ',', "own", KIND_FLAG, step->is_own);
	number_member(file, ',', "running", KIND_COUNT, step->running);
	number_member(file, ',', "waiting", KIND_COUNT, step->waiting);
	real_member(file, ',', "kv_cache_usage",
		    known(step->kv_usage_ppm) ? (double)step->kv_usage_ppm / 1e6 : NAN);
	for (size_t i = 0; i < STEP_COUNTS; i++)
		number_member(file, ',', names[i], KIND_COUNT, step_detail(details->counts[i]));
	number_member(file, ',', "prompt_tokens", KIND_COUNT, step_detail(details->prompt_tokens));
	number_member(file, ',', "decode_tokens", KIND_COUNT, step_detail(details->decode_tokens));
	fputc('}', file);
}

static void put_blocker(FILE *file, const struct blocker *blocker)
{
	put_times(file, blocker->from_us, blocker->until_us);
	text_member(file, ',', "role", blocker_kinds[blocker->kind].role);
	number_member(file, ',', "held_ms", KIND_DURATION, blocker->held_us);
	number_member(file, ',', "estimated", KIND_FLAG, blocker->is_estimate);
	text_member(file, ',', "id", blocker->id);
	text_member(file, ',', "request_id", blocker->request_id);
	text_member(file, ',', "name", *blocker->name ? blocker->name : NULL);
	number_member(file, ',', "uncached_tokens", KIND_COUNT, blocker->tokens);
	number_member(file, ',', "request_bytes", KIND_COUNT, blocker->bytes);
	number_member(file, ',', "sequences", KIND_COUNT, blocker->sequences);
	fputc('}', file);
}

/* Leaves its object open. */
static void put_half(const struct output *output, const struct explained_request *explained)
{
	const struct record *record = explained->record;
	const char *separator = "";
	FILE *file = output->file;
	struct cause_text text;

	put_key(file, '{', "request");
	json_put_record(output, record);
	fputs(",\n\"cause\":", file);
	if (explained->explanation->blame.cause) {
		blame_describe(&explained->explanation->blame, "It",
			       engine_named(record->text[F_ENGINE]), &text);
		json_put_blame(file, &explained->explanation->blame, &text);
	}
	fputs(explained->explanation->blame.cause ? "}" : "null", file);
	fputs(",\n\"waterfall\":[", file);
	put_waterfall(file, record);
	fputs("],\n\"steps\":[", file);
	FOR_EACH_ITEM (const struct explanation_step, step, &explained->explanation->steps) {
		fputs(separator, file);
		put_step(file, step);
		separator = ",\n";
	}
	fputs("],\n\"blockers\":[", file);
	separator = "";
	FOR_EACH_ITEM (const struct blocker, blocker, &explained->explanation->blockers) {
		fputs(separator, file);
		put_blocker(file, blocker);
		separator = ",\n";
	}
	fputs("],\n\"run\":", file);
	json_put_run(file, explained->run);
}

void json_explanation(const struct output *output, const struct explained_request *explained)
{
	const struct explained_request *halves[2];
	FILE *file = output->file;
	int64_t legs_us[LEGS];

	put_half(output, explained);
	if (!explained_halves(explained, halves, legs_us)) {
		fputs(",\n\"partner\":null,\"handover\":null}\n", file);
		return;
	}
	fputs(",\n\"partner\":", file);
	put_half(output, explained->partner);
	fputs("},\n\"handover\":", file);
	json_put_legs(file, halves[0]->record->text[F_ID], halves[1]->record->text[F_ID], legs_us);
	fputs("}}\n", file);
}
