/* The table format: a line for each request, and then the summary. No line has a client's text. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "output/text/cells.h"
#include "output/text/sections.h"

#define FIGURES_FORMAT "%-12.12s %6s %4s %7s %7s %8s %7s %6s %7s %7s"
#define OUTCOME_BYTES 48
/* A live row with no cause gets its id too from this TTFT on. */
#define SLOW_US 1000000

/* A narrow terminal has no room for the outcome, which then gets a line only if it is news. */
static bool is_narrow(const struct output *output)
{
	return output->width && output->width < COLUMNS;
}

static void put_header(const struct output *output)
{
	fprintf(output->file, "%s" FIGURES_FORMAT "%s%s\n", style(output, BOLD), "time (UTC)",
		"prompt", "out", "network", "queue", "frontend", "prefill", "sample", "other",
		"TTFT ms", is_narrow(output) ? "" : "  outcome", style(output, PLAIN));
}

static const char *outcome_cell(char cell[OUTCOME_BYTES], const struct record *record)
{
	if (known(record->number[F_WAITED]))
		snprintf(cell, OUTCOME_BYTES, "%s at %.0f", record->text[F_OUTCOME],
			 (double)record->number[F_WAITED] / 1000);
	else
		snprintf(cell, OUTCOME_BYTES, "%s%s", record->text[F_OUTCOME],
			 !record->number[F_STREAM]   ? ", not streamed" :
			 record->side == SIDE_CLIENT ? ", client" :
						       "");
	return cell;
}

/* From ten seconds on a time has no decimal, so that it keeps to its column. */
static const char *short_time_cell(char cell[CELL_BYTES], int64_t us)
{
	return us >= 9999950 ? count_cell(cell, (us + 500) / 1000) : time_cell(cell, us);
}

static void format_row(char row[TABLE_ROW_BYTES], const struct record *record, bool has_outcome)
{
	const int64_t *number = record->number;
	int64_t other_us = number[F_UNATTRIBUTED];
	char time[TIME_TEXT_BYTES], cells[9][CELL_BYTES], outcome[OUTCOME_BYTES];

	if (known(other_us))
		other_us += MAX(number[F_WITHHELD], 0) + MAX(number[F_PROXY_REQUEST], 0) +
			    MAX(number[F_PROXY_REPLY], 0) + MAX(number[F_BETWEEN], 0);
	snprintf(row, TABLE_ROW_BYTES, FIGURES_FORMAT "%s%s",
		 format_time(time, number[F_START_TIME]) + strlen("2026-01-31T"),
		 count_cell(cells[0], number[F_PROMPT_TOKENS]),
		 count_cell(cells[1], number[F_OUTPUT_TOKENS]),
		 short_time_cell(cells[2], number[F_NETWORK]),
		 short_time_cell(cells[3], number[F_QUEUE]),
		 short_time_cell(cells[4], number[F_FRONTEND]),
		 short_time_cell(cells[5], number[F_PREFILL]),
		 short_time_cell(cells[6], number[F_FIRST_SAMPLE]),
		 short_time_cell(cells[7], other_us), short_time_cell(cells[8], number[F_TTFT]),
		 has_outcome ? "  " : "", has_outcome ? outcome_cell(outcome, record) : "");
}

/* Gives a live row that is slow or has failed its cause, and the id that ttft explain takes. */
static void put_note(const struct output *output, const struct record *record, size_t column)
{
	char note[TABLE_ROW_BYTES], outcome[OUTCOME_BYTES];
	bool tells_outcome = is_narrow(output) && record->outcome != OUTCOME_OK;

	if (!record->blame && record->outcome == OUTCOME_OK && record->number[F_TTFT] < SLOW_US)
		return;
	column += snprintf(
		note, sizeof(note), "%s%s%s%s%s", record->text[F_ID], record->blame ? " " : "",
		record->blame ? cause_id(record_cause(record)) : "", tells_outcome ? ", " : "",
		tells_outcome ? outcome_cell(outcome, record) : "");
	fprintf(output->file, "%s%s%s%s",
		output->width && column + 2 > (size_t)output->width ? "\n  ^ " : "  ",
		style(output, YELLOW), note, style(output, PLAIN));
}

static void rank_among_slowest(struct output *output, const struct record *record)
{
	int64_t ttft_us = MAX(record->number[F_TTFT], record->number[F_WAITED]);
	size_t at = output->slowest_count;

	if (!known(ttft_us) || (at == SLOWEST_ROWS && ttft_us <= output->slowest[at - 1].ttft_us))
		return;
	if (at < SLOWEST_ROWS)
		output->slowest_count++;
	else
		at--;
	for (; at && output->slowest[at - 1].ttft_us < ttft_us; at--)
		output->slowest[at] = output->slowest[at - 1];
	output->slowest[at].ttft_us = ttft_us;
	format_row(output->slowest[at].text, record, true);
}

static void put_record(struct output *output, const struct record *record)
{
	char row[TABLE_ROW_BYTES];

	if (output->listing == LIST_SLOWEST) {
		rank_among_slowest(output, record);
		return;
	}
	if (!output->written++)
		put_header(output);
	format_row(row, record, !is_narrow(output));
	fputs(row, output->file);
	if (output->is_live)
		put_note(output, record, strlen(row));
	fputc('\n', output->file);
}

static void end(struct output *output, const struct totals *totals)
{
	if (output->written)
		fputc('\n', output->file);
	table_summary(output, totals);
	if (!output->slowest_count)
		return;
	fputs("\nThe longest waits (--list shows all requests):\n", output->file);
	put_header(output);
	for (size_t i = 0; i < output->slowest_count; i++)
		fprintf(output->file, "%s\n", output->slowest[i].text);
}

const struct format table_format = { "table", true, put_record, end };
