/* ttft compare: explains the gap between a client's TTFT and its servers'. */
#include <errno.h>
#include <stdlib.h>

#include "analysis/pairs.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/options/inputs.h"
#include "cli/options/parse.h"
#include "client/tools.h"
#include "session/compare_sides.h"

static int check_fields(const struct filter *filter)
{
	for (size_t i = 0; i < filter->count; i++) {
		const enum field *column = pair_columns;

		while (*column < FIELDS && *column != filter->conditions[i].field)
			column++;
		if (*column == FIELDS)
			return log_error(
				-EINVAL,
				"--where: a pair has no field '%s'; use one such as client_ttft_ms, as --format csv shows them",
				fields[filter->conditions[i].field].name);
	}
	return 0;
}

int command_compare(int argc, char **argv)
{
	struct options options;

	options_parse(&compare_command, argc, argv, &options, NULL);
	if (check_fields(&options.filter) || inputs_gather(&options))
		return EXIT_USAGE;
	if (options.input_count < 2) {
		free(options.inputs);
		return log_error(
			EXIT_USAGE,
			"compare takes a client's file and a server's capture; try 'ttft compare client.ttft server.ttft'");
	}

	int error = compare_sides(&options);

	free(options.inputs);
	return error ? EXIT_FAILED : EXIT_DONE;
}

static const struct example examples[] = {
	{ "Compare a capture from 'ttft bench -w' with the server's capture.",
	  "ttft compare client.ttft server.ttft" },
	{ "Compare a load tool's results with the captures of two replicas.",
	  "ttft compare results.json replica-1.ttft replica-2.ttft" },
	{ "List the requests for which the gap is over 100 ms.",
	  "ttft compare client.ttft server.ttft --list --where 'gap_ms>100'" },
	{},
};

const struct command compare_command = {
	.id = COMMAND_COMPARE,
	.name = "compare",
	.run = command_compare,
	.summary = "explain the gap between TTFT at a client and at its servers",
	.arguments = "CLIENT SERVER...",
	.argument_kind = VALUE_FILE,
	.description = "Match a client's requests with the same requests at its servers, and "
		       "explain why the client saw a different time to first token (TTFT). CLIENT "
		       "is a capture, or a result file of " TOOL_NAMES
		       ". Each SERVER is a capture from the "
		       "same run. This command needs no privilege.",
	.formats = "table, json, jsonl, csv or html",
	.examples = examples,
};
