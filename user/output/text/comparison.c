/* The text of ttft compare: the pairs of requests, and where the gap in TTFT lies. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "output/comparison.h"
#include "output/text/cells.h"
#include "output/text/sections.h"

#define PAIR_FORMAT "%-12.12s %6s %9s %9s %9s %7s %9s %9s  %s"

static const struct {
	const char *label, *place;
} rows[FIELDS] = {
	[F_CLIENT_TTFT] = { "client TTFT" },
	[F_SERVER_TTFT] = { "server TTFT" },
	[F_GAP] = { "gap" },
	[F_RTT] = { "  round trip", "is the network's round trip" },
	[F_TRANSMIT] = { "  transmit", "is spent with the first token held by the server's TCP" },
	[F_CLIENT_DELAY] = { "  client delay",
			     "is the client's own: the token sat unread in the client's socket" },
	[F_BETWEEN] = { "  between",
			"is spent between client and server: in a proxy, or on the network to it" },
	[F_PROXY_REQUEST] = { "   proxy request", "before it forwards the request" },
	[F_PROXY_REPLY] = { "   proxy reply", "on the first token's way back" },
	[F_BACKLOG] = { "backlog" },
	[F_DNS] = { "DNS" },
	[F_CONNECT] = { "connect" },
	[F_TLS] = { "TLS" },
};

void table_pair(struct output *output, const struct record *record)
{
	static const enum field timed[] = { F_CLIENT_TTFT, F_SERVER_TTFT,  F_GAP,
					    F_RTT,	   F_CLIENT_DELAY, F_BETWEEN };
	char time[TIME_TEXT_BYTES], cells[ARRAY_SIZE(timed) + 1][CELL_BYTES];
	const char *texts[ARRAY_SIZE(timed)];

	if (!output->written++)
		fprintf(output->file, "%s" PAIR_FORMAT "%s\n", style(output, BOLD), "time (UTC)",
			"prompt", "client ms", "server", "gap", "rtt", "delay", "between", "match",
			style(output, PLAIN));
	for (size_t i = 0; i < ARRAY_SIZE(timed); i++)
		texts[i] = time_cell(cells[i + 1], record->number[timed[i]]);
	fprintf(output->file, PAIR_FORMAT "\n",
		known(record->number[F_START_TIME]) ?
			format_time(time, record->number[F_START_TIME]) + strlen("2026-01-31T") :
			"-",
		count_cell(cells[0], record->number[F_PROMPT_TOKENS]), texts[0], texts[1], texts[2],
		texts[3], texts[4], texts[5],
		record->text[F_MATCH]		  ?:
			record->text[F_SERVER_ID] ? "server only" :
						    "client only");
}

void put_matches(FILE *file, const struct compared *comparison)
{
	static const char *const ways[MATCHES] = { NULL, "by id", "by the number in their ids",
						   "by order and shape" };
	const struct gap *gap = comparison->gap;
	int64_t total =
		gap->matched[MATCH_ID] + gap->matched[MATCH_NUMBER] + gap->matched[MATCH_ORDER];
	const char *separator = ": ";

	fprintf(file, "%" PRId64 " of %" PRId64 " requests of %s joined", total,
		total + gap->unmatched[SIDE_CLIENT], comparison->client ?: "the client");
	for (enum match match = MATCH_ID; match < MATCHES; match++) {
		if (gap->matched[match]) {
			fprintf(file, "%s%" PRId64 " %s", separator, gap->matched[match],
				ways[match]);
			separator = ", ";
		}
	}
	fputc('\n', file);
	if (gap->unmatched[SIDE_SERVER])
		fprintf(file,
			"%" PRId64
			" more at the server, such as warm-up or other clients' requests\n",
			gap->unmatched[SIDE_SERVER]);
}

static void put_largest_part(FILE *file, const struct compared *comparison)
{
	const struct gap *gap = comparison->gap;
	enum field blame = gap_largest_part(gap);
	struct slow_proxy proxy = gap_slow_proxy(gap, comparison->servers.hops);
	char name[SOURCE_NAME_BYTES];

	if (blame == FIELDS) {
		fputs("\nThe client's TTFT is the shorter, so the client counts an earlier event as the first token.\n",
		      file);
		return;
	}
	if (blame == F_SERVER_TTFT) {
		fputs("\nThe two sides agree, so the time is the server's. 'ttft report' splits it.\n",
		      file);
		return;
	}
	if (proxy.source)
		fprintf(file, "\n%.0f%% of the gap is spent in %s, %s.\n", proxy.share * 100,
			source_name(name, proxy.source), rows[proxy.part].place);
	else
		fprintf(file, "\n%.0f%% of the gap %s.\n", gap_row(gap, blame)->slow_share * 100,
			gap->without_server ?
				"is spent between the hops that were traced, or beyond them" :
				rows[blame].place);
	if (gap->without_server)
		fprintf(file,
			"No capture has the server of %" PRId64
			" request%s, so that server's time counts as 'between'.\n",
			gap->without_server, plural(gap->without_server));
	if (2 * gap->wide < gap_row(gap, F_GAP)->count)
		fprintf(file,
			"The gap is wide in only %" PRId64
			" of the requests. In the rest the time is the server's.\n",
			gap->wide);
	if (blame == F_BETWEEN && !proxy.source && !gap_row(gap, F_CLIENT_DELAY)->count &&
	    !comparison->is_quick_client)
		fputs("That includes any delay in the client itself, which 'ttft run -- CLIENT' would show.\n",
		      file);
}

void put_gap_verdict(FILE *file, const struct compared *comparison)
{
	char caveat[CAP_CAVEAT_BYTES];

	put_largest_part(file, comparison);
	if (cap_caveat(caveat, comparison))
		fprintf(file, "%s\n", caveat);
}

void table_comparison(const struct output *output, const struct compared *comparison)
{
	const struct gap *gap = comparison->gap;
	int64_t count = gap_row(gap, F_GAP)->count;
	FILE *file = output->file;
	char title[32];

	fputs(output->written ? "\n" : "", file);
	for (size_t i = 0; i < comparison->servers.run_count; i++)
		table_run(file, comparison->servers.runs[i]);
	table_conditions(file, &comparison->servers);
	put_matches(file, comparison);
	if (!count)
		return;
	snprintf(title, sizeof(title), "%" PRId64 " with a token", count);
	fprintf(file, "\n%s%-19s p50 ms %9s %9s   share of the gap%s\n", style(output, BOLD), title,
		"p95", "p99", style(output, PLAIN));
	for (size_t row = 0; row < GAP_ROWS; row++) {
		const struct distribution *distribution = &gap->rows[row];

		if (!distribution->count)
			continue;
		put_figures(file, rows[gap_fields[row]].label, distribution);
		if (!isnan(distribution->slow_share))
			fprintf(file, "   %3.0f%%", distribution->slow_share * 100);
		else if (gap_fields[row] >= F_BACKLOG && gap_fields[row] <= F_TLS)
			fprintf(file, "   before the TTFT, in %" PRId64 " request%s",
				distribution->count, plural(distribution->count));
		fputc('\n', file);
	}
	table_proxies(output, comparison->servers.hops);
	put_gap_verdict(file, comparison);
	fputs("~ Estimated. The round trip is the lowest that the server saw. 'between' is the rest of the gap.\n",
	      file);
	if (comparison->caveat)
		fprintf(file, "%s\n", comparison->caveat);
}
