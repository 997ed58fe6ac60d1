/*
 * The text of ttft explain: a waterfall of one request, with the engine's steps and whatever
 * blocked the request on the same time axis.
 */
#include <inttypes.h>
#include <string.h>

#include "analysis/waterfall.h"
#include "base/clock.h"
#include "base/text.h"
#include "engine/engine.h"
#include "output/explanation.h"
#include "output/handovers.h"
#include "output/text/cells.h"
#include "output/text/sections.h"
#include "output/values.h"

#define LABEL_WIDTH 48
#define AXIS_WIDTH 32
#define TEXT_BYTES 160
#define MOST_STEP_ROWS 5 /* for the request's wait, and again for its prefill */
#define MOST_BLOCKER_ROWS 8
#define LEAST_HOP_ROW_US 50 /* a shorter stretch would read 0.0 */

struct chart {
	const struct output *output;
	int64_t length_us;
	bool has_estimate;
};

static void put_heading(const struct chart *chart, const char *title, const char *columns)
{
	fprintf(chart->output->file, "\n%s%-*s%s%s\n", style(chart->output, BOLD),
		*columns ? LABEL_WIDTH : 0, title, columns, style(chart->output, PLAIN));
}

static int column_of(const struct chart *chart, int64_t us)
{
	return (int)((double)MIN(MAX(us, 0), chart->length_us) / (double)chart->length_us *
			     AXIS_WIDTH +
		     0.5);
}

static void put_row(struct chart *chart, const char *label, bool is_estimate, int64_t from_us,
		    int64_t until_us, int64_t length_us, char ink)
{
	int from = MIN(column_of(chart, from_us), AXIS_WIDTH - 1),
	    width = column_of(chart, until_us) - from;
	char marked[TEXT_BYTES + 2], bar[AXIS_WIDTH + 1] = "|", cells[2][CELL_BYTES];

	chart->has_estimate |= is_estimate;
	snprintf(marked, sizeof(marked), "%s%s", label, is_estimate ? " ~" : "");
	if (width > 0 && (double)(until_us - from_us) * AXIS_WIDTH * 2 >= (double)chart->length_us)
		memset(bar, ink, width);
	fprintf(chart->output->file, "  %-*s%9s%9s  %*s%s%s%s\n", LABEL_WIDTH - 2, marked,
		time_cell(cells[0], from_us), time_cell(cells[1], length_us), from, "",
		style(chart->output, ink == '#' ? CYAN :
				     ink == '=' ? YELLOW :
						  DIM),
		bar, style(chart->output, PLAIN));
}

static void put_text(FILE *file, const char *before, const char *text, int most_bytes)
{
	char safe[TEXT_BYTES];

	if (text)
		fprintf(file, "%s%s", before, text_for_terminal(safe, most_bytes, text));
}

static void put_count(FILE *file, int64_t count, const char *what)
{
	if (known(count))
		fprintf(file, ", %" PRId64 " %s", count, what);
}

static void put_identity(const struct output *output, const struct explained_request *explained)
{
	const struct record *record = explained->record;
	const int64_t *number = record->number;
	FILE *file = output->file;
	char time[TIME_TEXT_BYTES];

	fprintf(file, "%sRequest %s%s: %s", style(output, BOLD), record->text[F_ID],
		style(output, PLAIN), record->text[F_OUTCOME]);
	if (known(record_wait_us(record)))
		fprintf(file, ", %s %.1f ms", known(number[F_TTFT]) ? "TTFT" : "no token after",
			(double)record_wait_us(record) / 1000);
	if (known(record_wait_us(record)) && explained->slower)
		fprintf(file, "; %" PRId64 " of %" PRId64 " waited longer", explained->slower,
			explained->others);
	else if (known(record_wait_us(record)) && explained->others)
		fprintf(file, ", the longest wait of %" PRId64, explained->others);
	fprintf(file, "\n%s",
		known(number[F_START_TIME]) ? format_time(time, number[F_START_TIME]) :
					      "At an unknown time");
	put_text(file, record->side == SIDE_CLIENT ? ", to " : ", from ", record->text[F_PEER], 48);
	put_text(file, ", ", record->text[F_PATH], 48);
	put_text(file, ", ", record->has_no_http ? "with no HTTP in front" : NULL, 48);
	fputs(number[F_STREAM] ? "\n" : ", not streamed\n", file);
	put_text(file, "Model ", record->text[F_MODEL] ?: "unknown", 40);
	put_text(file, ", role ", record_is_disaggregated(record) ? record->text[F_ROLE] : NULL,
		 16);
	put_count(file, number[F_PROMPT_TOKENS], "prompt tokens");
	put_count(file, number[F_CACHED_TOKENS], "cached");
	if (number[F_EXTERNAL_CACHED_TOKENS] > 0)
		put_count(file, number[F_EXTERNAL_CACHED_TOKENS], "fetched");
	put_count(file, number[F_OUTPUT_TOKENS], "out");
	if (number[F_PREEMPTIONS] > 0)
		put_count(file, number[F_PREEMPTIONS],
			  number[F_PREEMPTIONS] == 1 ? "preemption" : "preemptions");
	put_text(file, "\nTenant ", record->text[F_TENANT], 80);
	put_text(file, "\nX-Request-Id ", record->text[F_REQUEST_ID], 80);
	put_text(file, "\nTrace ", record->text[F_TRACE_ID], 80);
	if (record->unsplit_reason > UNSPLIT_NO_TOKEN)
		fprintf(file, "\nNot split: %s.", unsplit_reasons[record->unsplit_reason].why);
	fputc('\n', file);
}

