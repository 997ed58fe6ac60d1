/* The list of closed pieces, and their deletion. */
#include "capture/retention.h"

#include <dirent.h>
#include <limits.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "capture/chain.h"

#define MAX_CLOSED_PIECES 32768
/* The open pieces get this share of the cap, and end at half of it, since they can overshoot. */
#define OPEN_ONE_IN 8

static int oldest_first(const void *a, const void *b)
{
	const struct closed_piece *one = a, *other = b;

	return (one->until_ns > other->until_ns) - (one->until_ns < other->until_ns) ?:
		       strcmp(one->path, other->path);
}

/* A piece's name has a date, perhaps a pid, and a number. Any other is not this trace's to delete.
 */
static bool is_named_as_piece(const char *path, const char *capture_path)
{
	const char *numbering = file_numbering(path, capture_path);
	regex_t pattern;

	if (!numbering ||
	    regcomp(&pattern, "^-[0-9]{8}T[0-9]{6}Z(-[0-9]+)?-[0-9]{6,}([.]|$)", REG_EXTENDED))
		return false;

	bool matches = !regexec(&pattern, numbering, 0, NULL, 0);

	regfree(&pattern);
	return matches;
}

void retention_find_earlier(const char *capture_path, struct buffer *pieces)
{
	int folder_size = (int)(basename(capture_path) - capture_path);
	char path[PATH_MAX];
	struct stat status;

	snprintf(path, sizeof(path), "%.*s.", folder_size, capture_path);

	DIR *folder = opendir(path);

	if (!folder)
		return;
	for (const struct dirent *entry; (entry = readdir(folder));) {
		snprintf(path, sizeof(path), "%.*s%s", folder_size, capture_path, entry->d_name);
		if (!is_named_as_piece(path, capture_path) || lstat(path, &status) ||
		    !S_ISREG(status.st_mode) || !chain_peek(path).number)
			continue;

		/* Its time serves only to sort it. */
		struct closed_piece piece = { xstrdup(path), .until_ns = status.st_mtime,
					      .bytes = status.st_size, .is_wanted = true };

		buffer_append(pieces, &piece, sizeof(piece));
	}
	closedir(folder);
	if (pieces->size)
		qsort(pieces->data, ITEM_COUNT(struct closed_piece, pieces),
		      sizeof(struct closed_piece), oldest_first);
}

void closed_pieces_free(struct buffer *pieces)
{
	FOR_EACH_ITEM (struct closed_piece, piece, pieces)
		free(piece->path);
	buffer_free(pieces);
}

void retention_add(struct retention *retention, struct closed_piece piece)
{
	retention->closed_bytes += piece.bytes;
	if (!rotation_drops_pieces(retention->rotation))
		return;
	piece.path = xstrdup(piece.path);
	piece.is_wanted |= piece.from_ns < retention->wanted_until_ns;
	piece.is_surplus = !retention->rotation->keep && retention->rotation->margin_ns;
	buffer_append(&retention->pieces, &piece, sizeof(piece));
}

void retention_note_newest(struct retention *retention, int64_t series, int64_t number)
{
	int64_t keep = retention->rotation->keep;

	FOR_EACH_ITEM (struct closed_piece, piece, &retention->pieces)
		piece->is_surplus |=
			keep && piece->series == series && piece->number <= number - keep;
}

void retention_want(struct retention *retention, int64_t from_ns, int64_t until_ns)
{
	struct closed_piece *pieces = (struct closed_piece *)retention->pieces.data;
	int64_t margin_ns = retention->rotation->margin_ns;

	retention->wanted_until_ns = MAX(retention->wanted_until_ns, until_ns + margin_ns);
	for (size_t i = ITEM_COUNT(*pieces, &retention->pieces);
	     i-- && pieces[i].until_ns > from_ns - margin_ns;)
		pieces[i].is_wanted = true;
}

static bool is_over_cap(const struct retention *retention)
{
	size_t cap = retention->rotation->max_bytes;

	return cap && retention->closed_bytes + MAX(retention->open_bytes, cap / OPEN_ONE_IN) > cap;
}

static void note_eviction(struct retention *retention)
{
	if (!retention->evicted++)
		log_line(
			"the captures have reached their cap on disk, so the oldest are deleted from "
			"now on; copy any that you need, or raise --max-disk");
}

void retention_sweep(struct retention *retention, int64_t judged_ns)
{
	const struct rotation *rotation = retention->rotation;
	struct closed_piece *pieces = (struct closed_piece *)retention->pieces.data;
	size_t count = ITEM_COUNT(*pieces, &retention->pieces), kept = 0;

	for (size_t i = 0; i < count; i++) {
		struct closed_piece piece = pieces[i];
		bool is_one_too_many = count - i > MAX_CLOSED_PIECES;
		bool is_stale =
			piece.is_surplus && !piece.is_wanted &&
			(!rotation->margin_ns || piece.until_ns <= judged_ns - rotation->margin_ns);
		bool is_evicted =
			is_over_cap(retention) || (is_one_too_many && rotation->max_bytes);

		if (!is_stale && !is_evicted && !is_one_too_many) {
			pieces[kept++] = piece;
			continue;
		}
		if (is_evicted && (piece.is_wanted || !piece.is_surplus))
			note_eviction(retention);
		if (is_stale || is_evicted)
			file_delete(piece.path);
		retention->closed_bytes -= piece.bytes;
		free(piece.path);
	}
	retention->pieces.size = kept * sizeof(*pieces);
}

void retention_make_room(struct retention *retention)
{
	if (is_over_cap(retention))
		retention_sweep(retention, 0);
}

size_t retention_piece_bytes(const struct retention *retention)
{
	const struct rotation *rotation = retention->rotation;
	size_t share = rotation->max_bytes / OPEN_ONE_IN / 2 / MAX(retention->open_count, 1);

	return MIN(rotation->piece_bytes ?: SIZE_MAX, rotation->max_bytes ? share : SIZE_MAX);
}

void retention_free(struct retention *retention)
{
	closed_pieces_free(&retention->pieces);
}
