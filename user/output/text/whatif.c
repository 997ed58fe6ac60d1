/* The text of ttft whatif. */
#include "output/whatif.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "output/text/cells.h"
#include "output/text/sections.h"

#define INDENT 2

static const char *us_cell(char cell[CELL_BYTES], double us)
{
	return time_cell(cell, isnan(us) ? UNKNOWN : llround(us));
}

static void word_load(char to[SENTENCE_BYTES], const struct whatif *whatif, double load)
{
	sentence_add(to, "%.3g times the load", load);
	if (!isnan(whatif_rate(whatif, load)))
		sentence_add(to, " (%.1f requests a second)", whatif_rate(whatif, load));
}

static void put_scenario(FILE *file, const struct whatif *whatif)
{
	const struct scenario *scenario = &whatif->prediction.scenario;
	char settings[SENTENCE_BYTES] = "", text[SENTENCE_BYTES] = "";

	word_settings(settings, &whatif->model, &scenario->set);
	if (*settings)
		sentence_add(text, "set %s", settings);
	if (scenario->load != 1) {
		sentence_add(text, "%s", *text ? "; " : "");
		word_load(text, whatif, scenario->load);
	}
	if (scenario->replicas)
		sentence_add(text, "%s%d replica%s (now %d), which take%s requests in turn",
			     *text ? "; " : "", scenario->replicas, plural(scenario->replicas),
			     whatif->model.traffic.replicas, scenario->replicas == 1 ? "s" : "");
	sentence_add(text, "%s.", *text ? "" : "none; try --set, --load, --replicas or --slo");
	put_words(file, fprintf(file, "\nChange: ") - 1, INDENT, text);
}

static void put_row(const struct output *output, const struct whatif *whatif, enum metric metric,
		    size_t rank)
{
	static const char *const labels[METRICS] = { "TTFT", "TPOT", "longest gap" };
	const struct prediction *prediction = &whatif->prediction;
	char cell[CELL_BYTES];

	fprintf(output->file, "%-12s p%d %10s", rank ? "" : labels[metric],
		figure_percentiles[rank],
		us_cell(cell, whatif->baseline.observed.us[metric][rank]));
	fprintf(output->file, " %10s",
		us_cell(cell, whatif->baseline.modelled.figures.us[metric][rank]));
	if (prediction->has_figures) {
		fprintf(output->file, " %s%10s%s", style(output, BOLD),
			us_cell(cell, prediction->figures.us[metric][rank]), style(output, PLAIN));
		fprintf(output->file, "   %s", us_cell(cell, prediction->low.us[metric][rank]));
		fprintf(output->file, " to %s", us_cell(cell, prediction->high.us[metric][rank]));
	}
	fputc('\n', output->file);
}

/* Only a change in the size of the KV cache alters them. */
static void put_hits(const struct output *output, const struct whatif *whatif)
{
	double now = 100 * scenario_hit_share(&whatif->model, &UNCHANGED),
	       then = 100 * scenario_hit_share(&whatif->model, &whatif->prediction.scenario);

	if (whatif->prediction.has_figures && then != now)
		fprintf(output->file, "%-16s %9.0f%% %9.0f%% %s%9.0f%%%s\n", "cache hits", now, now,
			style(output, BOLD), then, style(output, PLAIN));
}

static void put_figures_table(const struct output *output, const struct whatif *whatif)
{
	char title[48];

	snprintf(title, sizeof(title), "%" PRId64 " requests", whatif->model.traffic.counted);
	fprintf(output->file, "\n%s%-15s observed ms   baseline%s%s\n", style(output, BOLD), title,
		whatif->prediction.has_figures ? "  predicted   range" : "", style(output, PLAIN));
	for (enum metric metric = 0; metric < METRICS; metric++)
		for (size_t rank = 0; rank < FIGURE_RANKS; rank++)
			if (!isnan(whatif->baseline.observed.us[metric][rank]))
				put_row(output, whatif, metric, rank);
	put_hits(output, whatif);
	fputs("The baseline is the model at the settings that were in force.\n", output->file);
}

static void word_headroom(char to[SENTENCE_BYTES], const struct whatif *whatif,
			  const struct headroom *headroom)
{
	if (!headroom->load) {
		sentence_add(to, "no load meets every objective");
		return;
	}
	sentence_add(to, "every objective is met up to %s",
		     headroom->is_at_most ? "at least " : "");
	word_load(to, whatif, headroom->load);
}

static void put_objectives(const struct output *output, const struct whatif *whatif)
{
	const struct scenario *scenario = &whatif->prediction.scenario;
	bool is_changed = scenario->replicas;
	char text[SENTENCE_BYTES] = "", cell[CELL_BYTES];

	for (size_t i = 0; i < whatif->goals.count; i++) {
		double us = whatif->prediction.figures.goal_us[i],
		       limit_us = whatif->goals.all[i].limit_us;

		fprintf(output->file, "%sSLO %s <= %g ms: %s%s%s at %s ms\n", i ? "" : "\n",
			whatif->objectives->all[i].name, limit_us / 1000,
			style(output, us <= limit_us ? GREEN : RED),
			us <= limit_us ? "met" : "MISSED", style(output, PLAIN), us_cell(cell, us));
	}
	for (enum limit limit = 0; limit < LIMITS; limit++)
		is_changed |= scenario->set.source[limit];
	if (is_changed) {
		sentence_add(text, "With the change, ");
		word_headroom(text, whatif, &whatif->headroom);
		sentence_add(text, ". ");
	}
	sentence_add(text, "As the server is now, ");
	word_headroom(text, whatif, &whatif->headroom_now);
	sentence_add(text, ".%s",
		     whatif->has_searched && !is_changed ? " No other settings do clearly better." :
							   "");
	put_words(output->file, 0, 0, text);
}

static void put_note(FILE *file, const char *start, const char *note)
{
	char text[SENTENCE_BYTES] = "";

	sentence_add(text, "%s.", note);
	put_words(file, fprintf(file, "%s", start), INDENT, text);
}

void table_whatif(const struct output *output, const struct whatif *whatif)
{
	const struct prediction *prediction = &whatif->prediction;
	const char *gap = "\n";

	for (size_t i = 0; i < whatif->run_count; i++)
		table_run(output->file, whatif->runs[i]);
	table_model(output, &whatif->model);
	if (prediction->has_figures)
		put_scenario(output->file, whatif);
	if (whatif->baseline.modelled.has_figures)
		put_figures_table(output, whatif);
	if (!prediction->has_figures) {
		fputs(gap, output->file);
		put_note(output->file, "No prediction: ", prediction->refusal);
		return;
	}
	if (whatif->goals.count)
		put_objectives(output, whatif);
	for (enum doubt doubt = 0; doubt < DOUBTS; doubt++) {
		if (!*prediction->doubts[doubt])
			continue;
		fputs(gap, output->file);
		put_note(output->file, "Warning: ", prediction->doubts[doubt]);
		gap = "";
	}
}
