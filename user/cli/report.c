/* ttft report: summarises captures. */
#include <stdlib.h>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/options/inputs.h"
#include "cli/options/parse.h"
#include "session/replay.h"
#include "session/results.h"

/* A single capture is read as a live trace is, so that it gives the same records, even from a pipe.
 */
static int open_inputs(const struct options *options, struct replay *inputs, struct hops *hops)
{
	if (options->input_count > 1)
		return replay_scout(inputs, options->inputs, options->input_count, hops);
	inputs->source = hops_add_source(hops);
	return replay_open(inputs, options->inputs[0]);
}

/* Returns a negative errno, or an exit code. */
static int report(const struct options *options, struct replay *inputs, struct hops *hops)
{
	size_t count = options->input_count;
	struct results results;
	/* Every input is checked before the output is emptied. */
	int error = open_inputs(options, inputs, hops) ?: results_open(&results, options, false);

	if (error)
		return error;
	results.hops = hops;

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
	struct options options;

	options_parse(&report_command, argc, argv, &options, NULL);
	if (!options.argument_count)
		return log_error(EXIT_USAGE,
				 "no capture given; make one with 'ttft attach -w FILE'");
	if (inputs_gather(&options))
		return EXIT_USAGE;

	struct replay *inputs = xzalloc(options.input_count * sizeof(*inputs));
	struct hops *hops = hops_new(options.input_count == 1);
	int error = report(&options, inputs, hops);

	for (size_t i = 0; i < options.input_count; i++)
		replay_free(&inputs[i]);
	hops_free(hops);
	free(inputs);
	free(options.inputs);
	return error < 0 ? EXIT_FAILED : error;
}

static const struct example examples[] = {
	{ "Show the summary and the slowest requests.", "ttft report slow.ttft" },
	{ "List every request that waited over 500 ms for a token.",
	  "ttft report slow.ttft --list --where 'ttft_ms>500'" },
	{ "See how TTFT depends on the length of the prompt.",
	  "ttft report slow.ttft --by prompt_tokens" },
	{ "Check an objective, and show each minute apart.",
	  "ttft report slow.ttft --slo ttft.p99=500ms --interval 1m" },
	{ "Follow each request through a router to its replica.",
	  "ttft report router.ttft r1.ttft r2.ttft" },
	{ "Write a page with charts, to open in a browser.",
	  "ttft report slow.ttft --format html -o slow.html" },
	{},
};

const struct command report_command = {
	.id = COMMAND_REPORT,
	.name = "report",
	.run = command_report,
	.summary = "summarise captures, or list their requests",
	.arguments = "CAPTURE...",
	.argument_kind = VALUE_FILE,
	.description = "Summarise one or more captures, or list their requests. 'ttft attach -w "
		       "FILE' saves a capture. This command needs no privilege.",
	.formats = FORMAT_NAMES,
	.examples = examples,
};
