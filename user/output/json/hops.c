/* The proxies, replicas and tenants of a run, as JSON. */
#include "analysis/hops/fleet.h"
#include "output/json/objects.h"

void json_source_members(struct json *json, const struct hop_source *source)
{
	json_text(json, "program", source_program(source));
	json_text(json, "host", source->host);
	json_count(json, "pid", source->pid);
	json_count(json, "port", source->port);
}

static void put_time(struct json *json, enum field field, const struct hop_tally *tally,
		     enum tally_time time)
{
	struct distribution distribution = tally_distribution(tally, time);

	json_begin_object(json, fields[field].name);
	json_distribution_members(json, &distribution);
	json_end(json);
}

static void begin_source(struct json *json, const struct hop_source *source)
{
	json_begin_object(json, NULL);
	json_source_members(json, source);
	json_count(json, "requests", source->tally.requests);
	json_count(json, "without_token", source->tally.without_token);
	put_time(json, F_TTFT, &source->tally, TALLY_TTFT);
}

void json_put_proxies(struct json *json, const char *key, const struct hops *hops)
{
	json_begin_lines(json, key);
	for (const struct hop_source *source = NULL; (source = next_proxy(hops, source));) {
		begin_source(json, source);
		json_count(json, "attempts", source->tally.attempts);
		put_time(json, F_PROXY_REQUEST, &source->tally, TALLY_PROXY_REQUEST);
		put_time(json, F_PROXY_REPLY, &source->tally, TALLY_PROXY_REPLY);
		json_end(json);
	}
	json_end(json);
}

void json_put_replicas(struct json *json, const char *key, const struct hops *hops)
{
	json_begin_lines(json, key);
	for (const struct hop_source *source = NULL; (source = next_replica(hops, source));) {
		begin_source(json, source);
		json_real(json, "cache_hit_share", tally_hit_share(&source->tally));
		json_real(json, "step_time_ratio", fleet_slowness(source).times);
		json_end(json);
	}
	json_end(json);
}

void json_put_tenants(struct json *json, const char *key, const struct tenants *tenants)
{
	json_begin_lines(json, key);
	for (const struct tenant *tenant = tenants ? tenants->all : NULL; tenant;
	     tenant = tenant->hh.next) {
		json_begin_object(json, NULL);
		json_text(json, "tenant", tenant->name);
		json_flag(json, "is_rest", tenant->is_rest);
		json_count(json, "requests", tenant->requests);
		json_count(json, "prompt_tokens", tenant->prompt_tokens);
		json_duration(json, "delayed_others_ms", (int64_t)tenant->caused_us);
		json_duration(json, "was_delayed_ms", (int64_t)tenant->suffered_us);
		json_end(json);
	}
	json_end(json);
}
