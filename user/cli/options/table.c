/* The options that several commands share, in the order in which help prints them. */
#include "cli/options/table.h"

#include <assert.h>
#include <string.h>

#include "base/text.h"
#include "probe/inject/gpu_options.h"

#define EVERY_COMMAND (~0U)
#define FINDS_SERVER (COMMAND_ATTACH | COMMAND_DOCTOR)
#define TRACES (COMMAND_ATTACH | COMMAND_RUN)
#define WRITES_CAPTURE (TRACES | COMMAND_BENCH)
#define SUMMARISES (WRITES_CAPTURE | COMMAND_REPORT)
#define HAS_REQUESTS \
	(SUMMARISES | COMMAND_COMPARE | COMMAND_EXPLAIN | COMMAND_DIFF | COMMAND_WHATIF)

/* clang-format off */
static const struct {
	unsigned int commands;
	struct option_spec spec;
} shared_options[] = {
	{ FINDS_SERVER, OPTION_TITLE("Target (by default, the only LLM server on this host)") },
	{ FINDS_SERVER, { 'p', "pid", "PID",
		"choose the server that this process belongs to", VALUE_PID } },
	{ FINDS_SERVER, { KEY_PORT, "port", "N",
		"choose the server that listens on this port" } },
	{ COMMAND_ATTACH, { KEY_ALL, "all", NULL,
		"trace every LLM server and router, including any that starts later" } },

	{ TRACES, OPTION_TITLE("What to measure") },
	{ TRACES, { KEY_GPU, "gpu", "TIME",
		"load an agent into the server, and trace GPU kernels until TIME after the first "
		"request (default: 30s); tested only against a mock GPU", .value_is_optional = true } },
	{ TRACES, { KEY_GPU_MODE, "gpu-mode", "MODE",
		"with --gpu: full (the default) traces every kernel; light traces each CUDA graph as a "
		"whole, and stays on unless TIME is given", VALUE_CHOICE, .choices = GPU_MODE_CHOICES } },
	{ TRACES, { KEY_PROFILE, "profile", NULL,
		"sample the server's stacks, to show which code ran in each component of TTFT" } },
	{ TRACES, { KEY_TENANT, "tenant", "SOURCE",
		"record whose request each is: by header:NAME, by the body's user, or by key, which "
		"keeps only a digest of the API key" } },

	{ TRACES, OPTION_TITLE("When to stop tracing") },
	{ TRACES, { KEY_DURATION, "duration", "TIME", "stop after this long, such as 30s or 5m" } },
	{ TRACES, { KEY_COUNT, "count", "N", "stop after N requests" } },

	{ WRITES_CAPTURE, OPTION_TITLE("Capture") },
	{ WRITES_CAPTURE, { 'w', "write", "FILE",
		"save a capture, which report, explain, whatif, compare and diff can read", VALUE_FILE } },
	{ TRACES, { KEY_ROTATE, "rotate", "SIZE|TIME",
		"split the capture into files of about this size or length, such as 100M, 10min or 1h" } },
	{ TRACES, { KEY_KEEP, "keep", "N", "with --rotate, keep only the newest N files" } },
	{ TRACES, { KEY_KEEP_WHEN, "keep-when", "CONDITION",
		"keep only the minutes around each request that meets a condition, such as "
		"'ttft_ms>2000', or is stuck for that long; if repeated, any may hold", VALUE_CONDITION } },
	{ TRACES, { KEY_KEEP_AROUND, "keep-around", "TIME",
		"with --keep-when, keep this much before and after the request (default: 2m)" } },
	{ TRACES, { KEY_MAX_DISK, "max-disk", "SIZE",
		"delete the oldest files of the capture, those of earlier runs too, to stay under this "
		"size (default with --keep-when: 1G)" } },
	{ WRITES_CAPTURE, { KEY_LABEL, "label", "KEY=VALUE",
		"label the run in its summary and capture; can be repeated" } },

	{ EVERY_COMMAND, OPTION_TITLE("Output") },
	{ EVERY_COMMAND, { 'f', "format", "FORMAT",
		"write {choices} (default: table)", VALUE_FORMAT } },
	{ EVERY_COMMAND, { 'o', "output", "FILE",
		"write the results to FILE, not to standard output", VALUE_FILE } },
	{ COMMAND_REPORT | COMMAND_BENCH | COMMAND_COMPARE, { KEY_LIST, "list", NULL,
		"list every request in the table" } },
	{ TRACES | COMMAND_REPORT, { KEY_JOIN_HOPS, "join-hops", NULL,
		"with json, jsonl or csv, list a request that crossed proxies once, as the table does, "
		"and not once for each hop" } },
	{ SUMMARISES | COMMAND_COMPARE, { 'q', "quiet", NULL,
		"list no requests; with jsonl or csv, the summary then goes to standard error" } },
	/* These two commands list no requests, so they accept the option but do not show it. */
	{ COMMAND_EXPLAIN | COMMAND_DIFF, { 'q', "quiet" } },

	{ HAS_REQUESTS, OPTION_TITLE("Filters") },
	{ HAS_REQUESTS, { KEY_WHERE, "where", "CONDITION",
		"keep requests that meet a condition on a field, such as 'outcome!=ok'; if repeated, "
		"all must hold; the first line of --format csv names the fields", VALUE_CONDITION } },
	{ HAS_REQUESTS, { KEY_SINCE, "since", "TIME",
		"keep requests that arrived at or after TIME: a UTC time such as 05:50:59, or an "
		"offset into the run such as 30s" } },
	{ HAS_REQUESTS, { KEY_UNTIL, "until", "TIME",
		"keep requests that arrived before TIME: a UTC time, or an offset into the run" } },

	{ SUMMARISES, OPTION_TITLE("Groups and objectives") },
	{ SUMMARISES, { KEY_BY, "by", "FIELD,...",
		"add a summary for each value of these fields; prompt and output sizes and "
		"times are put into buckets", VALUE_FIELDS } },
	{ SUMMARISES, { KEY_INTERVAL, "interval", "TIME",
		"add a summary for each period of this length, such as 1m" } },
	{ SUMMARISES, { KEY_SLO, "slo", "OBJECTIVE",
		"check an objective such as ttft.p99=500ms, show the goodput, and exit with 3 if it "
		"is missed; can be repeated", VALUE_OBJECTIVE } },

	{ TRACES, OPTION_TITLE("Monitoring") },
	{ TRACES, { KEY_PROMETHEUS, "prometheus", "HOST:PORT",
		"serve Prometheus metrics at this address, under /metrics" } },
	{ TRACES, { KEY_OTLP, "otlp", "URL",
		"send spans to this OpenTelemetry collector, over HTTP; with no URL, to that of "
		"OTEL_EXPORTER_OTLP_ENDPOINT", .value_may_be_omitted = true } },
	{ TRACES, { KEY_OTLP_WHERE, "otlp-where", "CONDITION",
		"as --where, but only for the spans", VALUE_CONDITION } },

	{ TRACES, OPTION_TITLE("Probes") },
	{ TRACES, { KEY_BUFFER, "buffer", "SIZE",
		"set the size of the BPF ring buffer; raise it if events are lost (default: 16M)" } },
	{ TRACES, { KEY_NO_UPROBES, "no-uprobes", NULL,
		"use no uprobes, which cost microseconds for each token; TLS is then not "
		"decoded, and the engine time of {engines with uprobes} is not split" } },
	{ TRACES, { KEY_PROBES, "probes", "KIND",
		"choose the BPF probes: auto (the default), sys_exit (what kernels before 6.3 get), "
		"or none (for --gpu without BPF)", VALUE_CHOICE, .choices = "auto, sys_exit or none" } },
	{ TRACES, { KEY_GPU_DETACH, "gpu-detach", "HOW",
		"when GPU tracing ends, finalize CUPTI or keep it idle in the server; auto (the default) "
		"finalizes CUPTI 12.6 and later", VALUE_CHOICE, .choices = GPU_DETACH_CHOICES } },
	{ TRACES, { KEY_VERBOSE, "verbose", NULL, "show the messages of libbpf and the verifier" } },

	{ EVERY_COMMAND, OPTION_TITLE("Help") },
	{ EVERY_COMMAND, { 'h', "help", NULL, "show this help" } },
};
/* clang-format on */

const struct command *command_named(const struct command *const *commands, const char *name)
{
	while (*commands && strcmp((*commands)->name, name) != 0)
		commands++;
	return *commands;
}

size_t command_options(const struct command *command,
		       const struct option_spec *specs[MAX_COMMAND_OPTIONS])
{
	size_t count = 0;

	for (const struct option_spec *own = command->own_options; own && own->help; own++) {
		assert(count + ARRAY_SIZE(shared_options) < MAX_COMMAND_OPTIONS);
		specs[count++] = own;
	}
	for (size_t i = 0; i < ARRAY_SIZE(shared_options); i++)
		if (shared_options[i].commands & command->id)
			specs[count++] = &shared_options[i].spec;
	return count;
}

const char *option_choices(const struct command *command, const struct option_spec *spec)
{
	return spec->kind == VALUE_FORMAT ? command->formats : spec->choices;
}

bool choices_next(const char **list, char choice[CHOICE_BYTES])
{
	const char *word = *list + strspn(*list, ", ");

	if (starts_with(word, "or "))
		word += strlen("or ");
	*list = word + strcspn(word, ", ");
	return *text_copy(choice, CHOICE_BYTES, word, *list - word);
}
