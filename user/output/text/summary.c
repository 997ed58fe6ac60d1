/* The summary of a text report: the counts, the parts of TTFT, and then each other section. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "output/caveats.h"
#include "output/text/cells.h"
#include "output/text/sections.h"
#include "output/values.h"

#define BAR_WIDTH 25
/* The network's parts get rows only if its p99 is at least this. */
#define NOTABLE_US 1000

static double ms(int64_t us)
{
	return (double)us / 1000;
}

static void put_engine_totals(FILE *file, const struct engine_totals *totals)
{
	if (totals->iterations)
		fprintf(file,
			"  engine: %" PRId64 " iterations, with %" PRId64 " prompt and %" PRId64
			" decode tokens",
			totals->iterations, totals->prompt_tokens, totals->decode_tokens);
	if (totals->timed_iterations)
		fprintf(file, "; %.1f ms each on the GPU",
			ms(totals->gpu_ns / totals->timed_iterations / NS_PER_US));
	if (totals->iterations)
		fputc('\n', file);
	if (totals->drafted_tokens)
		fprintf(file,
			"  speculative decoding: %" PRId64 " of %" PRId64
			" drafted tokens accepted\n",
			totals->accepted_tokens, totals->drafted_tokens);
}

/* A flight recording is many stretches of one run. Returns how many there are, from the first on.
 */
static size_t put_run(FILE *file, const struct run *const *runs, size_t most)
{
	struct engine_totals sum = {};
	int64_t later_ns = 0;
	size_t count = 0;
	char time[TIME_TEXT_BYTES];

	do {
		const struct engine_totals *totals = &runs[count]->totals;

		sum.iterations += totals->iterations;
		sum.prompt_tokens += totals->prompt_tokens;
		sum.decode_tokens += totals->decode_tokens;
		sum.timed_iterations += totals->timed_iterations;
		sum.gpu_ns += totals->gpu_ns;
		sum.drafted_tokens += totals->drafted_tokens;
		sum.accepted_tokens += totals->accepted_tokens;
		later_ns += count ? runs[count]->duration_ns : 0;
	} while (++count < most && runs[count]->is_selective && runs[count]->id == runs[0]->id);
	table_run(file, runs[0]);
	format_time(time, runs[count - 1]->start_unix_ns + runs[count - 1]->duration_ns);
	if (count > 1)
		fprintf(file, "  and %.1f s in %zu later stretch%s, until %.10s %.8s UTC\n",
			(double)later_ns / NS_PER_S, count - 1, count > 2 ? "es" : "", time,
			time + strlen("2026-01-31T"));
	put_engine_totals(file, &sum);
	return count;
}

static void put_counts(FILE *file, const struct totals *totals)
{
	static const char *const names[OUTCOMES] = { "ok",	  "with no token", "failed",
						     "abandoned", "unfinished",	   "lost" };
	const struct summary *summary = totals->summary;
	int64_t lost = 0, late = 0, over_limit = 0;
	const char *separator = ": ";

	for (size_t i = 0; i < totals->run_count;)
		i += put_run(file, totals->runs + i, totals->run_count - i);
	for (size_t i = 0; i < totals->run_count; i++) {
		lost += totals->runs[i]->events_lost;
		late += totals->runs[i]->events_late;
		over_limit += totals->runs[i]->over_limit;
	}
	if (summary->requests)
		table_conditions(file, totals);
	fprintf(file, "%" PRId64 " request%s", summary->requests, plural(summary->requests));
	if (summary->sent && summary->sent < summary->requests)
		fprintf(file, ", of which the traced process sent %" PRId64, summary->sent);
	if (summary->joined)
		fprintf(file, ", %" PRId64 " followed across hops", summary->joined);
	for (size_t i = 0; i < OUTCOMES; i++) {
		if (summary->outcomes[i]) {
			fprintf(file, "%s%" PRId64 " %s", separator, summary->outcomes[i],
				names[i]);
			separator = ", ";
		}
	}
	fprintf(file, "; %" PRId64 " event%s lost%s", lost, plural(lost),
		lost ? " (try a larger --buffer)" : "");
	if (late)
		fprintf(file, ", %" PRId64 " too late to use", late);
	if (over_limit)
		fprintf(file, ", %" PRId64 " dropped at a size limit", over_limit);
	fputc('\n', file);
	if (totals->filtered_out && summary->requests)
		fprintf(file,
			"The filters left out %" PRId64 " more, which no figure here includes.\n",
			totals->filtered_out);
}

