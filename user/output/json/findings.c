/* The findings of a run, as JSON. */
#include "output/json/objects.h"

void json_blame_members(struct json *json, const struct blame *blame, const struct cause_text *text)
{
	json_text(json, "id", text->id);
	json_text(json, "title", text->title);
	json_text(json, "advice", text->advice);
	json_begin_object(json, "evidence");
	json_text(json, "text", text->evidence);
	json_duration(json, "cost_ms", blame->ns / NS_PER_US);
	json_text(json, "name", *blame->name ? blame->name : NULL);
	json_text(json, "peer", *blame->peer ? blame->peer : NULL);
	json_text(json, "place", *blame->place ? blame->place : NULL);
	json_text(json, "blocker_id", *blame->blocker_id ? blame->blocker_id : NULL);
	json_text(json, "reason", cause_id(blame->reason));
#define AS_MEMBER(figure) json_count(json, #figure, blame->figure);
	BLAME_FIGURES(AS_MEMBER)
	json_text(json, "binding_limit", binding_names[blame->binding]);
	json_end(json);
}

void json_put_findings(struct json *json, const char *key, const struct findings *findings,
		       const struct advisor *advisor)
{
	const struct finding *ranked[CAUSES];
	size_t count = findings_rank(findings, ranked);
	struct cause_text text;

	json_begin_lines(json, key);
	for (size_t i = 0; i < count; i++) {
		finding_describe(ranked[i], advisor, &text);
		json_begin_object(json, NULL);
		json_blame_members(json, &ranked[i]->worst, &text);
		json_text(json, "worst_id", ranked[i]->worst_id);
		json_count(json, "requests", ranked[i]->requests);
		json_count(json, "without_token", ranked[i]->gave_up);
		json_count(json, "occasions", finding_occasions(ranked[i]));
		json_duration(json, "cost_ms", ranked[i]->total_us);
		json_real(json, "share", ranked[i]->share);
		json_count(json, "slowest_percent", ranked[i]->slowest_percent);
		json_put_change(json, "change",
				advisor && advisor->changed_cause == ranked[i]->cause ? advisor :
											NULL);
		json_end(json);
	}
	json_end(json);
}
