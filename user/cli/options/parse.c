#include "cli/options/parse.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "capture/capture.h"
#include "session/replay.h"

#define DEFAULT_BUFFER_BYTES (16 * MIB)
#define LEAST_BUFFER_BYTES (64 * KIB)
#define MOST_BUFFER_BYTES (1024 * MIB)
#define LEAST_PIECE_BYTES KIB
#define MOST_PIECE_BYTES (MIB * MIB)
#define DEFAULT_GPU_WINDOW_NS (30 * NS_PER_S)
#define MAX_LABEL_BYTES 256

enum {
	KEY_SINCE = 256,
	KEY_UNTIL,
	KEY_WHERE,
	KEY_LIST,
	KEY_BY,
	KEY_INTERVAL,
	KEY_SLO,
	KEY_PORT,
	KEY_ALL,
	KEY_GPU,
	KEY_PROFILE,
	KEY_PROMETHEUS,
	KEY_OTLP,
	KEY_ROTATE,
	KEY_KEEP,
	KEY_COUNT,
	KEY_DURATION,
	KEY_LABEL,
	KEY_BUFFER,
	KEY_PROBES,
	KEY_NO_UPROBES,
	KEY_VERBOSE,
};

#define FINDS_SERVER (OPTIONS_TARGET | OPTIONS_CHECKUP)
#define SUMMARISES (OPTIONS_SUMMARY | OPTIONS_TRACING | OPTIONS_CAPTURE)

/* clang-format off */
static const struct {
	unsigned int group; /* 0 for every command */
	struct argp_option option;
} all_options[] = {
	{ FINDS_SERVER, { NULL, 0, NULL, 0, "Target (with none, ttft finds the LLM server):" } },
	{ FINDS_SERVER, { "pid", 'p', "PID", 0, "the server that has this process" } },
	{ FINDS_SERVER, { "port", KEY_PORT, "N", 0, "the server that listens on this port" } },
	{ OPTIONS_TARGET, { "all", KEY_ALL, NULL, 0, "every LLM server, as they start and stop" } },
	{ OPTIONS_TRACING, { NULL, 0, NULL, 0, "Tracing:" } },
	{ OPTIONS_CAPTURE, { NULL, 0, NULL, 0, "Recording:" } },
	{ OPTIONS_TRACING, { "gpu", KEY_GPU, "TIME", OPTION_ARG_OPTIONAL,
		"load an agent into the server, and trace GPU kernels until this long after the "
		"first request (30s)" } },
	{ OPTIONS_TRACING, { "profile", KEY_PROFILE, NULL, 0,
		"sample the server's threads, and tie their stacks to the components" } },
	{ OPTIONS_TRACING, { "prometheus", KEY_PROMETHEUS, "HOST:PORT", 0,
		"serve histograms there, at /metrics" } },
	{ OPTIONS_TRACING, { "otlp", KEY_OTLP, "URL", 0,
		"send spans to that OpenTelemetry collector, over HTTP" } },
	{ OPTIONS_TRACING | OPTIONS_CAPTURE, { "write", 'w', "CAPTURE", 0, "save a capture, for 'ttft report'" } },
	{ OPTIONS_TRACING, { "rotate", KEY_ROTATE, "SIZE", 0, "save it in pieces of about this size: 100M" } },
	{ OPTIONS_TRACING, { "keep", KEY_KEEP, "N", 0, "and delete all but the newest N of those" } },
	{ OPTIONS_TRACING, { "count", KEY_COUNT, "N", 0, "stop after N requests" } },
	{ OPTIONS_TRACING, { "duration", KEY_DURATION, "TIME", 0, "stop after this long: 30s" } },
	{ OPTIONS_TRACING | OPTIONS_CAPTURE, { "label", KEY_LABEL, "KEY=VALUE", 0, "note a condition of the run" } },
	{ OPTIONS_TRACING, { "buffer", KEY_BUFFER, "SIZE", 0,
		"the kernel's ring; raise it if events are lost (16M)" } },
	{ OPTIONS_TRACING, { "probes", KEY_PROBES, "KIND", 0,
		"auto; sys_exit, which kernels before 6.3 get; or none, for --gpu without BPF" } },
	{ OPTIONS_TRACING, { "no-uprobes", KEY_NO_UPROBES, NULL, 0,
		"spare the server their cost: TLS is unread, and TensorRT-LLM and llama.cpp unsplit" } },
	{ OPTIONS_TRACING, { "verbose", KEY_VERBOSE, NULL, 0, "show libbpf's messages" } },
	{ 0, { NULL, 0, NULL, 0, "Results:" } },
	{ OPTIONS_RECORDS, { "format", 'f', "FORMAT", 0, FORMAT_NAMES } },
	{ OPTIONS_CHECKUP, { "format", 'f', "FORMAT", 0, "table or json" } },
	{ 0, { "output", 'o', "FILE", 0, "write the results there" } },
	{ OPTIONS_RECORDS, { "quiet", 'q', NULL, 0, "give the summary, and no requests" } },
	{ OPTIONS_LIST, { "list", KEY_LIST, NULL, 0, "put every request in the table" } },
	{ OPTIONS_RECORDS, { "where", KEY_WHERE, "CONDITION", 0,
		"keep requests like 'ttft_ms>500' or 'outcome!=ok'; repeat it to add more" } },
	{ OPTIONS_RECORDS, { "since", KEY_SINCE, "TIME", 0,
		"keep requests from this UTC time (05:50:59, or with a date), or this far into the run (30s)" } },
	{ OPTIONS_RECORDS, { "until", KEY_UNTIL, "TIME", 0, "keep requests before it" } },
	{ SUMMARISES, { "by", KEY_BY, "FIELD,...", 0,
		"sum up by those fields too; sizes and times go into buckets" } },
	{ SUMMARISES, { "interval", KEY_INTERVAL, "TIME", 0, "and by periods of this length: 1m" } },
	{ SUMMARISES, { "slo", KEY_SLO, "OBJECTIVE", 0,
		"judge one like ttft.p99=500ms, give the goodput, and exit with 3 on a miss" } },
	{ 0, { "help", 'h', NULL, 0, "show this help", -1 } },
};
/* clang-format on */

