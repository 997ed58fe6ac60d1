#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "cli/commands.h"
#include "session/replay.h"
#include "session/results.h"
#include "output/difference.h"
#include "cli/options/parse.h"

struct input {
	const struct filter *filter;
	struct chain capture;
	struct replay replay;
	struct summary summary;
};

static bool take_record(void *context, const struct record *record, const struct run *run)
{
	struct input *input = context;

	if (filter_passes(input->filter, record, run))
		summary_add(&input->summary, record);
	return true;
}

static int diff(const struct options *options, struct input inputs[2])
{
	struct difference difference = { .summaries = { &inputs[0].summary, &inputs[1].summary } };
	struct results results;

	for (int i = 0; i < 2; i++) {
		int error = replay_open(&inputs[i].replay, inputs[i].capture) ?:
				    replay_run(&inputs[i].replay, take_record, &inputs[i], NULL);

		if (error)
			return error;
		summary_finish(&inputs[i].summary);
		difference.runs[i] = timeline_run(inputs[i].replay.timeline);
	}
	if (!changes_find(&difference.changes, &inputs[0].summary, &inputs[1].summary))
		return log_error(
			-ENODATA,
			"the captures have no timed requests of one kind; give two of a server or two of a client, or use 'ttft compare'");

	int error = results_open(&results, options, false);

	if (error)
		return error;
	for (int i = 0; i < 2; i++)
		log_warnings(difference.runs[i], false, &results.warnings_logged);
	(options->format == &json_format ? json_difference : table_difference)(&results.output,
									       &difference);
	return results_close(&results, NULL, 0);
}

/* Two files are two sides, even if they are pieces of one capture. */
static int choose_sides(struct options *options, struct input inputs[2])
{
	if (options->argument_count == 2) {
		int error = options_prepare_inputs(options);

		for (int i = 0; i < 2; i++)
			inputs[i].capture.path = options->arguments[i];
		return error;
	}
	if (options_gather_inputs(options))
		return -EINVAL;
	for (size_t i = 0; i < 2 && i < options->input_count; i++)
		inputs[i].capture = options->inputs[i];
	free(options->inputs);
	if (options->input_count != 2)
		return log_error(-EINVAL,
				 "diff takes two captures; try 'ttft diff before.ttft after.ttft'");
	return 0;
}

int command_diff(int argc, char **argv)
{
	static const struct usage usage = {
		.arguments = "BEFORE AFTER",
		.purpose =
			"Say what changed in each component between two captures, how sure that is, and where the runs were not alike.",
		.failure_code = EXIT_USAGE,
	};
	struct options options;
	struct input inputs[2] = { { &options.filter }, { &options.filter } };

	options_parse(&usage, argc, argv, &options);
	if (options.format != &table_format && options.format != &json_format)
		return log_error(EXIT_USAGE, "diff cannot be written as %s; use table or json",
				 options.format->name);
	if (choose_sides(&options, inputs))
		return EXIT_USAGE;

	int error = diff(&options, inputs);

	for (int i = 0; i < 2; i++) {
		replay_free(&inputs[i].replay);
		summary_free(&inputs[i].summary);
	}
	return error ? EXIT_FAILED : EXIT_DONE;
}
