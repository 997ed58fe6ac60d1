/* What the user asked for. cli/ fills this in, and a session reads it. */
#pragma once

#include "analysis/filter.h"
#include "capture/chain.h"
#include "capture/recorder.h"
#include "output/output.h"

struct options {
	const struct format *format;
	const char *output_path;
	struct filter filter;
	struct grouping grouping;
	struct objectives objectives;
	bool quiet, list;
	bool has_terminal; /* to itself, if it has one at all */

	int pid, port;
	bool all;

	const char *capture_path;
	struct rotation rotation;
	int64_t count, duration_ns, gpu_window_ns; /* or 0 */
	size_t buffer_bytes;
	bool force_sys_exit, no_probes, no_uprobes, verbose, profile;
	const char *prometheus, *otlp; /* as they were given, or NULL */
	size_t label_count;
	struct {
		const char *key, *value;
	} labels[MAX_LABELS];

	char **arguments; /* those that are not options */
	int argument_count;
	struct chain *inputs; /* the same as files to read, once they are gathered */
	size_t input_count;
};

/* Whether -w has given a name that those of many captures can start with. */
bool options_can_name_captures(const struct options *options);
/* Gives a logged error if the capture has nowhere of its own to go. */
int options_check_outputs(const struct options *options);