/* Lists the parts of a component that have a length, but no one place on the axis. */
static void put_shares(const struct chart *chart, const struct record *record, enum field component)
{
	char name[32], label[TEXT_BYTES];

	for (const struct ttft_part *part = ttft_parts; part < ttft_parts + SPLIT_ROWS; part++) {
		if (part->shape != PART_SHARE || part->component != component ||
		    !known(record->number[part->field]))
			continue;
		snprintf(label, sizeof(label), "%s%s", label_of(name, part->field, true),
			 record->estimated[part->field] ? " ~" : "");
		fprintf(chart->output->file, "  %-*s%18s\n", LABEL_WIDTH - 2, label,
			time_cell(name, record->number[part->field]));
	}
}

static void put_waterfall(struct chart *chart, const struct record *record)
{
	struct stretch stretches[MAX_STRETCHES];
	size_t count = waterfall_of(record, stretches);
	char name[32], label[TEXT_BYTES];

	put_heading(chart, "Where the time went", "  from ms   for ms");
	for (const struct stretch *stretch = stretches; stretch < stretches + count; stretch++) {
		bool is_deferred = stretch->field == F_DEFERRED;

		snprintf(label, sizeof(label), "%s%s%s", label_of(name, stretch->field, false),
			 is_deferred ? ": " : "",
			 is_deferred ? record->text[F_DEFERRED_REASON] : "");
		put_row(chart, label, record->estimated[stretch->field], stretch->from_us,
			stretch->from_us + stretch->length_us, stretch->length_us, '#');
		put_shares(chart, record, stretch->field);
	}
}

static void put_hop_title(const struct chart *chart, const struct hop_row *row, bool is_first_visit)
{
	FILE *file = chart->output->file;
	char name[SOURCE_NAME_BYTES];

	fprintf(file, "  %s", source_name(name, row->source));
	if (is_first_visit)
		fprintf(file, ", request %s%s", row->id,
			row->link && strcmp(row->link, "exact") != 0 ? " (link inferred)" : "");
	fputs(row->kind == AT_PREFILL_SERVER ? ", for its prefill\n" :
	      row->kind == AT_FAILED_SERVER  ? ", which failed\n" :
					       "\n",
	      file);
}

static void label_hop_stretch(char to[TEXT_BYTES], const struct hop_stretch *stretch,
			      const struct record *record)
{
	static const char *const labels[FIELDS] = {
		[F_PROXY_OWN] = "before forwarding",
		[F_PROXY_CALLS] = "calls to other services",
		[F_PROXY_REPLY] = "the first token's way back",
	};
	char name[32];

	if (stretch->field == F_PROXY_RETRY && stretch->row)
		snprintf(to, TEXT_BYTES, "  %d failed attempt%s", stretch->row->hop->attempts - 1,
			 plural(stretch->row->hop->attempts - 1));
	else if (stretch->field == F_BETWEEN && stretch->row)
		snprintf(to, TEXT_BYTES, "  in it, and to and from the next hop");
	else if (stretch->field == F_DEFERRED)
		snprintf(to, TEXT_BYTES, "  deferred: %s", record->text[F_DEFERRED_REASON] ?: "");
	else
		snprintf(to, TEXT_BYTES, "%s%s", stretch->row ? "  " : "",
			 labels[stretch->field] ?: label_of(name, stretch->field, false));
}

