/* ttft attach: traces servers that are already running. */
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

/*
 * Checks that the other options work with several servers. choice is how the user chose those, as
 * in "with --all". Returns an exit code.
 */
static int check_several(const struct options *options, const char *choice)
{
	const struct format *format = options->format;
	const char *capture_path = options->capture_path;

	if (format->watcher.event || format->watcher.gpu_work || format == &folded_format)
		return log_error(EXIT_USAGE,
				 "--format %s shows one server at a time; %s, add -w and give a "
				 "capture to 'ttft report'",
				 format->name, choice);
	if (options->profile && !capture_path)
		return log_error(EXIT_USAGE,
				 "a profile covers one server; %s, add -w and give a capture to "
				 "'ttft report'",
				 choice);
	if (capture_path && !options_can_name_captures(options))
		return log_error(EXIT_USAGE,
				 "%s, there is a capture for each server; give -w a file name "
				 "to base their names on, such as host.ttft",
				 choice);
	return EXIT_DONE;
}

static int check_all(const struct options *options)
{
	if (options->gpu.is_on)
		return log_error(EXIT_USAGE,
				 "--gpu with --all would load an agent into every server that ever "
				 "starts; run 'ttft attach --gpu PID' separately");

	int code = check_several(options, "with --all");

	return code || !options->capture_path ? code : check_capture_folder(options->capture_path);
}

/* Exits if the argument is not a number. */
static int pid_at(const struct options *options, int index)
{
	return (int)option_number("the pid", options->arguments[index], INT32_MAX);
}

static int check_pids(const struct options *options)
{
	for (int i = 0; i < options->argument_count; i++) {
		const char *word = options->arguments[i];

		if (options->gpu.is_on && is_duration(word))
			return log_error(EXIT_USAGE,
					 "'%s' is not a pid; write the window as --gpu=%s", word,
					 word);
		pid_at(options, i);
	}
	return EXIT_DONE;
}

/* Appends an int for the root of each server that the user chose. Returns an exit code. */
static int find_roots(const struct options *options, struct buffer *roots)
{
	if (!options->argument_count) {
		int root = discover_server(options->pid, options->port);

		buffer_append(roots, &root, sizeof(root));
		return root < 0 ? EXIT_FAILED : EXIT_DONE;
	}
	for (int i = 0; i < options->argument_count; i++)
		if (discover_another(pid_at(options, i), roots))
			return EXIT_FAILED;

	size_t count = ITEM_COUNT(int, roots);

	if (count > MAX_SERVERS)
		return log_error(EXIT_USAGE,
				 "these pids are of %zu servers, and one ttft traces at most %d; "
				 "share them among several",
				 count, MAX_SERVERS);
	return count > 1 ? check_several(options, "with several pids") : EXIT_DONE;
}

int command_attach(int argc, char **argv)
{
	struct options options;

	options_parse(&attach_command, argc, argv, &options, NULL);
	if (!!options.argument_count + !!options.pid + !!options.port + options.all > 1)
		return log_error(
			EXIT_USAGE,
			"more than one target; give a list of pids, or one --port, or --all");

	int code = options.all ? check_all(&options) : check_pids(&options);

	if (code)
		return code;
	if (!options.no_probes && tracer_check())
		return EXIT_FAILED;

	struct buffer roots = {};

	code = options.all ? EXIT_DONE : find_roots(&options, &roots);
	code = code ?: live_trace(&options, &roots, NULL, stop_signals_fd());
	buffer_free(&roots);
	return code;
}

static const struct example examples[] = {
	{ "Find the LLM server, and trace it until Ctrl-C.", "sudo ttft attach" },
	{ "Trace the server on port 8000 for five minutes, and save a capture.",
	  "sudo ttft attach --port 8000 --duration 5m -w slow.ttft" },
	{ "Show only the requests that waited over 500 ms for a token.",
	  "sudo ttft attach --where 'ttft_ms>500'" },
	{ "Trace the server with pid 4121, and its GPU kernels for one minute.",
	  "sudo ttft attach --gpu=1m 4121" },
	{ "Trace a router and its two replicas, and save a capture of each.",
	  "sudo ttft attach -w fleet.ttft 4100 4121 4122" },
	{ "Serve metrics for every LLM server and router on this host.",
	  "sudo ttft attach --all --quiet --prometheus 127.0.0.1:9464" },
	{ "Leave it on, and keep the minutes around each wait of over two seconds.",
	  "sudo ttft attach --all -q -w night.ttft --keep-when 'ttft_ms>2000'" },
	{},
};

const struct command attach_command = {
	.id = COMMAND_ATTACH,
	.name = "attach",
	.run = command_attach,
	.summary = "trace a running server, and split each request's TTFT",
	.arguments = "[PID...]",
	.argument_kind = VALUE_PID,
	.description = "Trace a running LLM server, and show where each request's time to first "
		       "token (TTFT) went. Ctrl-C stops the trace and prints a summary. Tracing "
		       "needs root. Nothing is sent to the server, and only --gpu loads code into "
		       "it. With several pids, the trace goes on until the last has exited, and -w "
		       "saves a capture of each.",
	.formats = FORMAT_NAMES,
	.examples = examples,
};
