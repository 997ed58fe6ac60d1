/* The table format: a line for each request, and then the summary. No line has a client's text. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "output/text/cells.h"
#include "output/text/sections.h"

#define ROW_FORMAT "%-12.12s %6s %4s %7s %7s %8s %7s %6s %7s %7s  %s"

static void put_header(const struct output *output)
{
	fprintf(output->file, "%s" ROW_FORMAT "%s\n", style(output, BOLD), "time (UTC)", "prompt",
		"out", "network", "queue", "frontend", "prefill", "sample", "other", "TTFT ms",
		"outcome", style(output, PLAIN));
}

static void format_row(char row[TABLE_ROW_BYTES], const struct record *record)
{
	const int64_t *number = record->number;
	int64_t other_us = number[F_UNATTRIBUTED];
	char time[TIME_TEXT_BYTES], cells[9][CELL_BYTES], outcome[48];

	if (known(other_us))
		other_us += MAX(number[F_WITHHELD], 0) + MAX(number[F_PROXY_REQUEST], 0) +
			    MAX(number[F_PROXY_REPLY], 0) + MAX(number[F_BETWEEN], 0);
	if (known(number[F_WAITED]))
		snprintf(outcome, sizeof(outcome), "%s at %.0f", record->text[F_OUTCOME],
			 (double)number[F_WAITED] / 1000);
	else
		snprintf(outcome, sizeof(outcome), "%s%s", record->text[F_OUTCOME],
			 !number[F_STREAM]	     ? ", not streamed" :
			 record->side == SIDE_CLIENT ? ", client" :
						       "");
	snprintf(row, TABLE_ROW_BYTES, ROW_FORMAT,
		 format_time(time, number[F_START_TIME]) + strlen("2026-01-31T"),
		 count_cell(cells[0], number[F_PROMPT_TOKENS]),
		 count_cell(cells[1], number[F_OUTPUT_TOKENS]),
		 time_cell(cells[2], number[F_NETWORK]), time_cell(cells[3], number[F_QUEUE]),
		 time_cell(cells[4], number[F_FRONTEND]), time_cell(cells[5], number[F_PREFILL]),
		 time_cell(cells[6], number[F_FIRST_SAMPLE]), time_cell(cells[7], other_us),
		 time_cell(cells[8], number[F_TTFT]), outcome);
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
	format_row(output->slowest[at].text, record);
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
	format_row(row, record);
	fprintf(output->file, "%s\n", row);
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
