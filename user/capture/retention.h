/*
 * Decides which pieces of the rotated captures stay on disk. One retention serves all the servers
 * of a trace, so that they share one cap, and trouble at one keeps the same minutes of the others.
 *
 * A closed piece is deleted:
 * - With --keep N, once its capture has N newer pieces.
 * - With --keep-when, once no request that is still to be judged could need it.
 * - With both, once both hold. But a piece that a request was kept for is spared in all three
 * cases.
 * - Whatever it holds, if it is the oldest and the cap on disk is near.
 */
#pragma once

#include "base/buffer.h"

struct rotation {
	size_t piece_bytes; /* a piece ends at this size, or at this age; 0 for no such limit */
	int64_t piece_ns;
	int64_t keep;	   /* how many of the newest pieces to keep, or 0 */
	int64_t margin_ns; /* with --keep-when, what is kept on each side of a request; or 0 */
	size_t max_bytes;  /* of all pieces, or 0 */
};

static inline bool rotation_is_on(const struct rotation *rotation)
{
	return rotation->piece_bytes || rotation->piece_ns;
}

/* Whether some pieces may be deleted although nothing went wrong. */
static inline bool rotation_drops_pieces(const struct rotation *rotation)
{
	return rotation->keep || rotation->margin_ns || rotation->max_bytes;
}

struct closed_piece {
	char *path;
	int64_t series, number;
	int64_t from_ns, until_ns; /* on the clock of the events */
	size_t bytes;
	bool is_wanted;	 /* a request was kept for it, or an earlier trace left it */
	bool is_surplus; /* --keep does not ask for it */
};

/* Set the rotation, and leave the rest zero. */
struct retention {
	const struct rotation *rotation;
	struct buffer pieces; /* struct closed_piece, the oldest first */
	size_t closed_bytes;
	size_t open_bytes, open_count; /* of the pieces being written; the recorders keep these */
	int64_t wanted_until_ns;
	int64_t evicted; /* wanted pieces that the cap has cost */
};

/*
 * Lists the pieces that earlier traces wrote under this -w name, the oldest first, as a buffer of
 * struct closed_piece. They count towards the cap, or each restart would add to the disk's use.
 */
void retention_find_earlier(const char *capture_path, struct buffer *pieces);
/* Frees the paths too. */
void closed_pieces_free(struct buffer *pieces);

/* Copies the path. */
void retention_add(struct retention *retention, struct closed_piece piece);
/* A piece with that number has been begun. */
void retention_note_newest(struct retention *retention, int64_t series, int64_t number);
/* Keeps the pieces of that time and its margins, including those that are still to be written. */
void retention_want(struct retention *retention, int64_t from_ns, int64_t until_ns);
/* Deletes what is due. No later retention_want() will have a from_ns before judged_ns. */
void retention_sweep(struct retention *retention, int64_t judged_ns);
/* Call it when the open pieces are about to grow. */
void retention_make_room(struct retention *retention);
/* The size at which a piece ends. A cap can make it less than the user gave. */
size_t retention_piece_bytes(const struct retention *retention);
void retention_free(struct retention *retention);
