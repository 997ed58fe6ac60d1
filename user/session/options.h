/* What the user asked for. cli/ fills this in, and a session reads it. */
#pragma once

#include "analysis/filter.h"
#include "capture/chain.h"
#include "capture/recorder.h"
#include "output/output.h"
#include "probe/inject/gpu_options.h"

struct options {
	const struct format *format;
	const char *output_path;
	struct filter filter;
	struct grouping grouping;
	struct objectives objectives;
	bool quiet, list, joins_hops;
	/* No other program writes to the terminal, so a live view can be drawn there. */
	bool owns_terminal;

	int pid, port;
	bool all;

	const char *capture_path;
	struct rotation rotation;
	struct filter keep_when;
	int64_t count, duration_ns; /* 0 if not given */
	struct gpu_options gpu;
	size_t buffer_bytes;
	bool force_sys_exit, no_probes, no_uprobes, verbose, profile;
	const char *prometheus; /* as the user wrote it, or NULL */
	bool sends_spans;
	const char *otlp; /* the same */
	struct filter span_filter;
	size_t label_count;
	struct {
		const char *key, *value;
	} labels[MAX_LABELS];

	char **arguments; /* the words that are not options */
	int argument_count;
	struct chain *inputs; /* the arguments as captures, after inputs_gather() */
	size_t input_count;
};

/* Whether -w names a regular file, so that names for more captures can be made from it. */
bool options_can_name_captures(const struct options *options);
/* Whether a trace should outlast a full disk: it has exports, pieces, or an end of its own. */
static inline bool options_are_unattended(const struct options *options)
{
	return options->prometheus || options->sends_spans || rotation_is_on(&options->rotation) ||
	       options->duration_ns || options->count;
}

/* Returns a logged error if the capture would go to a terminal, or to the same file as -o. */
int options_check_outputs(const struct options *options);
