#include "base/log.h"
#include "cli/commands.h"
#include "cli/options/parse.h"
#include "probe/attach/tracer.h"
#include "session/launch.h"

int command_run(int argc, char **argv)
{
	static const struct usage usage = {
		.arguments = "-- COMMAND...",
		.purpose = "Start a server, and trace it until it exits. A limit or a failure ends "
			   "the trace, and never the server. The exit code is the command's.",
		.groups = OPTIONS_TRACING,
		.runs_command = true,
		.failure_code = EXIT_RUN_FAILED,
	};
	struct options options;

	options_parse(&usage, argc, argv, &options);
	if (!options.argument_count)
		return log_error(EXIT_RUN_FAILED,
				 "no command given; try 'ttft run -- vllm serve MODEL'");
	if (!options.no_probes && tracer_check())
		return EXIT_RUN_FAILED;
	return launch_and_trace(&options);
}
