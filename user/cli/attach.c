#include "base/clock.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/session.h"
#include "probe/discovery.h"
#include "probe/tracer.h"

static bool is_length(const char *text)
{
	int64_t length_ns;

	return parse_duration(text, 0, &length_ns);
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
	struct session *session;

	options_parse(&usage, argc, argv, &options);
	if (options.argument_count + !!options.pid + !!options.port > 1)
		return log_error(EXIT_USAGE, "more than one target; give one PID or one --port");
	if (options.argument_count && options.gpu_window_ns && is_length(options.arguments[0]))
		return log_error(EXIT_USAGE, "'%s' is no pid; write the window as --gpu=%s",
				 options.arguments[0], options.arguments[0]);
	if (options.argument_count)
		options.pid = (int)options_number("the pid", options.arguments[0], INT32_MAX);

	int root = (options.no_probes ? 0 : tracer_check()) ?:
			   discover_server(options.pid, options.port);
	int signals = stop_signals_fd();

	if (root < 0 || session_start(&options, root, false, &session))
		return EXIT_FAILED;
	session_announce(session, NULL);
	session_trace(session, signals);

	int verdict = session_stop(session);

	return verdict < 0 ? EXIT_FAILED : verdict;
}
