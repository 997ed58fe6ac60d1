/* The JSON document of ttft explain. */
#include <math.h>

#include "analysis/waterfall.h"
#include "engine/engine.h"
#include "output/explanation.h"
#include "output/json/objects.h"

static void put_times(struct json *json, int64_t from_us, int64_t until_us)
{
	json_duration(json, "from_ms", from_us);
	json_duration(json, "until_ms", until_us);
}

static void put_stretch(struct json *json, enum field field, int64_t from_us, int64_t length_us)
{
	json_begin_object(json, NULL);
	put_times(json, from_us, from_us + length_us);
	json_text(json, "field", fields[field].name);
	json_end(json);
}

static void put_waterfall(struct json *json, const struct record *record)
{
	struct stretch stretches[MAX_STRETCHES];
	size_t count = waterfall_of(record, stretches);

	json_begin_array(json, "waterfall");
	for (size_t i = 0; i < count; i++)
		put_stretch(json, stretches[i].field, stretches[i].from_us, stretches[i].length_us);
	json_end(json);
}

static void put_step(struct json *json, const struct explanation_step *step)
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

	json_begin_object(json, NULL);
	put_times(json, step->from_us, step->until_us);
	json_flag(json, "own", step->is_own);
	json_count(json, "running", step->running);
	json_count(json, "waiting", step->waiting);
	json_real(json, "kv_cache_usage",
		  known(step->kv_usage_ppm) ? (double)step->kv_usage_ppm / 1e6 : NAN);
	for (size_t i = 0; i < STEP_COUNTS; i++)
		json_count(json, names[i], step_detail(details->counts[i]));
	json_count(json, "prompt_tokens", step_detail(details->prompt_tokens));
	json_count(json, "decode_tokens", step_detail(details->decode_tokens));
	json_end(json);
}

static void put_blocker(struct json *json, const struct blocker *blocker)
{
	json_begin_object(json, NULL);
	put_times(json, blocker->from_us, blocker->until_us);
	json_text(json, "role", blocker_kinds[blocker->kind].role);
	json_duration(json, "held_ms", blocker->held_us);
	json_flag(json, "estimated", blocker->is_estimate);
	json_text(json, "id", blocker->id);
	json_text(json, "request_id", blocker->request_id);
	json_text(json, "tenant", blocker->tenant);
	json_text(json, "model", blocker->model);
	json_text(json, "name", *blocker->name ? blocker->name : NULL);
	json_count(json, "uncached_tokens", blocker->tokens);
	json_count(json, "request_bytes", blocker->bytes);
	json_count(json, "sequences", blocker->sequences);
	json_end(json);
}

static void put_services(struct json *json, const struct service_rows *services)
{
	json_begin_lines(json, "services");
	for (const struct service_row *row = services->rows; row < services->rows + services->count;
	     row++) {
		json_begin_object(json, NULL);
		put_times(json, row->from_us, row->until_us);
		json_text(json, "waiter", row->waiter);
		json_duration(json, "waited_ms", row->waited_us);
		json_flag(json, "estimated", row->is_estimate);
		json_text(json, "peer", *row->peer ? row->peer : NULL);
		json_count(json, "calls", row->calls);
		json_end(json);
	}
	json_end(json);
}

static void put_blockers(struct json *json, const char *key, const struct buffer *blockers)
{
	json_begin_lines(json, key);
	FOR_EACH_ITEM (const struct blocker, blocker, blockers)
		put_blocker(json, blocker);
	json_end(json);
	json_break(json);
}

static void put_cause(struct json *json, const char *key, const struct blame *blame,
		      const struct explained_request *explained)
{
	struct cause_text text;

	if (!blame->cause) {
		json_null(json, key);
		return;
	}
	blame_describe(blame, "It", engine_named(explained->record->text[F_ENGINE]),
		       explained->advisor, &text);
	json_begin_object(json, key);
	json_blame_members(json, blame, &text);
	json_put_change(json, "change",
			cause_is_modelled(blame->cause) ? explained->advisor : NULL);
	json_end(json);
}

/* Adds the members that describe the request on one server. */
static void put_half(struct json *json, const struct output *output,
		     const struct explained_request *explained)
{
	json_put_record(json, "request", output, explained->record);
	json_break(json);
	put_cause(json, "cause", &explained->explanation->blame, explained);
	json_break(json);
	json_put_stall(json, "stack", explained->stall);
	json_break(json);
	put_waterfall(json, explained->record);
	json_break(json);
	json_begin_lines(json, "steps");
	FOR_EACH_ITEM (const struct explanation_step, step, &explained->explanation->steps)
		put_step(json, step);
	json_end(json);
	json_break(json);
	put_blockers(json, "blockers", &explained->explanation->blockers);
	put_cause(json, "stream_cause", &explained->explanation->stream_blame, explained);
	json_break(json);
	put_blockers(json, "stream_blockers", &explained->explanation->stream_blockers);
	put_services(json, &explained->explanation->services);
	json_break(json);
	json_put_run(json, "run", explained->run, advisor_model(explained->advisor));
}

static void put_hop(struct json *json, const struct hop_waterfall *hops, const struct hop_row *row)
{
	const struct hop *proxy = row->hop && row->hop->final ? row->hop : NULL;

	json_begin_object(json, NULL);
	json_text(json, "kind", hop_kind_names[row->kind]);
	json_text(json, "id", row->id);
	json_source_members(json, row->source);
	json_text(json, "link", row->link);
	json_duration(json, "ttft_ms", row->ttft_us);
	json_count(json, "attempts", proxy ? proxy->attempts : UNKNOWN);
	json_duration(json, "proxy_request_ms", proxy ? hop_proxy_request_us(proxy) : UNKNOWN);
	json_duration(json, "proxy_reply_ms", proxy ? hop_us(proxy, HOP_PROXY_REPLY) : UNKNOWN);
	json_begin_array(json, "waterfall");
	for (const struct hop_stretch *stretch = hops->stretches;
	     stretch < hops->stretches + hops->stretch_count; stretch++)
		if (stretch->row == row)
			put_stretch(json, stretch->field, stretch->from_us, stretch->length_us);
	json_end(json);
	json_end(json);
}

static void put_hops(struct json *json, const struct hop_waterfall *hops)
{
	json_begin_lines(json, "hops");
	for (size_t i = 0; i < hops->row_count; i++)
		put_hop(json, hops, &hops->rows[i]);
	json_end(json);
	json_break(json);
}

void json_explanation(const struct output *output, const struct explained_request *explained)
{
	struct json *json = &(struct json){ output->file };
	const struct explained_request *halves[2];
	int64_t legs_us[LEGS];

	json_begin_object(json, NULL);
	put_half(json, output, explained);
	json_break(json);
	put_hops(json, explained_hops(explained));
	if (explained_halves(explained, halves, legs_us)) {
		json_begin_object(json, "partner");
		put_half(json, output, explained->partner);
		json_end(json);
		json_break(json);
		json_put_legs(json, "handover", halves[0]->record->text[F_ID],
			      halves[1]->record->text[F_ID], legs_us);
	} else {
		json_null(json, "partner");
		json_null(json, "handover");
	}
	json_end_line(json);
}