/* `record` is that of the innermost hop. A hop with no stretch still gets its title. */
static void put_hops(struct chart *chart, const struct hop_waterfall *hops,
		     const struct record *record)
{
	const struct hop_row *shown = NULL, *unseen = hops->rows;
	char label[TEXT_BYTES];

	put_heading(chart, "Where the time went, hop by hop", "  from ms   for ms");
	for (const struct hop_stretch *stretch = hops->stretches;
	     stretch < hops->stretches + hops->stretch_count; stretch++) {
		const struct hop_row *row = stretch->row;

		if (stretch->length_us < LEAST_HOP_ROW_US && row)
			continue;
		if (row && row != shown && row < unseen)
			put_hop_title(chart, row, false);
		for (; unseen < (row ? row + 1 : hops->rows + hops->row_count); unseen++)
			put_hop_title(chart, unseen, true);
		shown = row;
		label_hop_stretch(label, stretch, record);
		put_row(chart, label, stretch->is_estimate, stretch->from_us,
			stretch->from_us + stretch->length_us, stretch->length_us, '#');
		if (row && row->kind == AT_SERVER && stretch->field == F_PREFILL)
			put_shares(chart, record, F_PREFILL);
	}
}

static void put_step_row(struct chart *chart, const struct explanation_step *first, size_t count)
{
	int64_t running = UNKNOWN, waiting = UNKNOWN, kv_ppm = UNKNOWN,
		until_us = first[count - 1].until_us;
	char label[TEXT_BYTES];

	for (const struct explanation_step *step = first; step < first + count; step++) {
		running = MAX(running, step->running);
		waiting = MAX(waiting, step->waiting);
		kv_ppm = MAX(kv_ppm, step->kv_usage_ppm);
	}

	int used = sprintf(label, "%zu %sstep%s", count, first->is_own ? "own " : "",
			   plural((int64_t)count));

	if (known(running))
		used += sprintf(label + used, ": %" PRId64 " running", running);
	if (known(waiting))
		used += sprintf(label + used, ", %" PRId64 " waiting", waiting);
	if (known(kv_ppm))
		sprintf(label + used, ", KV %" PRId64 "%%", kv_ppm / 10000);
	put_row(chart, label, false, first->from_us, until_us, until_us - first->from_us, '-');
}

/* Says how many waiting requests the scheduler skipped at most, and why if the engine tells. */
static void put_deferred(struct chart *chart, const struct explanation *explanation)
{
	int32_t deferred = 0, fetching = 0;

	FOR_EACH_ITEM (const struct explanation_step, step, &explanation->steps) {
		deferred = MAX(deferred, step->details.counts[STEP_DEFERRED]);
		fetching = MAX(fetching, step->details.counts[STEP_FETCHING]);
	}
	if (!deferred)
		return;
	fprintf(chart->output->file, "  The scheduler passed over up to %d of the waiting requests",
		deferred);
	if (fetching)
		fprintf(chart->output->file, "; it was fetching the KV cache of %d", fetching);
	fputs(".\n", chart->output->file);
}

/* Groups the steps into a few rows. A long step gets a row of its own. */
static void put_step_rows(struct chart *chart, const struct explanation_step *steps, size_t count)
{
	int64_t row_us = count > MOST_STEP_ROWS ?
				 (steps[count - 1].until_us - steps[0].from_us) / MOST_STEP_ROWS :
				 0;

	for (size_t first = 0, end = 1; end <= count; end++) {
		if (end < count && steps[end - 1].until_us - steps[first].from_us < row_us &&
		    steps[end].until_us - steps[end].from_us < row_us)
			continue;
		put_step_row(chart, steps + first, end - first);
		first = end;
	}
}

static void put_steps(struct chart *chart, const struct explanation *explanation)
{
	const struct explanation_step *steps =
		(const struct explanation_step *)explanation->steps.data;
	size_t count = ITEM_COUNT(struct explanation_step, &explanation->steps), waited = 0;

	if (!count)
		return;
	while (waited < count && !steps[waited].is_own)
		waited++;
	put_heading(chart, "The engine's steps, and the peak load after them", "");
	put_step_rows(chart, steps, waited);
	put_step_rows(chart, steps + waited, count - waited);
}