#define MAX_OWN_OPTIONS 32

static const struct usage *current;

#define FAIL(...) exit(log_error(current->failure_code, __VA_ARGS__))

int64_t options_number(const char *what, const char *text, int64_t most)
{
	char *rest;
	int64_t number = strtoll(text, &rest, 10);

	if (*rest || number < 1 || number > most)
		FAIL("%s cannot be '%s'; give a whole number from 1 to %lld", what, text,
		     (long long)most);
	return number;
}

int64_t options_length(const char *option, const char *text)
{
	int64_t length_ns;

	if (!parse_duration(text, NS_PER_S, &length_ns) || !length_ns)
		FAIL("%s cannot be '%s'; give a time like 30s or 5m", option, text);
	return length_ns;
}

/* Gives 0 for what is no size. */
static double parse_size(const char *text)
{
	static const char units[] = "kmg";
	char *rest;
	double size = strtod(text, &rest);
	const char *unit = *rest ? strchr(units, *rest | 0x20) : NULL;

	if (unit) {
		size *= (double)(KIB << 10 * (unit - units));
		rest++;
	}
	return !*rest || !strcasecmp(rest, "b") || !strcasecmp(rest, "ib") ? size : 0;
}

static size_t parse_piece_size(const char *text)
{
	double size = parse_size(text);

	if (!(size >= LEAST_PIECE_BYTES && size <= MOST_PIECE_BYTES))
		FAIL("--rotate cannot be '%s'; give a size from 1K to 1024G", text);
	return (size_t)size;
}

static size_t parse_buffer_size(const char *text)
{
	double size = parse_size(text);
	size_t bytes = LEAST_BUFFER_BYTES;

	if (!(size >= LEAST_BUFFER_BYTES && size <= MOST_BUFFER_BYTES))
		FAIL("--buffer cannot be '%s'; give a size from 64K to 1G", text);
	while ((double)bytes < size)
		bytes *= 2;
	return bytes;
}

static void add_label(struct options *options, char *text)
{
	char *equals = strchr(text, '=');
	size_t at = 0;

	if (!equals || equals == text || strlen(text) > MAX_LABEL_BYTES)
		FAIL("--label cannot be '%s'; give KEY=VALUE, in %d bytes or less", text,
		     MAX_LABEL_BYTES);
	*equals = '\0';
	while (at < options->label_count && strcmp(options->labels[at].key, text) != 0)
		at++;
	if (at == MAX_LABELS)
		FAIL("too many labels; give at most %d", MAX_LABELS);
	options->labels[at].key = text;
	options->labels[at].value = equals + 1;
	options->label_count += at == options->label_count;
}

