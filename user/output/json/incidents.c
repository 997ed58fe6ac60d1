/* The incidents of a run, as JSON. */
#include "output/json/objects.h"

static void put_incident(struct json *json, const struct incident *incident)
{
	json_begin_object(json, NULL);
	json_number(json, "start_time", KIND_TIME, incident->from_ns);
	json_number(json, "end_time", KIND_TIME, incident->until_ns);
	json_text(json, "host", incident->server->host);
	json_count(json, "port", incident->server->port);
	json_count(json, "requests", incident->requests);
	json_count(json, "without_token", incident->without_token);
	json_duration(json, "longest_wait_ms", incident->longest_us);
	json_duration(json, "usual_wait_ms", incident->server->usual_us);
	json_text(json, "cause", incident->cause ? cause_id(incident->cause) : NULL);
	json_text(json, "worst_id", incident->worst_id);
	json_end(json);
}

void json_put_incidents(struct json *json, const char *key, const struct incidents *incidents)
{
	json_begin_lines(json, key);
	if (incidents)
		FOR_EACH_ITEM (const struct incident, incident, &incidents->all)
			put_incident(json, incident);
	json_end(json);
}