static const struct distribution *row_of(const struct population *population, enum field field)
{
	size_t row = 0;

	while (summary_field(row) != field)
		row++;
	return &population->rows[row];
}

static bool is_shown(const struct population *population, size_t row)
{
	const struct ttft_part *split = &split_rows[row];

	if (!population->rows[row].count)
		return false;
	if (split->field == F_WITHHELD || split->field == F_UNATTRIBUTED ||
	    split->field == F_PROXY_CALLS || split->field == F_PROXY_RETRY)
		return population->rows[row].max_us;
	if (split->field == F_PROXY_OWN)
		return row_of(population, F_PROXY_CALLS)->max_us > 0 ||
		       row_of(population, F_PROXY_RETRY)->max_us > 0;
	return split->component != F_NETWORK || split->field == F_NETWORK ||
	       row_of(population, F_NETWORK)->percentile_us[PERCENTILES - 1] >= NOTABLE_US;
}

static void put_row(const struct output *output, const struct population *population, size_t row)
{
	const struct distribution *distribution = &population->rows[row];
	bool is_part = !part_is_component(&split_rows[row]);
	double share = isnan(distribution->slow_share) ? 0 : distribution->slow_share;
	int width = is_part ? 0 : (int)(MIN(share, 1) * BAR_WIDTH + 0.5);
	char label[32];

	fputs(style(output, is_part ? DIM : ""), output->file);
	put_figures(output->file, label_of(label, split_rows[row].field, is_part), distribution);
	fprintf(output->file, "   %3.0f%%%s%s%.*s%s\n", share * 100, width ? " " : "",
		style(output, CYAN), width, "#########################", style(output, PLAIN));
}

static void put_verdict(FILE *file, const struct population *population)
{
	size_t top = SPLIT_ROWS;
	double most = 0;

	for (size_t row = 0; row < SPLIT_ROWS; row++) {
		if (split_rows[row].phrase && population->rows[row].slow_share > most) {
			most = population->rows[row].slow_share;
			top = row;
		}
	}
	if (top == SPLIT_ROWS)
		return;
	fprintf(file, "\nThe slowest %" PRId64 " (%.0f ms and up) spent %.0f%% of that time %s.\n",
		population->slow_count, ms(population->slow_from_us), most * 100,
		split_rows[top].phrase);
}

static bool counts_match(const struct distribution *a, const struct distribution *b)
{
	return a->estimates == b->estimates && a->count == b->count;
}

/* For the rows in which only some values are estimates, says how many are. */
static void put_partial_estimates(FILE *file, const struct population *population)
{
	const struct distribution *rows = population->rows;
	bool is_listed[SUMMARY_ROWS] = {};
	char label[32];

	for (size_t row = 0; row < SUMMARY_ROWS; row++) {
		if (is_listed[row] || !rows[row].estimates ||
		    rows[row].estimates == rows[row].count)
			continue;
		fputs("  In", file);
		for (size_t like = row, count = 0; like < SUMMARY_ROWS && count < 3; like++) {
			if (is_listed[like] || !counts_match(&rows[like], &rows[row]))
				continue;
			fprintf(file, " %s,", label_of(label, summary_field(like), false));
			is_listed[like] = ++count;
		}
		fprintf(file, " only %" PRId64 " of %" PRId64 " values are estimates.\n",
			rows[row].estimates, rows[row].count);
	}
}

/* Writes the footnote that explains "~". */
static void put_estimates(FILE *file, const struct population *population)
{
	static const char *const reasons[FIELDS] = {
		[F_RTT] = "The round trip is the lowest that TCP measured on the connection.",
		[F_BETWEEN] =
			"'between' is the rest: in the client, on the way, or at a hop with no capture.",
		[F_PREFILL] = "Prefill includes sampling the first token.",
		[F_GPU_PREFILL] = "Requests in one step share its GPU time by their token counts.",
	};
	const struct distribution *sample = row_of(population, F_FIRST_SAMPLE);
	int column = 0;

	for (size_t row = 0; row < SUMMARY_ROWS; row++) {
		const char *reason = reasons[summary_field(row)];

		/* With sampling measured apart, prefill is an estimate only for its start. */
		if (summary_field(row) == F_PREFILL &&
		    population->rows[row].count == sample->count && !sample->estimates)
			reason = NULL;

		if (!population->rows[row].estimates)
			continue;
		if (!column)
			column = fprintf(file, "~ Estimated.");
		if (reason && column + strlen(reason) >= COLUMNS)
			column = fprintf(file, "\n ");
		if (reason)
			column += fprintf(file, " %s", reason);
	}
	if (column)
		fputc('\n', file);
	put_partial_estimates(file, population);
}

