/* The results of --slo, as JSON. */
#include "output/goodput.h"
#include "output/json/members.h"

static void put_objective(FILE *file, const struct attainment *attainment, size_t index)
{
	const struct objective *objective = &attainment->objectives->all[index];
	enum judgement judgement = attainment_of(attainment, index);

	text_member(file, '{', "field", fields[objective->field].name);
	real_member(file, ',', "percentile", (double)objective->percentile_ppm * 100 / WHOLE_PPM);
	number_member(file, ',', "limit_ms", KIND_DURATION, objective->limit_us);
	number_member(file, ',', "met", KIND_FLAG,
		      judgement == JUDGED_NOT ? UNKNOWN : judgement == JUDGED_GOOD);
	for (enum record_class kind = 0; kind < CLASSES; kind++) {
		const struct standing *standing = &attainment->standings[index][kind];

		put_key(file, ',', class_names[kind]);
		if (!standing->count) {
			fputs("null", file);
			continue;
		}
		number_member(file, '{', "count", KIND_COUNT, standing->count);
		number_member(file, ',', "over", KIND_COUNT, standing->over);
		number_member(file, ',', "without_token", KIND_COUNT, standing->without_token);
		number_member(file, ',', "observed_ms", KIND_DURATION, standing->observed_us);
		fputc('}', file);
	}
	fputc('}', file);
}

void json_put_objectives(FILE *file, const struct totals *totals)
{
	if (!totals->attainment) {
		fputs("null", file);
		return;
	}

	struct goodput goodput = goodput_of(totals);

	number_member(file, '{', "judged", KIND_COUNT, goodput.judged);
	number_member(file, ',', "good", KIND_COUNT, goodput.good);
	real_member(file, ',', "good_share", goodput.share);
	real_member(file, ',', "goodput_per_s", goodput.per_s);
	fputs(",\"objectives\":[", file);
	for (size_t i = 0; i < totals->attainment->objectives->count; i++) {
		fputs(i ? "," : "", file);
		put_objective(file, totals->attainment, i);
	}
	fputs("]}", file);
}