void label_blocker(char to[BLOCKER_LABEL_BYTES], const struct blocker *blocker)
{
	bool is_request = blocker->group || blocker->exchange;
	int used = is_request ? sprintf(to, "%.31s ", blocker->id ?: "a request") : 0;

	if (blocker->sequences > 1)
		used += sprintf(to + used, "x%" PRId64 " ", blocker->sequences);
	used += sprintf(to + used, "%s%s", blocker_kinds[blocker->kind].phrase, blocker->name);
	if (known(blocker->bytes))
		sprintf(to + used, ", %" PRId64 " bytes", blocker->bytes);
	else if (known(blocker->tokens) &&
		 (blocker->kind == BLOCKER_PREFILL || blocker->kind == BLOCKER_SHARED_PREFILL))
		sprintf(to + used, "%s %" PRId64 " tokens",
			blocker->kind == BLOCKER_PREFILL ? "" : ",", blocker->tokens);
}

/* With no tenants, a blocker's model is news only if it is not the request's own. */
static void put_owner(FILE *file, const struct blocker *blocker, const struct record *record)
{
	if (!blocker->tenant &&
	    (!blocker->model || !strcmp(blocker->model, record->text[F_MODEL] ?: "")))
		return;
	put_text(file, "    tenant ", blocker->tenant, 40);
	put_text(file, blocker->tenant ? ", model " : "    model ", blocker->model, 40);
	fputc('\n', file);
}

static void put_blockers(struct chart *chart, const char *title, const struct buffer *blockers,
			 const struct record *record)
{
	int64_t rows = 0, members = 0;
	char label[BLOCKER_LABEL_BYTES];

	FOR_EACH_ITEM (const struct blocker, blocker, blockers) {
		members += blocker->kind == BLOCKER_SHARED_DECODE;
		if (blocker->kind == BLOCKER_SHARED_DECODE || rows++ >= MOST_BLOCKER_ROWS)
			continue;
		if (rows == 1)
			put_heading(chart, title, "");
		label_blocker(label, blocker);
		put_row(chart, label, blocker->is_estimate, blocker->from_us, blocker->until_us,
			blocker->held_us, '=');
		put_owner(chart->output->file, blocker, record);
	}
	if (rows > MOST_BLOCKER_ROWS)
		fprintf(chart->output->file, "  and %" PRId64 " more, which --format json lists\n",
			rows - MOST_BLOCKER_ROWS);
	if (members)
		fprintf(chart->output->file,
			"%s  %" PRId64 " more request%s only decoded in this request's steps.\n",
			rows ? "" : "\n", members, plural(members));
}

static void put_services(struct chart *chart, const struct service_rows *services)
{
	char label[LABEL_WIDTH - 3];

	if (services->count)
		put_heading(chart, "What the server itself waited for", "");
	for (const struct service_row *row = services->rows; row < services->rows + services->count;
	     row++) {
		snprintf(label, sizeof(label), "%s%.*s", row->phrase,
			 (int)(sizeof(label) - strlen(row->phrase) - 1), row->peer);
		put_row(chart, label, row->is_estimate, row->from_us, row->until_us, row->waited_us,
			'=');
	}
}

/* These rows have an axis of their own, which runs to the end of the reply. */
static void put_stream_stalls(const struct output *output,
			      const struct explained_request *explained)
{
	const int64_t *number = explained->record->number;
	const struct explanation *explanation = explained->explanation;
	struct chart chart = { output, MAX(number[F_TOTAL], number[F_STALLED]) };
	struct cause_text text;

	if (number[F_STALLED] <= 0)
		return;
	fprintf(output->file,
		"\nAfter its first token, the stream stalled for %.1f ms in all. Its longest gap was %.1f ms.\n",
		(double)number[F_STALLED] / 1000, (double)number[F_MAX_ITL] / 1000);
	put_blockers(&chart, "What stalled it, over the whole reply", &explanation->stream_blockers,
		     explained->record);
	if (!explanation->stream_blame.cause)
		return;
	blame_describe(&explanation->stream_blame, "It",
		       engine_named(explained->record->text[F_ENGINE]), explained->advisor, &text);
	fputc('\n', output->file);
	table_finding(output, "Stalls:", &text);
}

