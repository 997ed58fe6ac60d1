/* The JSON document of ttft diff. */
#include "output/difference.h"
#include "output/json/members.h"

static void change_member(FILE *file, char before, int percent, const struct change *change)
{
	bool has_both = known(change->before_us) && known(change->after_us);
	char key[8];

	snprintf(key, sizeof(key), "p%d", percent);
	put_key(file, before, key);
	number_member(file, '{', "before", KIND_DURATION, change->before_us);
	number_member(file, ',', "after", KIND_DURATION, change->after_us);
	number_member(file, ',', "change", KIND_DURATION,
		      has_both ? change->after_us - change->before_us : UNKNOWN);
	number_member(file, ',', "low", KIND_DURATION, change->low_us);
	number_member(file, ',', "high", KIND_DURATION, change->high_us);
	fputc('}', file);
}

void json_difference(const struct output *output, const struct difference *difference)
{
	const struct changes *changes = &difference->changes;
	const char *separator = "";
	FILE *file = output->file;
	char text[MISMATCH_BYTES];

	text_member(file, '{', "kind", changes->kind);
	for (size_t i = 0; i < 2; i++) {
		put_key(file, ',', i ? "after" : "before");
		number_member(file, '{', "count", KIND_COUNT,
			      i ? changes->after_count : changes->before_count);
		put_key(file, ',', "run");
		json_put_run(file, difference->runs[i]);
		put_key(file, ',', "workload");
		json_put_workload(file, summary_workload(difference->summaries[i]));
		fputc('}', file);
	}
	put_key(file, ',', "changes");
	for (size_t row = 0; row < SUMMARY_ROWS; row++) {
		put_key(file, row ? ',' : '{', fields[summary_field(row)].name);
		for (size_t i = 0; i < CHANGE_PERCENTILES; i++)
			change_member(file, i ? ',' : '{', percentiles[i], &changes->rows[row][i]);
		fputc('}', file);
	}
	fputs("},\"warnings\":[", file);
	for (int mismatch = 0; mismatch < MISMATCHES; mismatch++) {
		const char *line = mismatch_text(text, difference, mismatch);

		if (line) {
			fputs(separator, file);
			put_string(file, line);
			separator = ",";
		}
	}
	fputs("]}\n", file);
}
