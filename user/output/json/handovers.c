/* Requests that ran on two servers, as JSON. */
#include "output/handovers.h"
#include "output/json/objects.h"

void json_put_legs(struct json *json, const char *key, const char *prefill_id,
		   const char *decode_id, const int64_t legs_us[LEGS])
{
	json_begin_object(json, key);
	json_text(json, "prefill_id", prefill_id);
	json_text(json, "decode_id", decode_id);
	for (enum leg leg = 0; leg < LEGS; leg++)
		json_duration(json, leg_names[leg], legs_us[leg]);
	json_end(json);
}

void json_put_handovers(struct json *json, const char *key, const struct handovers *handovers,
			bool lists_pairs)
{
	if (!handovers->records[0] && !handovers->records[1]) {
		json_null(json, key);
		return;
	}
	json_begin_object(json, key);
	json_count(json, "prefill_records", handovers->records[0]);
	json_count(json, "decode_records", handovers->records[1]);
	json_count(json, "count", handover_pair_count(handovers));
	for (enum leg leg = 0; leg < LEGS; leg++) {
		struct distribution distribution = leg_distribution(handovers, leg);

		json_begin_object(json, leg_names[leg]);
		json_distribution_members(json, &distribution);
		json_end(json);
	}
	json_begin_lines(json, "pairs");
	for (const struct handover *each = handovers->all; each && lists_pairs;
	     each = each->hh.next)
		if (handover_is_pair(each))
			json_put_legs(json, NULL, each->ids[0], each->ids[1], each->legs_us);
	json_end(json);
	json_end(json);
}