/* A request whose cause is the cache gets the same words under that. */
static void put_cache_miss(FILE *file, const struct explained_request *explained)
{
	char text[SENTENCE_BYTES] = "";

	if (explained->explanation->blame.cause != CAUSE_CACHE_MISSES)
		word_cache_miss(text, explained->record);
	if (*text)
		put_words(file, fprintf(file, "Prefix cache: "), 2, text);
}

static void put_half(const struct output *output, const struct explained_request *explained)
{
	const struct record *record = explained->record;
	struct chart chart = { output, record_wait_us(record) };
	int64_t reasoning_us = noticeable_reasoning_us(record);
	struct cause_text text;

	table_run(output->file, explained->run);
	fputc('\n', output->file);
	put_identity(output, explained);
	if (chart.length_us <= 0) {
		fputs("\nttft saw no first token and no wait for this request, so there is nothing to split.\n",
		      output->file);
		return;
	}
	if (known(record->number[F_BETWEEN]) || known(record->number[F_PROXY_REQUEST]))
		put_hops(&chart, explained->hops, record);
	else
		put_waterfall(&chart, record);
	put_steps(&chart, explained->explanation);
	put_deferred(&chart, explained->explanation);
	put_services(&chart, &explained->explanation->services);
	put_blockers(&chart, "What held it up", &explained->explanation->blockers, record);
	fputs(chart.has_estimate ? "~ Estimated.\n\n" : "\n", output->file);
	table_stall(output, explained->stall);
	put_cache_miss(output->file, explained);
	if (explained->explanation->blame.cause) {
		blame_describe(&explained->explanation->blame, "It",
			       engine_named(record->text[F_ENGINE]), explained->advisor, &text);
		table_finding(output, "Cause:", &text);
	} else if (record->side == SIDE_CLIENT) {
		fputs("This is the client's view. Give the server's capture too, or use 'ttft compare'.\n",
		      output->file);
	} else {
		fputs("No cause is named: none has both evidence and a large enough share of this wait.\n",
		      output->file);
	}
	if (reasoning_us)
		fprintf(output->file,
			"Its first token was reasoning. The answer began %.1f ms later.\n",
			(double)reasoning_us / 1000);
	put_stream_stalls(output, explained);
}

/* The legs are drawn end to end from their lengths, so the hosts' clocks need not agree. */
static void put_legs(const struct output *output, const int64_t legs_us[LEGS])
{
	struct chart chart = { output, legs_us[LEG_TOGETHER] };
	int64_t at_us = 0;

	if (chart.length_us <= 0)
		return;
	fprintf(output->file,
		"%sOne request on two servers%s: %.1f ms, without the proxy's time between them\n",
		style(output, BOLD), style(output, PLAIN), (double)chart.length_us / 1000);
	put_heading(&chart, "Together", "  from ms   for ms");
	for (enum leg leg = 0; leg < LEG_TOGETHER; leg++) {
		if (!known(legs_us[leg]))
			continue;
		put_row(&chart, leg_label(leg), leg_is_estimate(leg), at_us, at_us + legs_us[leg],
			legs_us[leg], '#');
		at_us += legs_us[leg];
	}
	fputc('\n', output->file);
}

static void put_all_hops(const struct output *output, const struct hop_waterfall *hops,
			 const struct record *decode)
{
	fprintf(output->file, "%sOne request on two servers%s: %.1f ms\n", style(output, BOLD),
		style(output, PLAIN), (double)hops->length_us / 1000);
	put_hops(&(struct chart){ output, hops->length_us }, hops, decode);
	fputc('\n', output->file);
}

void table_explanation(const struct output *output, const struct explained_request *explained)
{
	const struct explained_request *halves[2];
	enum serving_role kind = explained->record->role;
	int64_t legs_us[LEGS];

	if (explained_halves(explained, halves, legs_us)) {
		const struct hop_waterfall *hops = explained_hops(explained);

		if (hops->rows->kind <= AT_PROXY && hops->length_us > 0)
			put_all_hops(output, hops, halves[1]->record);
		else
			put_legs(output, legs_us);
		put_half(output, halves[0]);
		fputc('\n', output->file);
		put_half(output, halves[1]);
		return;
	}
	put_half(output, explained);
	if (record_is_disaggregated(explained->record))
		fprintf(output->file,
			"This leaves out the %s, because no other capture given has this request's id.\n",
			kind == JOB_DECODE ? "prefill" : "hand-over and decode");
}
