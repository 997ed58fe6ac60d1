/* ttft explain: shows what delayed one request. */
#include <stdlib.h>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/options/inputs.h"
#include "cli/options/parse.h"
#include "session/explain_request.h"

static const struct option_spec own_options[] = {
	OPTION_TITLE("Request (by default, the slowest that passes the filters)"),
	{ FIRST_OWN_KEY, "id", "ID",
	  "explain the request that has this id, request_id, response_id, engine_request_id or "
	  "trace_id" },
	{},
};

static void take_id(void *id, int key, char *value)
{
	(void)key;
	*(char **)id = value;
}

int command_explain(int argc, char **argv)
{
	struct options options;
	char *id = NULL;

	options_parse(&explain_command, argc, argv, &options, &id);
	if (!options.argument_count)
		return log_error(EXIT_USAGE,
				 "no capture given; make one with 'ttft attach -w FILE'");
	if (inputs_gather(&options))
		return EXIT_USAGE;

	int error = explain_request(&options, id);

	free(options.inputs);
	return error ? EXIT_FAILED : EXIT_DONE;
}

static const struct example examples[] = {
	{ "Explain the slowest request.", "ttft explain slow.ttft" },
	{ "Explain the request that has this id.", "ttft explain slow.ttft --id 548e1406-6" },
	{ "Explain the slowest request that had a short prompt.",
	  "ttft explain slow.ttft --where 'prompt_tokens<1000'" },
	{ "Follow a request from a prefill server to a decode server.",
	  "ttft explain prefill.ttft decode.ttft" },
	{},
};

const struct command explain_command = {
	.id = COMMAND_EXPLAIN,
	.name = "explain",
	.run = command_explain,
	.summary = "show what one request waited for, and what delayed it",
	.arguments = "CAPTURE...",
	.argument_kind = VALUE_FILE,
	.description = "Show one request from a capture: where its time went, the engine steps "
		       "that it waited through, and the requests that delayed it. This command "
		       "needs no privilege.",
	.formats = "table or json",
	.examples = examples,
	.format_hint = ", or 'ttft report' with --where id=ID",
	.own_options = own_options,
	.take_own_option = take_id,
};
