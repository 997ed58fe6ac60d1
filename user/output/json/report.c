/* The json and jsonl formats: one document with everything, or a line for each record. */
#include <stdlib.h>

#include "output/json/documents.h"
#include "output/json/objects.h"

/* The writer is kept in the output from the first record to the end. */
static struct json *document_of(struct output *output)
{
	if (!output->state) {
		struct json *json = output->state = xzalloc(sizeof(*json));

		json->file = output->file;
		json_begin_object(json, NULL);
		json_begin_array(json, "requests");
	}
	return output->state;
}

static void document_record(struct output *output, const struct record *record)
{
	struct json *json = document_of(output);

	json_break(json);
	json_put_record(json, NULL, output, record);
	output->written++;
}

struct json *json_after_requests(struct output *output)
{
	struct json *json = document_of(output);

	if (output->written)
		json_break(json);
	json_end(json);
	return json;
}

/* groups may be NULL. */
static void put_groups(struct json *json, const char *key, const struct groups *groups)
{
	json_begin_array(json, key);
	for (const struct record_group *group = groups ? groups->all : NULL; group;
	     group = group->hh.next) {
		json_begin_object(json, NULL);
		json_group_members(json, groups, group);
		json_end(json);
		json_break(json);
	}
	json_end(json);
}

void json_report_members(struct json *json, const struct totals *totals, bool lists_pairs)
{
	json_break(json);
	json_put_runs(json, "runs", totals);
	json_break(json);
	json_put_summary(json, "summary", totals->summary);
	json_break(json);
	json_put_handovers(json, "handovers", &totals->summary->handovers, lists_pairs);
	json_break(json);
	json_put_proxies(json, "proxies", totals->hops);
	json_break(json);
	json_put_replicas(json, "replicas", totals->hops);
	json_break(json);
	json_put_tenants(json, "tenants", totals->tenants);
	json_break(json);
	json_put_incidents(json, "incidents", totals->incidents);
	json_break(json);
	json_put_findings(json, "findings", &totals->summary->findings, totals->advisor);
	json_break(json);
	json_put_cost_model(json, "cost_model", advisor_model(totals->advisor));
	json_break(json);
	json_put_cache(json, "prefix_cache", &totals->summary->cache);
	json_break(json);
	put_groups(json, "groups", totals->groups);
	json_break(json);
	json_put_objectives(json, "slo", totals);
	json_break(json);
	json_put_profile(json, "profile", totals->profile);
}

static void document_free(struct output *output)
{
	free(output->state);
	output->state = NULL;
}

static void document_end(struct output *output, const struct totals *totals)
{
	struct json *json = json_after_requests(output);

	json_report_members(json, totals, output->listing != LIST_NONE);
	json_end_line(json);
	document_free(output);
}

static void line_record(struct output *output, const struct record *record)
{
	json_put_record(&(struct json){ output->file }, NULL, output, record);
	fputc('\n', output->file);
}

static void lines_end(struct output *output, const struct totals *totals)
{
	struct json json = { output->file };

	if (!totals || !totals->groups)
		return;
	for (const struct record_group *group = totals->groups->all; group;
	     group = group->hh.next) {
		json_begin_object(&json, NULL);
		json_group_members(&json, totals->groups, group);
		json_end_line(&json);
	}
}

const struct format json_format = { "json", true, document_record, document_end,
				    .discard = document_free };
const struct format jsonl_format = { "jsonl", false, line_record, lines_end };
