#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/waterfall.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/replay.h"
#include "cli/results.h"
#include "output/explanation.h"

struct input {
	const char *path;
	char copy[FILE_COPY_NAME_BYTES];
	struct replay replay;
};

struct explain {
	const struct options *options;
	const char *id;
	struct input *inputs, *reading, *chosen;
	int64_t matches;
	struct record record;
	struct story story;
	struct explanation explanation;
};

static void take_option(void *context, int key, char *value)
{
	(void)key;
	((struct explain *)context)->id = value;
}

static bool has_id(const struct record *record, const char *id)
{
	for (enum field field = F_ID; field <= F_TRACE_ID; field++)
		if (record->text[field] && !strcmp(record->text[field], id))
			return true;
	return false;
}

/* A server's record comes before a client's, which knows no more than its length. */
static bool choose(void *context, const struct record *record, const struct run *run)
{
	struct explain *explain = context;
	const struct record *best = &explain->record;

	if (!filter_passes(&explain->options->filter, record, run) ||
	    (explain->id && !has_id(record, explain->id)))
		return true;
	if (explain->matches++ &&
	    (record->side != best->side ? record->side == SIDE_CLIENT :
					  record_wait_us(record) <= record_wait_us(best)))
		return true;
	explain->chosen = explain->reading;
	record_keep(&explain->record, record);
	story_tell(&explain->story, record);
	return true;
}

static bool meet(void *context, const struct record *other, const struct run *run)
{
	struct explain *explain = context;

	if (explain->reading == explain->chosen)
		story_meet(&explain->story, &explain->record, other);
	if (other->side == explain->record.side &&
	    filter_passes(&explain->options->filter, other, run)) {
		explain->explanation.others++;
		explain->explanation.slower +=
			record_wait_us(other) > record_wait_us(&explain->record);
	}
	return true;
}

static int read_all(struct explain *explain, record_handler *handler)
{
	int error = 0;

	for (int i = 0; i < explain->options->argument_count && !error; i++) {
		struct input *input = explain->reading = &explain->inputs[i];

		replay_free(&input->replay);
		input->replay = (struct replay){};
		input->path =
			input->path ?: file_to_reread(explain->options->arguments[i], input->copy);
		error = !input->path				 ? -EIO :
			replay_open(&input->replay, input->path) ?:
				       replay_run(&input->replay, handler, explain, NULL);
	}
	return error;
}

static int run(struct explain *explain)
{
	const struct options *options = explain->options;
	struct explanation *explanation = &explain->explanation;
	struct results results;
	int error = read_all(explain, choose);

	if (error)
		return error;
	if (!explain->matches && explain->id)
		return log_error(
			-ENOENT,
			"no request has the id '%s'; 'ttft report --format csv' lists their ids",
			explain->id);
	if (!explain->matches)
		return log_error(-ENODATA, "there is no request to explain; %s",
				 options->filter.count ? "loosen the filters" :
							 "trace while the server has traffic");
	if (explain->id && explain->matches > 1)
		log_line("%" PRId64 " requests have that id, and this is the slowest",
			 explain->matches);
	/* Blockers are known by number until their own records are met. Any warning has been given.
	 */
	log_mute(true);
	error = read_all(explain, meet);
	log_mute(false);
	if (error)
		return log_error(
			error, "a capture could not be read again; copy it, and explain the copy");
	if ((error = results_open(&results, options, false)))
		return error;
	story_sort(&explain->story);
	explanation->record = &explain->record;
	explanation->story = &explain->story;
	explanation->run = timeline_run(explain->chosen->replay.timeline);
	results_tell_notes(&results, explanation->run);
	(options->format == &json_format ? json_explanation : table_explanation)(&results.output,
										 explanation);
	return results_close(&results, NULL, 0);
}

int command_explain(int argc, char **argv)
{
	static const struct argp_option own_options[] = {
		{ "id", FIRST_OWN_KEY, "ID", 0,
		  "the request that has this id, request_id, response_id, engine_request_id or trace_id" },
		{},
	};
	struct options options;
	struct explain explain = { &options };
	const struct usage usage = {
		.arguments = "CAPTURE...",
		.purpose =
			"Show one request, by default the slowest, with the steps that it waited through and all that held it up. It needs no privilege.",
		.failure_code = EXIT_USAGE,
		.own = { own_options, take_option, &explain },
	};

	options_parse(&usage, argc, argv, &options);
	if (!options.argument_count)
		return log_error(EXIT_USAGE,
				 "no capture given; make one with 'ttft attach -w FILE'");
	if (options.format != &table_format && options.format != &json_format)
		return log_error(
			EXIT_USAGE,
			"explain has no %s; use table or json, or 'ttft report' with --where id=ID",
			options.format->name);
	for (int i = 0; i < options.argument_count; i++)
		if (options_check_input(&options, options.arguments[i]))
			return EXIT_USAGE;
	explain.inputs = xzalloc(options.argument_count * sizeof(*explain.inputs));

	int error = run(&explain);

	for (int i = 0; i < options.argument_count; i++)
		replay_free(&explain.inputs[i].replay);
	free(explain.inputs);
	record_keep(&explain.record, NULL);
	story_free(&explain.story);
	return error ? EXIT_FAILED : EXIT_DONE;
}
