/*
 * The objects that ttft's JSON documents are made of. Each function writes one value under a key,
 * unless its name ends in _members: those add members to an object that the caller has opened.
 */
#pragma once

#include "analysis/profile/stalls.h"
#include "diagnose/wording.h"
#include "output/json/writer.h"
#include "output/output.h"

/* output gives the columns. */
void json_put_record(struct json *json, const char *key, const struct output *output,
		     const struct record *record);
/* model and advisor may be NULL, here and below. */
void json_put_run(struct json *json, const char *key, const struct run *run,
		  const struct model *model);
void json_put_runs(struct json *json, const char *key, const struct totals *totals);
void json_put_summary(struct json *json, const char *key, const struct summary *summary);
void json_put_workload(struct json *json, const char *key, const struct workload *workload);
/* Without lists_pairs, the "pairs" array is empty. */
void json_put_handovers(struct json *json, const char *key, const struct handovers *handovers,
			bool lists_pairs);
void json_put_legs(struct json *json, const char *key, const char *prefill_id,
		   const char *decode_id, const int64_t legs_us[LEGS]);
void json_put_findings(struct json *json, const char *key, const struct findings *findings,
		       const struct advisor *advisor);
/* incidents, hops and tenants may be NULL. */
void json_put_incidents(struct json *json, const char *key, const struct incidents *incidents);
void json_put_proxies(struct json *json, const char *key, const struct hops *hops);
void json_put_replicas(struct json *json, const char *key, const struct hops *hops);
void json_put_tenants(struct json *json, const char *key, const struct tenants *tenants);
void json_put_cache(struct json *json, const char *key, const struct cache_totals *totals);
void json_put_change(struct json *json, const char *key, const struct advisor *advisor);
void json_put_cost_model(struct json *json, const char *key, const struct model *model);
/* Each limit with its source. */
void json_put_settings(struct json *json, const char *key, const struct engine *engine,
		       const struct limits *limits);
void json_put_objectives(struct json *json, const char *key, const struct totals *totals);
void json_put_profile(struct json *json, const char *key, const struct profile *profile);
/* Null unless there is a stall, and a stack that held it. */
void json_put_stall(struct json *json, const char *key, const struct stall *stall);

void json_distribution_members(struct json *json, const struct distribution *distribution);
void json_source_members(struct json *json, const struct hop_source *source);
void json_figures_members(struct json *json, const union figures *figures);
/* "settings", with the value of each limit that the scenario sets. */
void json_scenario_members(struct json *json, const struct model *model,
			   const struct scenario *scenario);
/* "range" and "warnings". */
void json_doubts_members(struct json *json, const struct prediction *prediction);
void json_blame_members(struct json *json, const struct blame *blame,
			const struct cause_text *text);
void json_group_members(struct json *json, const struct groups *groups,
			const struct record_group *group);
