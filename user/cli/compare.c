#include <errno.h>
#include <stdlib.h>

#include "analysis/pairs.h"
#include "base/log.h"
#include "cli/commands.h"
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
	static const struct usage usage = {
		.arguments = "CLIENT SERVER...",
		.purpose =
			"Join a client's requests to those in its servers' captures, and explain the gap between their TTFTs. CLIENT is a capture, or a result file of " TOOL_NAMES
			".",
		.groups = OPTIONS_LIST,
		.failure_code = EXIT_USAGE,
	};
	struct options options;

	options_parse(&usage, argc, argv, &options);
	if (options.format == &perfetto_format || options.format == &folded_format)
		return log_error(
			EXIT_USAGE,
			"compare cannot be written as %s; use table, json, jsonl, csv or html",
			options.format->name);
	if (check_fields(&options.filter) || options_gather_inputs(&options))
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
