/* ttft whatif: predicts what a change to a server would do. */
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/options/inputs.h"
#include "cli/options/parse.h"
#include "cli/options/values.h"
#include "session/predict_change.h"

enum { KEY_SET = FIRST_OWN_KEY, KEY_LOAD, KEY_REPLICAS };

static void add_setting(struct change_request *request, char *text)
{
	char *equals = strchr(text, '=');
	int64_t value = equals ? limit_parse(equals + 1) : UNKNOWN;

	if (!known(value) || equals == text)
		USAGE_ERROR(
			"--set cannot be '%s'; give the engine's option and a whole number, as NAME=VALUE",
			text);
	if (request->setting_count == MAX_CHANGED_SETTINGS)
		USAGE_ERROR("too many settings; give at most %d", MAX_CHANGED_SETTINGS);
	*equals = '\0';
	request->settings[request->setting_count].name = text;
	request->settings[request->setting_count++].value = value;
}

static void take_option(void *context, int key, char *value)
{
	struct change_request *request = context;

	if (key == KEY_SET)
		add_setting(request, value);
	else if (key == KEY_LOAD)
		request->load = option_factor("--load", value);
	else
		request->replicas = (int32_t)option_number("--replicas", value, MAX_REPLICAS);
}

int command_whatif(int argc, char **argv)
{
	struct change_request request = {};
	struct options options;

	options_parse(&whatif_command, argc, argv, &options, &request);
	if (!options.argument_count)
		return log_error(EXIT_USAGE,
				 "no capture given; make one with 'ttft attach -w FILE'");
	if (inputs_gather(&options))
		return EXIT_USAGE;

	enum exit_code code = predict_change(&options, &request);

	free(options.inputs);
	return (int)code;
}

/* clang-format off */
static const struct option_spec own_options[] = {
	OPTION_TITLE("What to change"),
	{ KEY_SET, "set", "NAME=VALUE",
		"give one of the engine's limits another value; NAME is its option without the dashes; "
		"can be repeated" },
	{ KEY_LOAD, "load", "FACTOR", "multiply the rate of requests, such as by 1.5" },
	{ KEY_REPLICAS, "replicas", "N", "send the requests to N such servers in turn" },
	{ KEY_SLO, "slo", "OBJECTIVE",
		"check an objective such as ttft.p99=500ms, and find the highest load that meets it; "
		"with no other change, also search for the best settings; can be repeated",
		VALUE_OBJECTIVE },
	{},
};
/* clang-format on */

static const struct example examples[] = {
	{ "See what a higher cap on sequences would do.",
	  "ttft whatif slow.ttft --set max-num-seqs=64" },
	{ "See whether three replicas could take twice the load.",
	  "ttft whatif slow.ttft --load 2 --replicas 3" },
	{ "Find the settings and the highest load that meet two objectives.",
	  "ttft whatif slow.ttft --slo ttft.p99=2s --slo tpot.p95=50ms" },
	{},
};

const struct command whatif_command = {
	.id = COMMAND_WHATIF,
	.name = "whatif",
	.run = command_whatif,
	.summary = "predict what another setting, load or number of replicas would do",
	.arguments = "CAPTURE...",
	.argument_kind = VALUE_FILE,
	.description =
		"Fit a model of the engine to a capture, and run the same requests through it "
		"with a change. The model is first checked against what was observed, and "
		"predicts nothing if it fails. Several captures are taken as replicas of one "
		"server. This command needs no privilege.",
	.formats = "table or json",
	.examples = examples,
	.own_options = own_options,
	.take_own_option = take_option,
};
