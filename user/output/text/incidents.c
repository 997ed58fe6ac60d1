/* The section of incidents: each bad period, its cause, and the command that explains it. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "output/text/cells.h"
#include "output/text/sections.h"

#define MOST_LISTED 20
#define INDENT "   "

static void put_incident(const struct output *output, const struct incident *incident,
			 size_t number, bool names_server)
{
	const struct incident_server *server = incident->server;
	char from[TIME_TEXT_BYTES], until[TIME_TEXT_BYTES], host[64], container[16];
	FILE *file = output->file;
	size_t date = strlen("2026-01-31T");

	format_time(from, incident->from_ns);
	format_time(until, incident->until_ns);
	fprintf(file, "%s%zu. %.10s %.8s to %.8s UTC (%.1f s): %s%s\n", style(output, BOLD), number,
		from, from + date, until + date,
		(double)(incident->until_ns - incident->from_ns) / NS_PER_S,
		incident->cause ? cause_id(incident->cause) : "no cause was found",
		style(output, PLAIN));
	if (names_server)
		fprintf(file, INDENT "On %s, port %s%s%s\n",
			text_for_terminal(host, sizeof(host), server->host ?: "an unknown host"),
			count_cell(from, server->port), server->container ? ", in " : "",
			text_for_terminal(container, sizeof(container), server->container ?: ""));
	fprintf(file,
		INDENT "%" PRId64 " request%s waited up to %.0f ms, where the usual is %.0f ms",
		incident->requests, plural(incident->requests), (double)incident->longest_us / 1000,
		(double)server->usual_us / 1000);
	if (incident->without_token)
		fprintf(file, "; %" PRId64 " got no token", incident->without_token);
	fputc('\n', file);
}

static int64_t weight_of(const struct incident *incident)
{
	return incident->requests * incident->longest_us;
}

static bool is_among_worst(const struct incidents *incidents, const struct incident *incident)
{
	size_t worse = 0;

	FOR_EACH_ITEM (const struct incident, other, &incidents->all)
		if ((weight_of(other) > weight_of(incident) ||
		     (weight_of(other) == weight_of(incident) && other < incident)) &&
		    ++worse == MOST_LISTED)
			return false;
	return true;
}

void table_incidents(const struct output *output, const struct totals *totals)
{
	const struct incidents *incidents = totals->incidents;
	size_t count = incidents ? ITEM_COUNT(struct incident, &incidents->all) : 0, number = 0;

	if (!count)
		return;

	char *arguments = capture_names_exist(&totals->captures) ?
				  capture_names_for_shell(&totals->captures) :
				  NULL;

	if (count > MOST_LISTED)
		fprintf(output->file,
			"\nThe worst %d of %zu incidents (--format json lists all):\n", MOST_LISTED,
			count);
	else
		fputs("\nIncidents:\n", output->file);
	FOR_EACH_ITEM (const struct incident, incident, &incidents->all) {
		if (!is_among_worst(incidents, incident))
			continue;
		put_incident(output, incident, ++number,
			     ITEM_COUNT(void *, &incidents->servers) > 1);
		if (arguments)
			fprintf(output->file, INDENT "ttft explain %s --id %s\n", arguments,
				incident->worst_id);
	}
	free(arguments);
}
