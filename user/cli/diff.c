/* ttft diff: shows what changed between two captures. */
#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/options/inputs.h"
#include "cli/options/parse.h"
#include "output/difference.h"
#include "session/replay.h"
#include "session/results.h"

struct input {
	const struct filter *filter;
	struct chain capture;
	struct replay replay;
	struct summary summary;
	struct advisor *advisor;
	struct hops *hops;
};

static bool take_record(void *context, const struct record *record, const struct run *run)
{
	struct input *input = context;
	bool passes = filter_passes(input->filter, record_whole(record) ?: record, run);

	advisor_add(input->advisor, record, run, passes);
	if (passes)
		summary_add(&input->summary, record);
	return true;
}

static int diff(const struct options *options, struct input inputs[2])
{
	struct difference difference = { .summaries = { &inputs[0].summary, &inputs[1].summary } };
	struct results results;

	for (int i = 0; i < 2; i++) {
		inputs[i].hops = hops_new(true);
		inputs[i].replay.source = hops_add_source(inputs[i].hops);

		int error = replay_open(&inputs[i].replay, inputs[i].capture) ?:
				    replay_run(&inputs[i].replay, take_record, &inputs[i], NULL);

		if (error)
			return error;
		summary_finish(&inputs[i].summary);
		difference.runs[i] = timeline_run(inputs[i].replay.timeline);
		advisor_fit(inputs[i].advisor, &difference.runs[i], 1);
		difference.models[i] = advisor_model(inputs[i].advisor);
	}
	if (!changes_find(&difference.changes, &inputs[0].summary, &inputs[1].summary))
		return log_error(
			-ENODATA,
			"the captures have no kind of timed request in common; give two server captures or two client captures, or use 'ttft compare'");

	int error = results_open(&results, options, false);

	if (error)
		return error;
	for (int i = 0; i < 2; i++)
		log_warnings(difference.runs[i], false, &results.warnings_logged);
	(options->format == &json_format ? json_difference : table_difference)(&results.output,
									       &difference);
	return results_close(&results, NULL, 0);
}

/* Two files are always before and after, even if they are pieces of one rotated capture. */
static int choose_sides(struct options *options, struct input inputs[2])
{
	if (options->argument_count == 2) {
		int error = inputs_prepare(options);

		for (int i = 0; i < 2; i++)
			inputs[i].capture.path = options->arguments[i];
		return error;
	}
	if (inputs_gather(options))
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
	struct options options;
	struct input inputs[2] = { { &options.filter }, { &options.filter } };

	options_parse(&diff_command, argc, argv, &options, NULL);
	if (choose_sides(&options, inputs))
		return EXIT_USAGE;

	for (int i = 0; i < 2; i++)
		inputs[i].advisor = advisor_new(1);

	int error = diff(&options, inputs);

	for (int i = 0; i < 2; i++) {
		replay_free(&inputs[i].replay);
		summary_free(&inputs[i].summary);
		advisor_free(inputs[i].advisor);
		hops_free(inputs[i].hops);
	}
	return error ? EXIT_FAILED : EXIT_DONE;
}

static const struct example examples[] = {
	{ "See what a change to the server's settings did.", "ttft diff before.ttft after.ttft" },
	{ "Leave out the warm-up in the first second of each run.",
	  "ttft diff before.ttft after.ttft --since 1s" },
	{},
};

const struct command diff_command = {
	.id = COMMAND_DIFF,
	.name = "diff",
	.run = command_diff,
	.summary = "show what changed between two captures",
	.arguments = "BEFORE AFTER",
	.argument_kind = VALUE_FILE,
	.description = "Show how each component of the time to first token changed between two "
		       "captures, how certain each change is, and how the two runs differed in "
		       "settings, load or setup. This command needs no privilege.",
	.formats = "table or json",
	.examples = examples,
};
