/* Reads the files of a client and its servers, and writes their requests in pairs. */
#include "session/compare_sides.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "client/tools.h"
#include "output/comparison.h"
#include "session/replay.h"
#include "session/results.h"

#define MAX_SKEW_S 60

struct compare {
	const struct options *options;
	struct replay *replays; /* the client's first */
	const struct run **runs;
	int source, error;
	int64_t served;	   /* the records of the servers' side so far */
	struct hops *hops; /* of the servers' side */
	struct pairs pairs;
	struct summary servers;
	struct gap gap;
	struct compared comparison;
};

static void take_sighting(void *context, const struct record *record, int source, int64_t start_us)
{
	struct compare *compare = context;

	if (!compare->error && !pairs_add(&compare->pairs, record, source, start_us))
		compare->error =
			log_error(-E2BIG, "one side has over %d requests; compare a shorter run",
				  MAX_SIGHTINGS);
}

/* A proxy's capture has records of both sides. Its place among the inputs picks the side. */
static bool take_record(void *context, const struct record *record, const struct run *run)
{
	struct compare *compare = context;
	int64_t start_ns = record->number[F_START_TIME];

	(void)run;
	if (record->path && record->forwarding.is_call)
		tally_add(record->path->own);
	if (record->side != (compare->source ? SIDE_SERVER : SIDE_CLIENT))
		return true;
	compare->served += compare->source > 0;
	if (compare->source)
		summary_add(&compare->servers, record);
	if (record->path &&
	    (record->path->is_aside || path_entry(record->path) != record->path->own))
		return true;
	take_sighting(compare, record, compare->source,
		      known(start_ns) ? start_ns / NS_PER_US : UNKNOWN);
	return true;
}

/* The capture must be open. */
static int read_capture(struct compare *compare)
{
	struct replay *replay = &compare->replays[compare->source];
	int error = replay_run(replay, take_record, compare, &compare->error);

	if (!error)
		compare->runs[compare->source] = timeline_run(replay->timeline);
	return error ?: compare->error;
}

static int read_client(struct compare *compare)
{
	struct chain client = compare->options->inputs[0];
	const char *name = strcmp(client.path, "-") ? client.path : "standard input";
	const struct tool *tool = NULL;
	char copy[FILE_COPY_NAME_BYTES];
	const char *path = client.path = file_to_reread(client.path, copy);

	if (!path)
		return -EIO;

	int error = capture_is_at(path) ?
			    replay_open(compare->replays, client) ?: read_capture(compare) :
		    tools_read(path, name, take_sighting, compare, &tool) ?:
									    compare->error;

	if (error)
		return error;
	if (!compare->pairs.sides[SIDE_CLIENT].size)
		return log_error(
			-ENODATA,
			"%s has no client-side request; give the client's file first, from 'ttft bench -w FILE' or 'ttft run -w FILE -- CLIENT'",
			name);
	if (tool) {
		compare->comparison = (struct compared){ .client = tool->name, tool->caveat };
		compare->pairs.is_numbered = tool->numbers_requests;
	} else if (compare->runs[0]->is_bench) {
		compare->comparison.client = "ttft bench";
		compare->comparison.is_quick_client =
			!warnings_has(&compare->runs[0]->warnings, WARNING_BENCH_BUSY);
	}
	return 0;
}

static int read_all(struct compare *compare)
{
	const struct options *options = compare->options;
	int error = read_client(compare) ?:
					   replay_scout(compare->replays + 1, options->inputs + 1,
							options->input_count - 1, compare->hops);

	while (!error && (size_t)++compare->source < options->input_count) {
		int64_t before = compare->served;

		error = read_capture(compare);
		if (!error && compare->served == before)
			log_line(
				"%s has no server-side request; make it with 'ttft attach -w FILE' while the client runs",
				options->inputs[compare->source].path);
	}
	return error ?: compare->pairs.sides[SIDE_SERVER].size ? 0 : -ENODATA;
}

static void tally_proxies(const struct hops *hops, const struct sighting *server)
{
	struct hop_path path = {};

	if (hop_at(hops, server->hop))
		path_find(&path, hop_at(hops, server->hop));
	for (size_t i = 0; i < path.count; i++)
		if (!path.hops[i]->is_call)
			tally_add(path.hops[i]);
}