static error_t take_tracing_option(int key, char *value, struct options *options)
{
	switch (key) {
	case 'p':
		options->pid = (int)options_number("the pid", value, INT32_MAX);
		break;
	case KEY_PORT:
		options->port = (int)options_number("--port", value, UINT16_MAX);
		break;
	case 'w':
		options->capture_path = value;
		break;
	case KEY_ROTATE:
		options->rotation.piece_bytes = parse_piece_size(value);
		break;
	case KEY_KEEP:
		options->rotation.keep = options_number("--keep", value, INT32_MAX);
		break;
	case KEY_COUNT:
		options->count = options_number("--count", value, INT32_MAX);
		break;
	case KEY_DURATION:
		options->duration_ns = options_length("--duration", value);
		break;
	case KEY_GPU:
		options->gpu_window_ns =
			value ? options_length("--gpu", value) : DEFAULT_GPU_WINDOW_NS;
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
	case KEY_PROMETHEUS:
		options->prometheus = value;
		break;
	case KEY_OTLP:
		options->otlp = value;
		break;
	case KEY_NO_UPROBES:
		options->no_uprobes = true;
		break;
	case KEY_PROBES:
		options->force_sys_exit = !strcmp(value, "sys_exit");
		options->no_probes = !strcmp(value, "none");
		if (!options->force_sys_exit && !options->no_probes && strcmp(value, "auto") != 0)
			FAIL("--probes cannot be '%s'; give auto, sys_exit or none", value);
		break;
	case KEY_VERBOSE:
		options->verbose = true;
		break;
	default:
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

static error_t take_option(int key, char *value, struct argp_state *state)
{
	struct options *options = state->input;
	char name[32];

	switch (key) {
	case 'f':
		if (!(options->format = format_named(value)))
			FAIL("there is no format '%s'; give " FORMAT_NAMES, value);
		break;
	case 'o':
		if (format_named(value))
			FAIL("-o names a file; use '--format %s', or '-o ./%s' for a file of that name",
			     value, value);
		options->output_path = value;
		break;
	case 'q':
		options->quiet = true;
		break;
	case KEY_LIST:
		options->list = true;
		break;
	case KEY_WHERE:
		if (filter_add_where(&options->filter, value))
			exit(current->failure_code);
		break;
	case KEY_BY:
		if (grouping_add(&options->grouping, value))
			exit(current->failure_code);
		break;
	case KEY_INTERVAL:
		options->grouping.interval_ns = options_length("--interval", value);
		break;
	case KEY_SLO:
		if (objectives_add(&options->objectives, value))
			exit(current->failure_code);
		break;
	case KEY_SINCE:
	case KEY_UNTIL:
		if (filter_add_bound(&options->filter, key == KEY_SINCE, value))
			exit(current->failure_code);
		break;
	case 'h':
		snprintf(name, sizeof(name), "ttft %s", state->argv[0]);
		argp_help(state->root_argp, stdout,
			  ARGP_HELP_SHORT_USAGE | ARGP_HELP_DOC | ARGP_HELP_LONG, name);
		exit(0);
	case ARGP_KEY_ARGS:
		options->arguments = state->argv + state->next;
		options->argument_count = state->argc - state->next;
		break;
	case ARGP_KEY_ERROR:
		/* What follows '=' may be a key. */
		FAIL("'%.*s' is no option of %s, or lacks its value; see 'ttft %s --help'",
		     (int)strcspn(state->argv[MAX(state->next - 1, 1)], "="),
		     state->argv[MAX(state->next - 1, 1)], state->argv[0], state->argv[0]);
	default:
		for (const struct argp_option *own = current->own.options; own && own->doc; own++) {
			if (own->key && own->key == key) {
				current->own.take(current->own.context, key, value);
				return 0;
			}
		}
		return take_tracing_option(key, value, options);
	}
	return 0;
}

int options_check_input(const struct options *options, const char *path)
{
	bool is_stdin = !strcmp(path, "-");
	const char *file = is_stdin ? "/dev/stdin" : path;
	bool is_capture = options->capture_path && file_is_same(file, options->capture_path);

	if (is_capture || file_is_same(file, options->output_path))
		return log_error(-EINVAL, "-%c would overwrite the input %s; give another file",
				 is_capture ? 'w' : 'o', is_stdin ? "on standard input" : path);
	return 0;
}

/* A time of day gets its date from the captures, which are read once more for that. */
static int date_filter(struct options *options)
{
	static char(*copies)[FILE_COPY_NAME_BYTES]; /* they last until exit, as arguments do */
	struct buffer periods = {};
	struct period period;
	int error = 0;

	copies = xrealloc(copies, MAX(options->argument_count, 1) * sizeof(*copies));
	for (int i = 0; i < options->argument_count && !error; i++) {
		const char *path = file_to_reread(options->arguments[i], copies[i]);

		if (path == copies[i])
			options->arguments[i] = copies[i];
		if (!path)
			error = -EIO;
		else if (replay_period(path, &period.from_ns, &period.until_ns))
			buffer_append(&periods, &period, sizeof(period));
	}
	error = error ?: filter_date(&options->filter, &periods);
	buffer_free(&periods);
	return error;
}

int options_prepare_inputs(struct options *options)
{
	for (int i = 0; i < options->argument_count; i++)
		if (options_check_input(options, options->arguments[i]))
			return -EINVAL;
	return filter_lacks_date(&options->filter) ? date_filter(options) : 0;
}

int options_gather_inputs(struct options *options)
{
	int error = options_prepare_inputs(options);

	if (error)
		return error;
	options->inputs = xzalloc(MAX(options->argument_count, 1) * sizeof(*options->inputs));
	options->input_count =
		chain_gather(options->arguments, options->argument_count, options->inputs);
	return 0;
}

static void check_rotation(const struct options *options)
{
	if (options->rotation.keep && !options->rotation.piece_bytes)
		FAIL("--keep counts the pieces of a capture; add --rotate SIZE");
	if (options->rotation.piece_bytes && !options_can_name_captures(options))
		FAIL("--rotate makes many files; give -w a name that theirs can start with, like "
		     "host.ttft");
}

/* Results can be made again, but a capture cannot. */
static void check_output_spares_captures(const struct options *options)
{
	const char *path = options->output_path;
	char old[PATH_MAX + sizeof(".old")];
	struct stat status;

	if (strcmp(path, "-") != 0 && !stat(path, &status) && S_ISREG(status.st_mode) &&
	    capture_is_at(path))
		FAIL("-o would overwrite the capture %s with results; give another file", path);
	snprintf(old, sizeof(old), "%s.old", options->capture_path ?: "");
	if (options->capture_path && file_is_same(path, old))
		FAIL("-w keeps the earlier capture as %s; give -o another file", old);
}

void options_parse(const struct usage *usage, int argc, char **argv, struct options *options)
{
	struct argp_option chosen[MAX_OWN_OPTIONS + ARRAY_SIZE(all_options) + 1] = {};
	struct argp argp = { chosen, take_option, usage->arguments, usage->purpose };
	unsigned int groups =
		usage->groups | (usage->groups & OPTIONS_CHECKUP ? 0 : OPTIONS_RECORDS);
	size_t count = 0;

	for (; usage->own.options && usage->own.options[count].doc; count++)
		chosen[count] = usage->own.options[count];
	for (size_t i = 0; i < ARRAY_SIZE(all_options); i++)
		if (!all_options[i].group || all_options[i].group & groups)
			chosen[count++] = all_options[i].option;
	*options = (struct options){
		.format = &table_format,
		.output_path = "-",
		.has_terminal = usage->groups & OPTIONS_TARGET,
		.buffer_bytes = DEFAULT_BUFFER_BYTES,
	};
	current = usage;
	argp_parse(&argp, argc, argv,
		   ARGP_NO_ERRS | ARGP_NO_HELP | (usage->runs_command ? ARGP_IN_ORDER : 0), NULL,
		   options);
	if (options->no_probes && !options->gpu_window_ns)
		FAIL("--probes none leaves nothing to trace; add --gpu");
	if (grouping_is_on(&options->grouping) && !format_has_records(options->format))
		FAIL("--format %s has no groups; use table, json, jsonl or csv",
		     options->format->name);
	check_rotation(options);
	if (options_check_outputs(options))
		exit(current->failure_code);
	check_output_spares_captures(options);
	if (usage->groups & (OPTIONS_TRACING | OPTIONS_CAPTURE) &&
	    filter_date_for_live_run(&options->filter, clock_now_ns() + clock_wall_offset_ns()))
		exit(current->failure_code);
}
