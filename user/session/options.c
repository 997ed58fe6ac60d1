/* Checks of the options that both cli/ and a running session need. */
#include "session/options.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

bool options_can_name_captures(const struct options *options)
{
	const char *path = options->capture_path;
	struct stat status;

	return path && strcmp(path, "-") != 0 && !ends_with(path, "/") &&
	       (stat(path, &status) || S_ISREG(status.st_mode));
}

int options_check_outputs(const struct options *options)
{
	if (!options->capture_path)
		return 0;
	if (file_is_same(options->capture_path, options->output_path))
		return log_error(
			-EINVAL,
			"the capture and the results cannot both go to '%s'; give -o another file",
			options->output_path);
	if (!strcmp(options->capture_path, "-") && isatty(STDOUT_FILENO))
		return log_error(-EINVAL,
				 "a capture is not text for a terminal; give -w a file, or a pipe");
	return 0;
}
