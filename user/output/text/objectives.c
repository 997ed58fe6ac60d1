/* The section for --slo: whether each objective was met, and the goodput. */
#include <inttypes.h>
#include <math.h>

#include "output/goodput.h"
#include "output/text/cells.h"
#include "output/text/sections.h"

static void put_standing(const struct output *output, const struct objective *objective,
			 const struct standing *standing, enum record_class kind)
{
	static const char *const names[CLASSES] = { "streamed", "not streamed", "at the client" };
	bool is_met = standing_meets(standing, objective);

	fprintf(output->file, "%s%s%s at %.1f ms; too slow: %" PRId64 " of %" PRId64 " %s",
		style(output, is_met ? GREEN : RED), is_met ? "met" : "MISSED",
		style(output, PLAIN), (double)standing->observed_us / 1000, standing->over,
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
			fputs("not judged, because no request has that measurement\n", file);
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
	fprintf(file, "Goodput: %" PRId64 " of %" PRId64 " (%.1f%%) succeeded and met every limit",
		goodput.good, goodput.judged, floor(goodput.share * 1000) / 10);
	if (!isnan(goodput.per_s))
		fprintf(file, ", %.2f per second", goodput.per_s);
	fputs(".\n", file);
}
