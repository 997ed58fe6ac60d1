/* Requests that ran on two servers, as JSON. */
#include "output/handovers.h"
#include "output/json/members.h"

void json_put_legs(FILE *file, const char *prefill_id, const char *decode_id,
		   const int64_t legs_us[LEGS])
{
	text_member(file, '{', "prefill_id", prefill_id);
	text_member(file, ',', "decode_id", decode_id);
	for (enum leg leg = 0; leg < LEGS; leg++)
		number_member(file, ',', leg_names[leg], KIND_DURATION, legs_us[leg]);
}

void json_put_handovers(const struct output *output, const struct summary *summary)
{
	const struct handovers *handovers = &summary->handovers;
	const char *separator = "";
	FILE *file = output->file;

	if (!handovers->records[0] && !handovers->records[1]) {
		fputs("null", file);
		return;
	}
	number_member(file, '{', "prefill_records", KIND_COUNT, handovers->records[0]);
	number_member(file, ',', "decode_records", KIND_COUNT, handovers->records[1]);
	number_member(file, ',', "count", KIND_COUNT, handover_pair_count(handovers));
	for (enum leg leg = 0; leg < LEGS; leg++) {
		struct distribution distribution = leg_distribution(handovers, leg);

		distribution_member(file, leg_names[leg], &distribution);
		fputc('}', file);
	}
	fputs(",\"pairs\":[", file);
	for (const struct handover *each = handovers->all; each && output->listing != LIST_NONE;
	     each = each->hh.next) {
		if (!handover_is_pair(each))
			continue;
		fputs(separator, file);
		json_put_legs(file, each->ids[0], each->ids[1], each->legs_us);
		fputc('}', file);
		separator = ",\n";
	}
	fputs("]}", file);
}
