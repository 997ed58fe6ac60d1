/* Spools the results and standard error, and counts the rows that were not written. */
#include "session/outlet.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

#define MAX_BACKLOG_BYTES ((int64_t)(4 * MIB))
#define MESSAGES_PATIENCE_NS (2 * NS_PER_S)

/* Standard error's. It is the results' own if both go to one file, so that they stay in order. */
static struct spool *messages;

int outlet_open(struct outlet *outlet, const char *path)
{
	int fd = file_create(path, 0666, IF_EXISTS_OVERWRITE);

	if (fd < 0)
		return fd;
	if ((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY) {
		close(fd);
		return log_error(-EBADF, "standard output is not open for writing; give -o a file");
	}
	*outlet = (struct outlet){ .fd = fd,
				   strcmp(path, "-") ? path : "the results",
				   .spool = spool_new(fd) };
	outlet->file = spool_stream(outlet->spool);
	if (isatty(fd))
		setlinebuf(outlet->file);
	return 0;
}

static void drain_messages(void)
{
	spool_drain(messages, MESSAGES_PATIENCE_NS);
}

void outlet_stop_waiting(struct outlet *outlet)
{
	struct stat own, errors;
	bool is_shared = !fstat(outlet->fd, &own) && !fstat(STDERR_FILENO, &errors) &&
			 own.st_dev == errors.st_dev && own.st_ino == errors.st_ino;

	spools_use_threads();
	messages = is_shared ? outlet->spool : spool_new(STDERR_FILENO);
	stderr = spool_stream(messages);
	setvbuf(stderr, NULL, _IONBF, 0);
	atexit(drain_messages);
}

void outlet_check(struct outlet *outlet, int error)
{
	if (!error || outlet->error)
		return;
	outlet->error = error;
	log_line("cannot write %s: %s; %s", outlet->name, strerror(-error),
		 write_error_hint(-error));
}

/* Returns the spool's state, after forgetting the rows that have been written. */
static struct spool_state catch_up(struct outlet *outlet)
{
	struct spool_state state = spool_state(outlet->spool);
	size_t written = 0;

	while (written < ITEM_COUNT(int64_t, &outlet->row_ends) &&
	       ((const int64_t *)outlet->row_ends.data)[written] <= state.written_bytes)
		written++;
	if (written)
		buffer_drop_front(&outlet->row_ends, written * sizeof(int64_t));
	return state;
}

void outlet_poll(struct outlet *outlet)
{
	outlet_check(outlet, catch_up(outlet).error);
	if (!outlet->error)
		return;
	outlet->dropped_rows += (int64_t)ITEM_COUNT(int64_t, &outlet->row_ends);
	outlet->row_ends.size = 0;
}

bool outlet_begin_row(struct outlet *outlet)
{
	struct spool_state state = catch_up(outlet);

	if (!outlet->error && state.taken_bytes - state.written_bytes < MAX_BACKLOG_BYTES)
		return true;
	if (!outlet->has_skipped_rows && !outlet->error)
		log_line("rows are dropped, since nothing reads %s fast enough; the trace goes on",
			 outlet->name);
	outlet->has_skipped_rows = true;
	outlet->dropped_rows++;
	return false;
}

void outlet_end_row(struct outlet *outlet)
{
	fflush(outlet->file);
	buffer_append(&outlet->row_ends, &(int64_t){ spool_state(outlet->spool).taken_bytes },
		      sizeof(int64_t));
}

bool outlet_is_idle(const struct outlet *outlet)
{
	struct spool_state state = spool_state(outlet->spool);

	return state.taken_bytes == state.written_bytes;
}

int outlet_close(struct outlet *outlet, int64_t patience_ns, bool is_document)
{
	fclose(outlet->file);

	int error = spool_drain(outlet->spool, patience_ns);
	bool gave_up = error == -ENOBUFS && !outlet->error && !is_document;

	catch_up(outlet);
	outlet->dropped_rows += (int64_t)ITEM_COUNT(int64_t, &outlet->row_ends);
	buffer_free(&outlet->row_ends);
	outlet_check(outlet, gave_up ? 0 : error);
	if (outlet->spool != messages)
		outlet_check(outlet, spool_close(outlet->spool));
	if (gave_up)
		log_line("nothing reads %s, so the end and %" PRId64
			 " row%s were dropped; check the reader of the pipe",
			 outlet->name, outlet->dropped_rows, plural(outlet->dropped_rows));
	else if (outlet->has_skipped_rows)
		log_line("dropped %" PRId64 " row%s of %s.", outlet->dropped_rows,
			 plural(outlet->dropped_rows), outlet->name);
	return outlet->error;
}
