#include <stdlib.h>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/options/parse.h"
#include "session/explain_request.h"

static void take_option(void *context, int key, char *value)
{
	(void)key;
	*(char **)context = value;
}

int command_explain(int argc, char **argv)
{
	static const struct argp_option own_options[] = {
		{ "id", FIRST_OWN_KEY, "ID", 0,
		  "the request that has this id, request_id, response_id, engine_request_id or trace_id" },
		{},
	};
	struct options options;
	char *id = NULL;
	const struct usage usage = {
		.arguments = "CAPTURE...",
		.purpose =
			"Show one request, by default the slowest, with the steps that it waited through and all that held it up. It needs no privilege.",
		.failure_code = EXIT_USAGE,
		.own = { own_options, take_option, &id },
	};

	options_parse(&usage, argc, argv, &options);
	if (!options.argument_count)
		return log_error(EXIT_USAGE,
				 "no capture given; make one with 'ttft attach -w FILE'");
	if (options.format != &table_format && options.format != &json_format)
		return log_error(
			EXIT_USAGE,
			"explain has no %s; use table or json, or 'ttft report' with --where id=ID",
			options.format->name);
	if (options_gather_inputs(&options))
		return EXIT_USAGE;

	int error = explain_request(&options, id);

	free(options.inputs);
	return error ? EXIT_FAILED : EXIT_DONE;
}
