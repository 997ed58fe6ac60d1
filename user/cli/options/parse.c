/* Feeds a command's options to argp, stores their values, and checks that they fit together. */
#include "cli/options/parse.h"

#include <argp.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/capture.h"
#include "cli/options/help.h"
#include "cli/options/values.h"
#include "wire/http/tenant.h"
#include "session/exit_code.h"

#define DEFAULT_BUFFER_BYTES (16 * MIB)
#define MIN_BUFFER_BYTES (64 * KIB)
#define MAX_BUFFER_BYTES (1024 * MIB)
#define MIN_PIECE_BYTES KIB
#define MAX_PIECE_BYTES (MIB * MIB)
#define MIN_PIECE_NS NS_PER_S
#define DEFAULT_MARGIN_NS (120 * NS_PER_S)
#define MIN_DISK_BYTES (64 * KIB)
#define DEFAULT_DISK_BYTES (1024 * MIB)
#define MAX_LABEL_BYTES 256

struct parser {
	const struct command *command;
	struct options *options;
	void *context;
};

/* The kernel wants a power of 2. */
static size_t parse_buffer_size(const char *text)
{
	double size =
		option_size("--buffer", text, MIN_BUFFER_BYTES, MAX_BUFFER_BYTES, "64K to 1G");
	size_t bytes = MIN_BUFFER_BYTES;

	while ((double)bytes < size)
		bytes *= 2;
	return bytes;
}

static void add_label(struct options *options, char *text)
{
	char *equals = strchr(text, '=');
	size_t at = 0;

	if (!equals || equals == text || strlen(text) > MAX_LABEL_BYTES)
		USAGE_ERROR("--label cannot be '%s'; give KEY=VALUE, in %d bytes or less", text,
			    MAX_LABEL_BYTES);
	*equals = '\0';
	while (at < options->label_count && strcmp(options->labels[at].key, text) != 0)
		at++;
	if (at == MAX_LABELS)
		USAGE_ERROR("too many labels; give at most %d", MAX_LABELS);
	options->labels[at].key = text;
	options->labels[at].value = equals + 1;
	options->label_count += at == options->label_count;
}

/* A bare "m" is that of a size, as in 100m. */
static void set_rotation(struct rotation *rotation, const char *text)
{
	bool is_size = text[strspn(text, "0123456789.")] == 'm' && strlen(strchr(text, 'm')) == 1;
	int64_t ns;

	if (is_size || !parse_duration(text, 0, &ns))
		rotation->piece_bytes =
			(size_t)option_size("--rotate", text, MIN_PIECE_BYTES, MAX_PIECE_BYTES,
					    "1K to 1024G, or a time such as 1h");
	else if ((rotation->piece_ns = ns) < MIN_PIECE_NS)
		USAGE_ERROR("--rotate cannot be '%s'; give a time of 1s or more", text);
	if (is_size)
		log_line("--rotate %s is a size in MiB; for minutes, write %sin", text, text);
}

static void add_condition(struct filter *filter, const char *option, const char *text)
{
	if (filter_add_condition(filter, option, text))
		usage_exit();
}

