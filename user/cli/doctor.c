#include "base/log.h"
#include "cli/commands.h"
#include "session/results.h"
#include "output/checkup.h"
#include "cli/options/parse.h"

int command_doctor(int argc, char **argv)
{
	static const struct usage usage = {
		.arguments = "[PID]",
		.purpose =
			"Say whether attach would work, what it would give, and how to mend what is amiss. The server is not touched, and the output suits a bug report.",
		.groups = OPTIONS_CHECKUP,
		.failure_code = EXIT_USAGE,
	};
	struct options options;
	struct results results;
	struct checkup checkup = {};

	options_parse(&usage, argc, argv, &options);
	if (options.argument_count + !!options.pid + !!options.port > 1)
		return log_error(EXIT_USAGE, "more than one target; give one PID or one --port");
	if (options.argument_count)
		options.pid = (int)options_number("the pid", options.arguments[0], INT32_MAX);
	if (options.format != &table_format && options.format != &json_format)
		return log_error(EXIT_USAGE, "doctor cannot be written as %s; use table or json",
				 options.format->name);
	if (results_open(&results, &options, false))
		return EXIT_FAILED;
	checkup_run(&checkup, options.pid, options.port);
	(options.format == &json_format ? json_checkup : table_checkup)(&results.output, &checkup,
									TTFT_VERSION);
	return results_close(&results, NULL, 0) || !checkup_passes(&checkup) ? EXIT_FAILED :
									       EXIT_DONE;
}
