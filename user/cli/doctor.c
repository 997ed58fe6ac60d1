/* ttft doctor: checks whether tracing would work. */
#include "base/log.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/options/parse.h"
#include "cli/options/values.h"
#include "output/checkup.h"
#include "session/results.h"

int command_doctor(int argc, char **argv)
{
	struct options options;
	struct results results;
	struct checkup checkup = {};

	options_parse(&doctor_command, argc, argv, &options, NULL);
	if (options.argument_count + !!options.pid + !!options.port > 1)
		return log_error(EXIT_USAGE, "more than one target; give one PID or one --port");
	if (options.argument_count)
		options.pid = (int)option_number("the pid", options.arguments[0], INT32_MAX);
	if (results_open(&results, &options, false))
		return EXIT_FAILED;
	checkup_run(&checkup, options.pid, options.port);
	(options.format == &json_format ? json_checkup : table_checkup)(&results.output, &checkup,
									TTFT_VERSION);
	return results_close(&results, NULL, 0) || !checkup_passes(&checkup) ? EXIT_FAILED :
									       EXIT_DONE;
}

static const struct example examples[] = {
	{ "Check this host and its LLM server.", "sudo ttft doctor" },
	{ "Check the server on port 8000, and save the result as JSON.",
	  "sudo ttft doctor --port 8000 --format json -o doctor.json" },
	{},
};

const struct command doctor_command = {
	.id = COMMAND_DOCTOR,
	.name = "doctor",
	.run = command_doctor,
	.summary = "check whether attach would work here, and say what to fix",
	.arguments = "[PID]",
	.argument_kind = VALUE_PID,
	.description = "Check whether 'ttft attach' would work here, what it could measure, and "
		       "how to fix each problem. The server is not touched. The output is meant to "
		       "be pasted into a bug report.",
	.formats = "table or json",
	.examples = examples,
};
