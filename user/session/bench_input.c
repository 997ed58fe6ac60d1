/* Tells captures from a trace by their content, and passes each to its reader. */
#include "session/bench_input.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "client/replay/captured.h"
#include "client/replay/mooncake.h"
#include "session/replay.h"

static int read_captures(const struct chain *chains, size_t count, const char *name,
			 struct replay_workload *workload)
{
	struct captured captured = {};
	int error = 0;

	for (size_t i = 0; i < count && !error; i++) {
		struct replay replay = {};

		error = replay_open(&replay, chains[i])					       ?:
				replay_run(&replay, captured_take, &captured, &captured.error) ?:
				captured.error;
		if (!error)
			captured_end_run(&captured, timeline_run(replay.timeline));
		replay_free(&replay);
	}
	error = error ?: captured_finish(&captured, name, workload);
	captured_free(&captured);
	return error;
}

static int read_one_file(const char *given, struct replay_workload *workload)
{
	char copy[FILE_COPY_NAME_BYTES];
	const char *name = strcmp(given, "-") ? given : "standard input";
	const char *path = file_to_reread(given, copy);

	if (!path)
		return -EIO;
	return capture_is_at(path) ? read_captures(&(struct chain){ path }, 1, name, workload) :
				     mooncake_read(path, name, workload);
}

int bench_input_read(char **paths, size_t count, struct replay_workload *workload)
{
	if (count == 1)
		return read_one_file(paths[0], workload);
	for (size_t i = 0; i < count; i++) {
		struct stat status;

		if (!stat(paths[i], &status) && S_ISREG(status.st_mode) && !capture_is_at(paths[i]))
			return log_error(
				-EINVAL,
				"%s is not a capture; only captures can be merged, so a trace goes alone",
				paths[i]);
	}

	struct chain *chains = xzalloc(count * sizeof(*chains));
	int error =
		read_captures(chains, chain_gather(paths, count, chains), "the input", workload);

	free(chains);
	return error;
}
