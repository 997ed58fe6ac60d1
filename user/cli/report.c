#include <stdlib.h>

#include "base/log.h"
#include "cli/commands.h"
#include "session/replay.h"
#include "session/results.h"
#include "cli/options/parse.h"

/* Returns a negative errno, or an exit code. */
static int report(const struct options *options, struct replay *inputs)
{
	size_t count = options->input_count;
	struct results results;
	int error = 0;

	/* Every input is checked before the output is emptied. */
	for (size_t i = 0; i < count && !error; i++)
		error = replay_open(&inputs[i], options->inputs[i]);
	if (error || (error = results_open(&results, options, false)))
		return error;

	const struct run **runs = xzalloc(count * sizeof(void *));

	for (size_t i = 0; i < count; i++) {
		inputs[i].watcher = results_watcher(&results);
		error = replay_run(&inputs[i], results_take, &results, &results.error) ?: error;
		runs[i] = timeline_run(inputs[i].timeline);
		log_warnings(runs[i], false, &results.warnings_logged);
	}
	error = results_close(&results, runs, count) ?: error;
	free(runs);
	return error ?: (int)results.verdict;
}

int command_report(int argc, char **argv)
{
	static const struct usage usage = {
		.arguments = "CAPTURE...",
		.purpose = "Summarise captures, or list their requests. It needs no privilege.",
		.groups = OPTIONS_LIST | OPTIONS_SUMMARY,
		.failure_code = EXIT_USAGE,
	};
	struct options options;

	options_parse(&usage, argc, argv, &options);
	if (!options.argument_count)
		return log_error(EXIT_USAGE,
				 "no capture given; make one with 'ttft attach -w FILE'");
	if (options_gather_inputs(&options))
		return EXIT_USAGE;

	struct replay *inputs = xzalloc(options.input_count * sizeof(*inputs));
	int error = report(&options, inputs);

	for (size_t i = 0; i < options.input_count; i++)
		replay_free(&inputs[i]);
	free(inputs);
	free(options.inputs);
	return error < 0 ? EXIT_FAILED : error;
}
