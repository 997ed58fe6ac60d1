#include <inttypes.h>
#include <math.h>

#include "output/groups.h"
#include "output/json/members.h"

struct goodput {
	int64_t good, judged;
	double share, per_s;
};

static struct goodput goodput_of(const struct totals *totals)
{
	const struct workload *workload = summary_workload(totals->summary);
	size_t side = workload - totals->summary->workloads;
	int64_t good = totals->attainment->good[side], judged = totals->attainment->judged[side];

	return (struct goodput){ good, judged, judged ? (double)good / (double)judged : NAN,
				 judged ? (double)good / workload_span_s(workload) : NAN };
}

static void put_standing(const struct output *output, const struct objective *objective,
			 const struct standing *standing, enum record_class kind)
{
	static const char *const names[CLASSES] = { "streamed", "not streamed", "at the client" };
	bool is_met = standing_meets(standing, objective);

	fprintf(output->file, "%s%s%s at %.1f ms; over it: %" PRId64 " of %" PRId64 " %s",
		style(output, is_met ? "\033[32m" : "\033[31m"), is_met ? "met" : "MISSED",
		style(output, "\033[0m"), (double)standing->observed_us / 1000, standing->over,
		standing->count, names[kind]);
	if (standing->without_token)
		fprintf(output->file, ", %" PRId64 " with no token", standing->without_token);
	fputc('\n', output->file);
}

static void put_name(FILE *file, const struct objective *objective)
{
	fprintf(file, "SLO %s <= %g ms: ", objective->name, (double)objective->limit_us / 1000);
}

void table_objectives(const struct output *output, const struct totals *totals)
{
	const struct attainment *attainment = totals->attainment;
	FILE *file = output->file;

	if (!attainment)
		return;
	fputc('\n', file);
	for (size_t i = 0; i < attainment->objectives->count; i++) {
		const struct objective *objective = &attainment->objectives->all[i];

		if (attainment_of(attainment, i) == JUDGED_NOT) {
			put_name(file, objective);
			fputs("no request has that time, so it is not judged\n", file);
		}
		for (enum record_class kind = 0; kind < CLASSES; kind++) {
			if (!attainment->standings[i][kind].count)
				continue;
			put_name(file, objective);
			put_standing(output, objective, &attainment->standings[i][kind], kind);
		}
	}

	struct goodput goodput = goodput_of(totals);

	if (!goodput.judged)
		return;
	fprintf(file,
		"Goodput: %" PRId64 " of %" PRId64 " (%.1f%%) ended well and within every limit",
		goodput.good, goodput.judged, floor(goodput.share * 1000) / 10);
	if (!isnan(goodput.per_s))
		fprintf(file, ", %.2f a second", goodput.per_s);
	fputs(".\n", file);
}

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
