/* ttft run: starts a command, and traces it until it exits. */
#include "base/log.h"
#include "cli/commands.h"
#include "cli/options/parse.h"
#include "engine/engine.h"
#include "probe/attach/tracer.h"
#include "session/launch.h"

int command_run(int argc, char **argv)
{
	struct options options;

	options_parse(&run_command, argc, argv, &options, NULL);
	if (!options.argument_count)
		return log_error(EXIT_RUN_FAILED, "no command given; try 'ttft run -- %s'",
				 engine_example_command());
	if (!options.no_probes && tracer_check())
		return EXIT_RUN_FAILED;
	return launch_and_trace(&options);
}

static const struct example examples[] = {
	{ "Trace a server from its start, and save a capture.",
	  "sudo ttft run -w start.ttft -- {server}" },
	{ "Trace its GPU kernels too, until one minute after the first request.",
	  "sudo ttft run --gpu=1m -- {server}" },
	{ "Time the requests that your own client sends.",
	  "sudo ttft run -w client.ttft -- python3 client.py" },
	{},
};

const struct command run_command = {
	.id = COMMAND_RUN,
	.name = "run",
	.run = command_run,
	.summary = "start a server, and trace it until it exits",
	.arguments = "-- COMMAND...",
	.argument_kind = VALUE_COMMAND_LINE,
	.description = "Start a server or a client, and trace it until it exits. Tracing needs "
		       "root. If a limit or a failure ends the trace, the command keeps running. "
		       "ttft exits with the command's exit code. sudo resets PATH, so the command "
		       "may need its full path.",
	.formats = FORMAT_NAMES,
	.examples = examples,
};
