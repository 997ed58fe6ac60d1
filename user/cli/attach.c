#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "session/live.h"
#include "session/signals.h"
#include "probe/discover/discovery.h"
#include "probe/attach/tracer.h"
#include "cli/options/parse.h"

static bool is_length(const char *text)
{
	int64_t length_ns;

	return parse_duration(text, 0, &length_ns);
}

/* A capture is made only once its server comes, which may be when nobody is watching. */
static int check_capture_folder(const char *path)
{
	char copy[PATH_MAX];

	if (!access(dirname(text_copy(copy, sizeof(copy), path, strlen(path))), W_OK | X_OK))
		return EXIT_DONE;
	return log_error(EXIT_FAILED, "cannot write beside %s: %s; %s", path, strerror(errno),
			 write_cure(errno));
}

/* Gives an exit code. */
static int check_all(const struct options *options)
{
	const struct format *format = options->format;
	const char *capture_path = options->capture_path;

	if (options->gpu_window_ns)
		return log_error(EXIT_USAGE,
				 "--gpu with --all would load an agent into every server that ever "
				 "starts; run 'ttft attach --gpu PID' beside it");
	if (format->watcher.event || format->watcher.gpu_work || format == &folded_format)
		return log_error(EXIT_USAGE,
				 "--format %s shows one server at a time; with --all, add -w and "
				 "give a capture to 'ttft report'",
				 format->name);
	if (options->profile && !capture_path)
		return log_error(EXIT_USAGE, "a profile is of one server; with --all, add -w and "
					     "give a capture to 'ttft report'");
	if (capture_path && !options_can_name_captures(options))
		return log_error(EXIT_USAGE,
				 "--all makes a capture for each server; give -w a name "
				 "that theirs can start with, like host.ttft");
	return capture_path ? check_capture_folder(capture_path) : EXIT_DONE;
}

int command_attach(int argc, char **argv)
{
	static const struct usage usage = {
		.arguments = "[PID]",
		.purpose =
			"Trace a running server, and split each request's time to first token. "
			"Without --gpu it only watches: the server is sent nothing, and nothing is "
			"loaded into it.",
		.groups = OPTIONS_TARGET | OPTIONS_TRACING,
		.failure_code = EXIT_USAGE,
	};
	struct options options;

	options_parse(&usage, argc, argv, &options);
	if (options.argument_count + !!options.pid + !!options.port + options.all > 1)
		return log_error(EXIT_USAGE,
				 "more than one target; give one PID, one --port or --all");
	if (options.argument_count && options.gpu_window_ns && is_length(options.arguments[0]))
		return log_error(EXIT_USAGE, "'%s' is no pid; write the window as --gpu=%s",
				 options.arguments[0], options.arguments[0]);
	if (options.argument_count)
		options.pid = (int)options_number("the pid", options.arguments[0], INT32_MAX);

	int refusal = options.all ? check_all(&options) : EXIT_DONE;

	if (refusal)
		return refusal;
	if (!options.no_probes && tracer_check())
		return EXIT_FAILED;

	int root = options.all ? 0 : discover_server(options.pid, options.port);

	return root < 0 ? EXIT_FAILED : live_trace(&options, root, NULL, stop_signals_fd());
}
