/* ttft attach: traces a server that is already running. */
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/options/parse.h"
#include "cli/options/values.h"
#include "probe/attach/tracer.h"
#include "probe/discover/discovery.h"
#include "session/live.h"
#include "session/signals.h"

static bool is_duration(const char *text)
{
	int64_t duration_ns;

	return parse_duration(text, 0, &duration_ns);
}

/* With --all, a capture is created only when a server starts, so check the folder now. */
static int check_capture_folder(const char *path)
{
	char copy[PATH_MAX];

	if (!access(dirname(text_copy(copy, sizeof(copy), path, strlen(path))), W_OK | X_OK))
		return EXIT_DONE;
	return log_error(EXIT_FAILED, "cannot write in the folder of %s: %s; %s", path,
			 strerror(errno), write_error_hint(errno));
}

/* Checks that the other options work with --all. Returns an exit code. */
static int check_all(const struct options *options)
{
	const struct format *format = options->format;
	const char *capture_path = options->capture_path;

	if (options->gpu.is_on)
		return log_error(EXIT_USAGE,
				 "--gpu with --all would load an agent into every server that ever "
				 "starts; run 'ttft attach --gpu PID' separately");
	if (format->watcher.event || format->watcher.gpu_work || format == &folded_format)
		return log_error(EXIT_USAGE,
				 "--format %s shows one server at a time; with --all, add -w and "
				 "give a capture to 'ttft report'",
				 format->name);
	if (options->profile && !capture_path)
		return log_error(EXIT_USAGE, "a profile covers one server; with --all, add -w and "
					     "give a capture to 'ttft report'");
	if (capture_path && !options_can_name_captures(options))
		return log_error(EXIT_USAGE,
				 "--all makes a capture for each server; give -w a file name "
				 "to base their names on, such as host.ttft");
	return capture_path ? check_capture_folder(capture_path) : EXIT_DONE;
}

int command_attach(int argc, char **argv)
{
	struct options options;

	options_parse(&attach_command, argc, argv, &options, NULL);
	if (options.argument_count + !!options.pid + !!options.port + options.all > 1)
		return log_error(EXIT_USAGE,
				 "more than one target; give one PID, one --port or --all");
	if (options.argument_count && options.gpu.is_on && is_duration(options.arguments[0]))
		return log_error(EXIT_USAGE, "'%s' is not a pid; write the window as --gpu=%s",
				 options.arguments[0], options.arguments[0]);
	if (options.argument_count)
		options.pid = (int)option_number("the pid", options.arguments[0], INT32_MAX);

	int code = options.all ? check_all(&options) : EXIT_DONE;

	if (code)
		return code;
	if (!options.no_probes && tracer_check())
		return EXIT_FAILED;

	int root = options.all ? 0 : discover_server(options.pid, options.port);

	return root < 0 ? EXIT_FAILED : live_trace(&options, root, NULL, stop_signals_fd());
}

static const struct example examples[] = {
	{ "Find the LLM server, and trace it until Ctrl-C.", "sudo ttft attach" },
	{ "Trace the server on port 8000 for five minutes, and save a capture.",
	  "sudo ttft attach --port 8000 --duration 5m -w slow.ttft" },
	{ "Show only the requests that waited over 500 ms for a token.",
	  "sudo ttft attach --where 'ttft_ms>500'" },
	{ "Trace the server with pid 4121, and its GPU kernels for one minute.",
	  "sudo ttft attach --gpu=1m 4121" },
	{ "Serve metrics for every LLM server on this host.",
	  "sudo ttft attach --all --quiet --prometheus 127.0.0.1:9464" },
	{},
};

const struct command attach_command = {
	.id = COMMAND_ATTACH,
	.name = "attach",
	.run = command_attach,
	.summary = "trace a running server, and split each request's TTFT",
	.arguments = "[PID]",
	.argument_kind = VALUE_PID,
	.description = "Trace a running LLM server, and show where each request's time to first "
		       "token (TTFT) went. Ctrl-C stops the trace and prints a summary. Tracing "
		       "needs root. Nothing is sent to the server, and only --gpu loads code into "
		       "it.",
	.formats = FORMAT_NAMES,
	.examples = examples,
};
