#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "capture/capture.h"
#include "cli/commands.h"
#include "cli/results.h"

struct input {
	struct capture_reader *reader;
	struct timeline *timeline;
};

static int replay(struct input *input, struct results *results)
{
	struct event event;
	int status = 0;

	input->timeline = timeline_new(results_take, results);
	while (!results->error && (status = capture_read(input->reader, &event)) > 0)
		timeline_take(input->timeline, &event);
	timeline_finish(input->timeline);
	results_tell_notes(results, timeline_run(input->timeline));
	return MIN(status, 0);
}

static int report(const struct options *options, struct input *inputs)
{
	size_t count = options->argument_count;
	struct results results;
	int error = 0;

	/* Every input is checked before the output is emptied. */
	for (size_t i = 0; i < count && !error; i++)
		error = capture_open(options->arguments[i], &inputs[i].reader);
	if (error || (error = results_open(&results, options, false)))
		return error;

	const struct run **runs = xzalloc(count * sizeof(void *));

	for (size_t i = 0; i < count; i++) {
		error = replay(&inputs[i], &results) ?: error;
		runs[i] = timeline_run(inputs[i].timeline);
	}
	error = results_close(&results, runs, count) ?: error;
	free(runs);
	return error;
}

int command_report(int argc, char **argv)
{
	static const struct usage usage = {
		.arguments = "CAPTURE...",
		.purpose = "Summarise captures, or list their requests. It needs no privilege.",
		.groups = OPTIONS_REPLAY,
		.failure_code = EXIT_USAGE,
	};
	struct options options;

	options_parse(&usage, argc, argv, &options);
	if (!options.argument_count)
		return log_error(EXIT_USAGE,
				 "no capture given; make one with 'ttft attach -w FILE'");
	for (int i = 0; i < options.argument_count; i++)
		if (strcmp(options.output_path, "-") != 0 &&
		    file_is_same(options.arguments[i], options.output_path))
			return log_error(EXIT_USAGE,
					 "-o would overwrite the capture %s; give another file",
					 options.arguments[i]);

	struct input *inputs = xzalloc(options.argument_count * sizeof(*inputs));
	int error = report(&options, inputs);

	for (int i = 0; i < options.argument_count; i++) {
		capture_reader_free(inputs[i].reader);
		timeline_free(inputs[i].timeline);
	}
	free(inputs);
	return error ? EXIT_FAILED : EXIT_DONE;
}