static error_t take_tracing_option(int key, char *value, struct options *options)
{
	switch (key) {
	case 'p':
		options->pid = (int)option_number("the pid", value, INT32_MAX);
		break;
	case KEY_PORT:
		options->port = (int)option_number("--port", value, UINT16_MAX);
		break;
	case 'w':
		options->capture_path = value;
		break;
	case KEY_ROTATE:
		set_rotation(&options->rotation, value);
		break;
	case KEY_KEEP_WHEN:
		add_condition(&options->keep_when, "--keep-when", value);
		break;
	case KEY_KEEP_AROUND:
		options->rotation.margin_ns = option_duration("--keep-around", value);
		break;
	case KEY_MAX_DISK:
		options->rotation.max_bytes = (size_t)option_size(
			"--max-disk", value, MIN_DISK_BYTES, MAX_PIECE_BYTES, "64K to 1024G");
		break;
	case KEY_OTLP_WHERE:
		add_condition(&options->span_filter, "--otlp-where", value);
		break;
	case KEY_KEEP:
		options->rotation.keep = option_number("--keep", value, INT32_MAX);
		break;
	case KEY_COUNT:
		options->count = option_number("--count", value, INT32_MAX);
		break;
	case KEY_DURATION:
		options->duration_ns = option_duration("--duration", value);
		break;
	case KEY_GPU:
		options->gpu.is_on = true;
		options->gpu.window_ns = value ? option_duration("--gpu", value) : 0;
		break;
	case KEY_GPU_MODE:
		options->gpu.mode = option_choice("--gpu-mode", value, GPU_MODE_CHOICES);
		break;
	case KEY_GPU_DETACH:
		options->gpu.detach = option_choice("--gpu-detach", value, GPU_DETACH_CHOICES);
		break;
	case KEY_LABEL:
		add_label(options, value);
		break;
	case KEY_BUFFER:
		options->buffer_bytes = parse_buffer_size(value);
		break;
	case KEY_ALL:
		options->all = true;
		break;
	case KEY_PROFILE:
		options->profile = true;
		break;
	case KEY_TENANT:
		if (tenant_choose(value))
			usage_exit();
		break;
	case KEY_PROMETHEUS:
		options->prometheus = value;
		break;
	case KEY_NO_UPROBES:
		options->no_uprobes = true;
		break;
	case KEY_PROBES:
		options->force_sys_exit = !strcmp(value, "sys_exit");
		options->no_probes = !strcmp(value, "none");
		if (!options->force_sys_exit && !options->no_probes && strcmp(value, "auto") != 0)
			USAGE_ERROR("--probes cannot be '%s'; give auto, sys_exit or none", value);
		break;
	case KEY_VERBOSE:
		options->verbose = true;
		break;
	default:
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

static _Noreturn void refuse_option(const struct command *command, const char *word)
{
	/* The text after '=' is left out, because it may be an API key. */
	USAGE_ERROR("'%.*s' is not an option of %s, or lacks its value; see 'ttft %s --help'",
		    (int)strcspn(word, "="), word, command->name, command->name);
}

static bool is_own_option(const struct command *command, int key)
{
	for (const struct option_spec *own = command->own_options; own && own->help; own++)
		if (!option_is_title(own) && own->key == key)
			return true;
	return false;
}

/* Returns NULL if there is none, or it is an option or a pid. */
static char *take_next_word(struct argp_state *state)
{
	char *word = state->next < state->argc ? state->argv[state->next] : NULL;

	if (!word || *word == '-' || (*word && !word[strspn(word, "0123456789")]))
		return NULL;
	state->next++;
	return word;
}

static error_t take_option(int key, char *value, struct argp_state *state)
{
	const struct parser *parser = state->input;
	const struct command *command = parser->command;
	struct options *options = parser->options;

	switch (key) {
	case 'f':
		if (!(options->format = format_named(value)))
			USAGE_ERROR("there is no format '%s'; give %s", value, command->formats);
		break;
	case 'o':
		if (format_named(value))
			USAGE_ERROR(
				"-o names a file; use '--format %s', or '-o ./%s' for a file of that name",
				value, value);
		options->output_path = value;
		break;
	case 'q':
		options->quiet = true;
		break;
	case KEY_LIST:
		options->list = true;
		break;
	case KEY_JOIN_HOPS:
		options->joins_hops = true;
		break;
	case KEY_WHERE:
		add_condition(&options->filter, "--where", value);
		break;
	case KEY_OTLP:
		options->sends_spans = true;
		options->otlp = value ?: take_next_word(state);
		break;
	case KEY_BY:
		if (grouping_add(&options->grouping, value))
			usage_exit();
		break;
	case KEY_INTERVAL:
		options->grouping.interval_ns = option_duration("--interval", value);
		break;
	case KEY_SLO:
		if (objectives_add(&options->objectives, value))
			usage_exit();
		break;
	case KEY_SINCE:
	case KEY_UNTIL:
		if (filter_add_bound(&options->filter, key == KEY_SINCE, value))
			usage_exit();
		break;
	case 'h':
		help_print_command(command);
		exit(EXIT_DONE);
	case ARGP_KEY_ARGS:
		options->arguments = state->argv + state->next;
		options->argument_count = state->argc - state->next;
		break;
	case ARGP_KEY_ERROR:
		refuse_option(command, state->argv[MAX(state->next - 1, 1)]);
	default:
		if (!is_own_option(command, key))
			return take_tracing_option(key, value, options);
		command->take_own_option(parser->context, key, value);
	}
	return 0;
}

static void complete_rotation(struct options *options)
{
	struct rotation *rotation = &options->rotation;
	const char *option = rotation_is_on(rotation) ? "--rotate" :
			     options->keep_when.count ? "--keep-when" :
							"--max-disk";

	if (rotation->margin_ns && !options->keep_when.count)
		USAGE_ERROR(
			"--keep-around says how much --keep-when keeps; add --keep-when CONDITION");
	if (options->keep_when.count) {
		rotation->margin_ns = rotation->margin_ns ?: DEFAULT_MARGIN_NS;
		rotation->max_bytes = rotation->max_bytes ?: DEFAULT_DISK_BYTES;
	}
	if (options->keep_when.count && !rotation_is_on(rotation))
		rotation->piece_ns = MAX(rotation->margin_ns / 2, MIN_PIECE_NS);
	if (rotation->max_bytes && !rotation_is_on(rotation))
		rotation->piece_bytes = rotation->max_bytes;
	if (rotation->keep && !rotation_is_on(rotation))
		USAGE_ERROR("--keep counts the files of a rotated capture; add --rotate SIZE");
	if (rotation_is_on(rotation) && !options_can_name_captures(options))
		USAGE_ERROR(
			"%s makes many files; give -w a file name to base their names on, such as host.ttft",
			option);
}

/* Results can be made again from a capture, but an overwritten capture is lost. */
static void check_output_spares_captures(const struct options *options)
{
	const char *path = options->output_path;
	char old[PATH_MAX + sizeof(".old")];
	struct stat status;

	if (strcmp(path, "-") != 0 && !stat(path, &status) && S_ISREG(status.st_mode) &&
	    capture_is_at(path))
		USAGE_ERROR("-o would overwrite the capture %s with results; give another file",
			    path);
	snprintf(old, sizeof(old), "%s.old", options->capture_path ?: "");
	if (options->capture_path && file_is_same(path, old))
		USAGE_ERROR("-w keeps the earlier capture as %s; give -o another file", old);
}

static void check_format(const struct command *command, const struct options *options)
{
	const char *name = options->format->name, *list = command->formats;
	char choice[CHOICE_BYTES];
	bool can_write = false;

	while (!can_write && choices_next(&list, choice))
		can_write = !strcmp(choice, name);
	if (!can_write)
		USAGE_ERROR("%s cannot be written as %s; use %s%s", command->name, name,
			    command->formats, command->format_hint ?: "");
	if (grouping_is_on(&options->grouping) && !format_has_records(options->format))
		USAGE_ERROR("--format %s has no groups; use table, json, jsonl or csv", name);
}

static void check_together(const struct command *command, struct options *options)
{
	if (options->no_probes && !options->gpu.is_on)
		USAGE_ERROR("--probes none leaves nothing to trace; add --gpu");
	if ((options->gpu.mode || options->gpu.detach) && !options->gpu.is_on)
		USAGE_ERROR("%s says how the GPU is traced; add --gpu",
			    options->gpu.mode ? "--gpu-mode" : "--gpu-detach");
	if (options->span_filter.count && !options->sends_spans)
		USAGE_ERROR("--otlp-where chooses among spans; add --otlp URL");
	check_format(command, options);
	complete_rotation(options);
	if (options_check_outputs(options))
		usage_exit();
	check_output_spares_captures(options);
	if (!(command->id & (COMMAND_ATTACH | COMMAND_RUN | COMMAND_BENCH)))
		return;

	int64_t now_ns = clock_now_ns() + clock_wall_offset_ns();

	if (filter_date_for_live_run(&options->filter, now_ns) ||
	    filter_date_for_live_run(&options->keep_when, now_ns) ||
	    filter_date_for_live_run(&options->span_filter, now_ns))
		usage_exit();
}

void options_parse(const struct command *command, int argc, char **argv, struct options *options,
		   void *context)
{
	const struct option_spec *specs[MAX_COMMAND_OPTIONS];
	struct argp_option argp_options[MAX_COMMAND_OPTIONS + 1] = {}, *next = argp_options;
	bool runs_command = command->argument_kind == VALUE_COMMAND_LINE;

	for (size_t i = 0, count = command_options(command, specs); i < count; i++)
		if (!option_is_title(specs[i]))
			*next++ = (struct argp_option){
				specs[i]->name, specs[i]->key, specs[i]->value,
				specs[i]->value_is_optional || specs[i]->value_may_be_omitted ?
					OPTION_ARG_OPTIONAL :
					0
			};
	*options = (struct options){
		.format = &table_format,
		.output_path = "-",
		.owns_terminal = command->id == COMMAND_ATTACH,
		.buffer_bytes = DEFAULT_BUFFER_BYTES,
	};
	/* Any other exit code could be taken for that of the traced command. */
	usage_set_exit_code(runs_command ? EXIT_RUN_FAILED : EXIT_USAGE);
	argp_parse(&(struct argp){ argp_options, take_option }, argc, argv,
		   ARGP_NO_ERRS | ARGP_NO_HELP | (runs_command ? ARGP_IN_ORDER : 0), NULL,
		   &(struct parser){ command, options, context });
	check_together(command, options);
}