static void put_pair(struct compare *compare, struct output *output, const struct sighting *client,
		     const struct sighting *server)
{
	const struct options *options = compare->options;
	struct record record;

	pair_record(client, server, &record);
	if (!filter_passes(&options->filter, &record,
			   compare->runs[server ? server->source : 0] ?: compare->runs[1]))
		return;
	gap_add(&compare->gap, &record, client ? client->match : MATCH_NONE);
	if (server && known(record.number[F_GAP]))
		tally_proxies(compare->hops, server);
	if (options->format != &table_format && !options->quiet)
		options->format->record(output, &record);
	else if (options->list && !options->quiet)
		table_pair(output, &record);
}

static void log_pairing_warnings(const struct compare *compare)
{
	const struct gap *gap = &compare->gap;

	if (gap->matched[MATCH_ID] + gap->matched[MATCH_NUMBER] + gap->matched[MATCH_ORDER] &&
	    !gap_row(gap, F_GAP)->count)
		log_line(
			"no pair has a first token on both sides; have the client ask for a stream");
	FOR_EACH_ITEM (const struct sighting, client, &compare->pairs.sides[SIDE_CLIENT]) {
		if (!client->partner || gap->matched[MATCH_ID] || !known(client->unix_ns) ||
		    !known(client->partner->unix_ns))
			continue;

		int64_t apart_s = llabs(client->unix_ns - client->partner->unix_ns) / NS_PER_S;

		if (apart_s > MAX_SKEW_S)
			log_line(
				"no id joins the client to the server, and their clocks are %" PRId64
				" s apart; check that both files are from the same run, because a rerun would match by order too",
				apart_s);
		return;
	}
}

static int write_all(struct compare *compare)
{
	const struct options *options = compare->options;
	struct compared *comparison = &compare->comparison;
	struct results results;
	int error = results_open(&results, options, false);
	bool has_pair = false;

	if (error)
		return error;
	results.output.columns = pair_columns;
	for (size_t i = 0; i < options->input_count; i++)
		if (compare->runs[i])
			log_warnings(compare->runs[i], false, &results.warnings_logged);
	FOR_EACH_ITEM (const struct sighting, client, &compare->pairs.sides[SIDE_CLIENT]) {
		put_pair(compare, &results.output, client, client->partner);
		has_pair |= client->match;
	}
	FOR_EACH_ITEM (const struct sighting, server, &compare->pairs.sides[SIDE_SERVER])
		if (!server->partner)
			put_pair(compare, &results.output, NULL, server);
	gap_finish(&compare->gap);
	summary_add_runs(&compare->servers, compare->runs + 1, options->input_count - 1);
	log_pairing_warnings(compare);
	comparison->gap = &compare->gap;
	comparison->servers =
		(struct totals){ &compare->servers, compare->runs + 1, options->input_count - 1 };
	comparison->servers.hops = compare->hops;
	/* ttft bench times its own queue, as its backlog. */
	if (!compare->runs[0] || !compare->runs[0]->is_bench)
		comparison->client_cap = pairs_client_cap(&compare->pairs);
	comparison->servers.captures =
		(struct capture_names){ options->inputs + 1, options->input_count - 1 };
	if (options->format == &table_format)
		table_comparison(&results.output, comparison);
	else if (options->format == &json_format)
		json_comparison(&results.output, comparison);
	else if (options->format == &html_format)
		html_comparison(&results.output, comparison);
	else if (options->format->end)
		options->format->end(&results.output, NULL);
	if (options->quiet && !options->format->has_summary)
		table_comparison(&(struct output){ stderr }, comparison);
	error = results_close(&results, NULL, 0);
	return error || has_pair ?
		       error :
		       log_error(
			       -ENODATA,
			       "no request could be joined; give files from the same run, and have the client send an X-Request-Id");
}

int compare_sides(const struct options *options)
{
	struct compare compare = { options, xzalloc(options->input_count * sizeof(struct replay)),
				   xzalloc(options->input_count * sizeof(void *)),
				   .hops = hops_new(false) };
	int error = read_all(&compare);

	if (!error) {
		pairs_join(&compare.pairs);
		error = write_all(&compare);
	}
	for (size_t i = 0; i < options->input_count; i++)
		replay_free(&compare.replays[i]);
	free(compare.replays);
	free(compare.runs);
	hops_free(compare.hops);
	pairs_free(&compare.pairs);
	summary_free(&compare.servers);
	gap_free(&compare.gap);
	return error;
}
