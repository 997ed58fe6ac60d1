/* Turns a command's arguments into the captures that it reads. */
#include "cli/options/inputs.h"

#include <errno.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "session/replay.h"

int inputs_check_file(const struct options *options, const char *path)
{
	bool is_stdin = !strcmp(path, "-");
	const char *file = is_stdin ? "/dev/stdin" : path;
	bool is_capture = options->capture_path && file_is_same(file, options->capture_path);

	if (is_capture || file_is_same(file, options->output_path))
		return log_error(-EINVAL, "-%c would overwrite the input %s; give another file",
				 is_capture ? 'w' : 'o', is_stdin ? "on standard input" : path);
	return 0;
}

/* A time of day takes its date from the captures, so they are read one extra time here. */
static int date_filter(struct options *options)
{
	static char(*copies)[FILE_COPY_NAME_BYTES]; /* kept until exit, like argv */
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

int inputs_prepare(struct options *options)
{
	for (int i = 0; i < options->argument_count; i++)
		if (inputs_check_file(options, options->arguments[i]))
			return -EINVAL;
	return filter_lacks_date(&options->filter) ? date_filter(options) : 0;
}

int inputs_gather(struct options *options)
{
	int error = inputs_prepare(options);

	if (error)
		return error;
	options->inputs = xzalloc(MAX(options->argument_count, 1) * sizeof(*options->inputs));
	options->input_count =
		chain_gather(options->arguments, options->argument_count, options->inputs);
	return 0;
}
