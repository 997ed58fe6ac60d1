/* Recognises pieces by their first event, orders them, and reads across them. */
#include "capture/chain.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"

struct file {
	char *path;
	struct piece piece;    /* number is 0 if the file is not a piece */
	size_t first_argument; /* index of the first argument that is a piece of the same series */
};

struct piece chain_peek(const char *path)
{
	struct capture_reader *reader = NULL;
	struct event event = {};
	struct stat status;

	if (!strcmp(path, "-") || stat(path, &status) || !S_ISREG(status.st_mode))
		return (struct piece){};
	log_mute(true);

	bool is_piece = !capture_open(path, &reader) && capture_read(reader, &event) > 0 &&
			event.kind == EVENT_PIECE && event.piece.number > 0;

	log_mute(false);
	capture_reader_free(reader);
	return is_piece ? event.piece : (struct piece){};
}

static int in_order(const void *left, const void *right)
{
	const struct file *a = left, *b = right;

	if (a->first_argument != b->first_argument)
		return a->first_argument < b->first_argument ? -1 : 1;
	return (a->piece.number > b->piece.number) - (a->piece.number < b->piece.number);
}

size_t chain_gather(char **paths, size_t count, struct chain *chains)
{
	struct file *files = xzalloc(count * sizeof(*files));
	size_t found = 0;

	for (size_t i = 0; i < count; i++) {
		struct file *file = &files[i];

		*file = (struct file){ paths[i], chain_peek(paths[i]), i };
		for (size_t j = 0; j < i && file->piece.number && file->first_argument == i; j++)
			if (files[j].piece.number && files[j].piece.series == file->piece.series)
				file->first_argument = j;
	}
	qsort(files, count, sizeof(*files), in_order);
	for (size_t i = 0; i < count; i++) {
		int64_t step = i && files[i].first_argument == files[i - 1].first_argument ?
				       files[i].piece.number - files[i - 1].piece.number :
				       0;

		paths[i] = files[i].path;
		if (step == 1)
			chains[found - 1].later_count++;
		else
			chains[found++] = (struct chain){ paths[i], paths + i + 1 };
		if (step > 1 && files[i].piece.is_selective != 1)
			log_line("the piece before %s is missing, so it starts a run of its own",
				 paths[i]);
	}
	free(files);
	return found;
}

int chain_open(struct chain_reader *reader, struct chain chain)
{
	reader->left = chain;
	return capture_open(chain.path, &reader->file);
}

/* Opens the next piece and skips its checkpoint. Returns as capture_read() does. */
static int open_next(struct chain_reader *reader)
{
	struct chain left = reader->left;
	struct event event = {};

	if (capture_is_cut(reader->file))
		return log_error(-EINVAL,
				 "%s cannot be joined to the piece before it, which is cut short; "
				 "copy that piece again, or leave it out",
				 *left.later);
	chain_close(reader);

	int status =
		chain_open(reader, (struct chain){ *left.later, left.later + 1, left.later_count - 1 }) ?:
			capture_read(reader->file, &event);

	if (status > 0 && event.kind == EVENT_PIECE)
		capture_skip(reader->file, event.piece.checkpoint_events);
	return status;
}

int chain_read(struct chain_reader *reader, struct event *event)
{
	for (;;) {
		int status = capture_read(reader->file, event);

		if (status || !reader->left.later_count || (status = open_next(reader)) <= 0)
			return status;
	}
}

void chain_close(struct chain_reader *reader)
{
	capture_reader_free(reader->file);
	*reader = (struct chain_reader){};
}