static void put_population(const struct output *output, const struct population *population,
			   const char *kind)
{
	const struct distribution *tpot = &population->rows[ROW_TPOT];
	FILE *file = output->file;
	char title[48];

	if (!population->count)
		return;
	snprintf(title, sizeof(title), "%" PRId64 " %s", population->count, kind);
	fprintf(file, "\n%s%-19s p50 ms %9s %9s   share of the slowest 5%%%s\n",
		style(output, BOLD), title, "p95", "p99", style(output, PLAIN));
	for (size_t row = 0; row < SPLIT_ROWS; row++)
		if (is_shown(population, row))
			put_row(output, population, row);
	fputs(style(output, BOLD), file);
	put_figures(file, "TTFT", &population->rows[ROW_TTFT]);
	fprintf(file, "%s\n", style(output, PLAIN));
	if (tpot->count) {
		put_figures(file, "TPOT", tpot);
		put_pace(file, tpot);
		fputc('\n', file);
	}
	if (population->rows[ROW_MAX_ITL].count) {
		put_figures(file, "longest gap", &population->rows[ROW_MAX_ITL]);
		fputs("   between two tokens of a request\n", file);
	}
	if (population->rows[ROW_STALLED].max_us > 0) {
		put_figures(file, "stalled", &population->rows[ROW_STALLED]);
		fputs("   in gaps far longer than its usual\n", file);
	}
	for (size_t row = ROW_GPU_PREFILL; row <= ROW_GPU_DECODE; row++) {
		if (!population->rows[row].count)
			continue;
		put_figures(file, label_of(title, summary_field(row), false),
			    &population->rows[row]);
		if (population->rows[row].count < population->count)
			fprintf(file, "   of %" PRId64 " request%s", population->rows[row].count,
				plural(population->rows[row].count));
		fputc('\n', file);
	}
	put_verdict(file, population);
	put_estimates(file, population);
	if (population->sampled)
		fprintf(file, "Percentiles and shares are from a uniform sample of %zu requests.\n",
			population_sample_size(population));
}

void table_summary(const struct output *output, const struct totals *totals)
{
	const struct summary *summary = totals->summary;
	FILE *file = output->file;
	char caveats[MAX_CAVEATS][CAVEAT_BYTES];
	size_t caveat_count = caveats_describe(summary, caveats);

	put_counts(file, totals);
	put_population(output, &summary->streamed, "streamed");
	put_population(output, &summary->not_streamed, "not streamed");
	for (size_t i = 0; i < caveat_count; i++)
		fprintf(file, "%s\n", caveats[i]);
	table_handovers(output, summary);
	table_client(output, summary);
	if (summary->waiters || summary->untimed)
		fputc('\n', file);
	if (summary->waiters)
		fprintf(file, "Not in the percentiles: %" PRId64 " got no token", summary->waiters);
	if (summary->longest_wait_us)
		fprintf(file, ", after waiting up to %.1f ms", ms(summary->longest_wait_us));
	if (summary->waiters)
		fputs(".\n", file);
	if (summary->untimed)
		fprintf(file,
			"Not in the percentiles: %" PRId64 " showed no TTFT (not streamed, or "
			"sent before the trace).\n",
			summary->untimed);
	for (size_t i = 0; i < totals->run_count; i++)
		table_gpu(output, totals->runs[i]->gpu);
	table_profile(output, totals->profile);
	table_proxies(output, totals->hops);
	table_replicas(output, totals->hops);
	table_tenants(output, totals->tenants);
	table_groups(output, totals);
	table_cache(output, &summary->cache);
	table_model(output, advisor_model(totals->advisor));
	table_incidents(output, totals);
	table_findings(output, totals);
	table_objectives(output, totals);
}
