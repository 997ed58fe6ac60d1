/* The summary of a run, as JSON: its counts, percentiles and workload. */
#include "output/caveats.h"
#include "output/json/objects.h"

void json_distribution_members(struct json *json, const struct distribution *distribution)
{
	char name[8];

	json_count(json, "count", distribution->count);
	json_count(json, "estimates", distribution->estimates);
	for (size_t i = 0; i < PERCENTILES; i++) {
		snprintf(name, sizeof(name), "p%d", percentiles[i]);
		json_duration(json, name, distribution->percentile_us[i]);
	}
	json_duration(json, "max", distribution->max_us);
}

static void put_population(struct json *json, const char *key, const struct population *population)
{
	if (!population->count) {
		json_null(json, key);
		return;
	}
	json_begin_object(json, key);
	json_count(json, "count", population->count);
	json_flag(json, "sampled", population->sampled);
	json_count(json, "slowest_count", population->slow_count);
	json_duration(json, "slowest_from_ms", population->slow_from_us);
	for (size_t row = 0; row < SUMMARY_ROWS; row++) {
		json_begin_object(json, fields[summary_field(row)].name);
		json_distribution_members(json, &population->rows[row]);
		json_real(json, "slowest_share", population->rows[row].slow_share);
		json_end(json);
	}
	json_end(json);
}

static void put_extent(struct json *json, const char *key, const struct extent *extent)
{
	json_begin_object(json, key);
	json_count(json, "min", extent->count ? extent->least : UNKNOWN);
	json_real(json, "mean", extent_mean(extent));
	json_count(json, "max", extent->count ? extent->most : UNKNOWN);
	json_end(json);
}

void json_put_workload(struct json *json, const char *key, const struct workload *workload)
{
	json_begin_object(json, key);
	json_begin_array(json, "models");
	for (size_t i = 0; i < MAX_MODELS && workload->models[i]; i++)
		json_text(json, NULL, workload->models[i]);
	json_end(json);
	put_extent(json, "prompt_tokens", &workload->prompts);
	put_extent(json, "output_tokens", &workload->outputs);
	json_real(json, "cache_hit_share", workload_cache_hit_share(workload));
	json_real(json, "arrivals_per_s", workload_arrivals_per_s(workload));
	json_real(json, "mean_concurrency", workload_mean_in_flight(workload));
	json_end(json);
}

static void put_sweep(struct json *json, const struct workload *workload)
{
	json_begin_array(json, "sweep");
	for (size_t i = 0; i < workload->length_count; i++) {
		const struct length *length = &workload->lengths[i];

		json_begin_object(json, NULL);
		json_count(json, "asked_prompt_tokens", length->asked_tokens);
		put_extent(json, "prompt_tokens", &length->prompts);
		json_count(json, "requests", length->requests);
		json_duration(json, "median_ttft_ms", length->median_ttft_us);
		json_real(json, "growth", workload_growth(workload, i));
		json_end(json);
	}
	json_end(json);
}

void json_put_summary(struct json *json, const char *key, const struct summary *summary)
{
	char caveats[MAX_CAVEATS][CAVEAT_BYTES];
	size_t caveat_count = caveats_describe(summary, caveats);

	json_begin_object(json, key);
	json_count(json, "requests", summary->requests);
	json_begin_object(json, "outcomes");
	for (size_t i = 0; i < OUTCOMES; i++)
		json_count(json, outcome_names[i], summary->outcomes[i]);
	json_end(json);
	json_count(json, "untimed", summary->untimed);
	json_count(json, "without_token", summary->waiters);
	json_duration(json, "longest_waited_ms", summary->longest_wait_us ?: UNKNOWN);
	json_count(json, "from_loopback", summary->from_loopback);
	json_count(json, "without_http", summary->without_http);
	json_count(json, "across_hops", summary->joined);
	json_count(json, "inferred_links", summary->inferred_links);
	json_begin_array(json, "caveats");
	for (size_t i = 0; i < caveat_count; i++)
		json_text(json, NULL, caveats[i]);
	json_end(json);
	put_population(json, "streamed", &summary->streamed);
	put_population(json, "not_streamed", &summary->not_streamed);
	put_population(json, "client", &summary->client);
	json_put_workload(json, "workload", summary_workload(summary));
	put_sweep(json, &summary->workloads[SIDE_CLIENT]);
	json_end(json);
}
