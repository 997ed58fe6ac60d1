/* Encodes Perfetto's trace packets. */
#include "output/perfetto/tracks.h"

#include <string.h>

#include "base/text.h"
#include "output/protobuf_writer.h"

#define MAX_TEXT_BYTES 1024

/* The field numbers of perfetto_trace.proto, one message to a line. */
/* clang-format off */
enum {
	TRACE_PACKET = 1,
	PACKET_CLOCKS = 6, PACKET_TIME = 8, PACKET_SEQUENCE = 10, PACKET_EVENT = 11,
		PACKET_INTERNED = 12, PACKET_FLAGS = 13, PACKET_TRACK = 60,
	CLOCKS_CLOCK = 1,
	CLOCK_ID = 1, CLOCK_TIME = 2,
	TRACK_ID = 1, TRACK_NAME = 2, TRACK_PARENT = 5, TRACK_COUNTER = 8, TRACK_ORDERING = 11,
		TRACK_ORDER = 12,
	SLICE_ARGUMENT = 4, SLICE_TYPE = 9, SLICE_INTERNED_NAME = 10, SLICE_TRACK = 11,
		SLICE_NAME = 23, SLICE_VALUE = 44,
	ARGUMENT_FLAG = 2, ARGUMENT_COUNT = 4, ARGUMENT_REAL = 5, ARGUMENT_TEXT = 6,
		ARGUMENT_KEY = 10,
	INTERNED_NAME = 2,
	NAME_ID = 1, NAME_TEXT = 2,
};
/* clang-format on */
enum { TYPE_BEGIN = 1, TYPE_END = 2, TYPE_COUNTER = 4 };
enum { FLAG_STATE_CLEARED = 1, FLAG_NEEDS_STATE = 2 };
enum { CLOCK_OF_UNIX = 1, CLOCK_OF_TRACE = 6 };
enum { ORDERING_EXPLICIT = 3 };

struct subtrack {
	uint64_t track;
	int64_t free_from_ns;
};

/* Cleans the text: protobuf needs UTF-8, and tools that query a trace print it to terminals. */
static void add_text(struct buffer *to, unsigned int field, const char *text)
{
	char safe[MAX_TEXT_BYTES];

	text_for_terminal(safe, sizeof(safe), text);
	put_bytes(to, field, safe, strlen(safe));
}

/* Appends `from` as a field of `to`, and empties `from`. */
static void move_message(struct buffer *to, unsigned int field, struct buffer *from)
{
	put_bytes(to, field, from->data, from->size);
	from->size = 0;
}

/* Writes the message as that field of a packet. */
static void send_message(struct tracks *tracks, unsigned int field)
{
	put_integer(&tracks->packet, PACKET_SEQUENCE, 1);
	move_message(&tracks->packet, field, &tracks->message);
	move_message(&tracks->scratch, TRACE_PACKET, &tracks->packet);
	fwrite(tracks->scratch.data, 1, tracks->scratch.size, tracks->file);
	tracks->scratch.size = 0;
}

void tracks_start(struct tracks *tracks, int64_t unix_ns)
{
	static const int clocks[] = { CLOCK_OF_TRACE, CLOCK_OF_UNIX };

	for (size_t i = 0; i < ARRAY_SIZE(clocks); i++) {
		put_integer(&tracks->scratch, CLOCK_ID, clocks[i]);
		put_integer(&tracks->scratch, CLOCK_TIME, MAX(unix_ns, 0));
		move_message(&tracks->message, CLOCKS_CLOCK, &tracks->scratch);
	}
	put_integer(&tracks->packet, PACKET_FLAGS, FLAG_STATE_CLEARED);
	send_message(tracks, PACKET_CLOCKS);
}

void tracks_free(struct tracks *tracks)
{
	buffer_free(&tracks->packet);
	buffer_free(&tracks->message);
	buffer_free(&tracks->arguments);
	buffer_free(&tracks->scratch);
}

uint64_t track_new(struct tracks *tracks, uint64_t parent, int order, const char *name)
{
	put_integer(&tracks->message, TRACK_ID, ++tracks->last_track);
	add_text(&tracks->message, TRACK_NAME, name);
	if (parent)
		put_integer(&tracks->message, TRACK_PARENT, parent);
	put_integer(&tracks->message, TRACK_ORDERING, ORDERING_EXPLICIT);
	put_integer(&tracks->message, TRACK_ORDER, order);
	send_message(tracks, PACKET_TRACK);
	return tracks->last_track;
}

uint64_t track_new_counter(struct tracks *tracks, uint64_t parent, int order, const char *name)
{
	put_bytes(&tracks->message, TRACK_COUNTER, "", 0);
	return track_new(tracks, parent, order, name);
}

uint64_t row_take(struct tracks *tracks, struct row *row, int64_t from_ns, int64_t until_ns)
{
	FOR_EACH_ITEM (struct subtrack, subtrack, &row->subtracks) {
		if (subtrack->free_from_ns <= from_ns) {
			subtrack->free_from_ns = until_ns;
			return subtrack->track;
		}
	}

	struct subtrack subtrack = { track_new(tracks, row->parent, row->order, row->name),
				     until_ns };

	if (ITEM_COUNT(struct subtrack, &row->subtracks) < MAX_SUBTRACKS)
		buffer_append(&row->subtracks, &subtrack, sizeof(subtrack));
	return subtrack.track;
}

/* Adds an argument whose value is already in tracks->scratch. */
static void finish_argument(struct tracks *tracks, const char *key)
{
	add_text(&tracks->scratch, ARGUMENT_KEY, key);
	move_message(&tracks->arguments, SLICE_ARGUMENT, &tracks->scratch);
}

void argument_text(struct tracks *tracks, const char *key, const char *text)
{
	if (!text)
		return;
	add_text(&tracks->scratch, ARGUMENT_TEXT, text);
	finish_argument(tracks, key);
}

void argument_count(struct tracks *tracks, const char *key, int64_t count)
{
	if (!known(count))
		return;
	put_integer(&tracks->scratch, ARGUMENT_COUNT, count);
	finish_argument(tracks, key);
}

void argument_real(struct tracks *tracks, const char *key, double number)
{
	put_real(&tracks->scratch, ARGUMENT_REAL, number);
	finish_argument(tracks, key);
}

void argument_flag(struct tracks *tracks, const char *key, bool flag)
{
	put_integer(&tracks->scratch, ARGUMENT_FLAG, flag);
	finish_argument(tracks, key);
}

static void send_event(struct tracks *tracks, int type, uint64_t track, int64_t time_ns)
{
	put_integer(&tracks->message, SLICE_TYPE, type);
	put_integer(&tracks->message, SLICE_TRACK, track);
	if (tracks->arguments.size)
		buffer_append(&tracks->message, tracks->arguments.data, tracks->arguments.size);
	tracks->arguments.size = 0;
	put_integer(&tracks->packet, PACKET_TIME, MAX(time_ns + tracks->offset_ns, 0));
	send_message(tracks, PACKET_EVENT);
}

void slice_begin(struct tracks *tracks, uint64_t track, int64_t time_ns, const char *name)
{
	add_text(&tracks->message, SLICE_NAME, name);
	send_event(tracks, TYPE_BEGIN, track, time_ns);
}

void slice_end(struct tracks *tracks, uint64_t track, int64_t time_ns)
{
	send_event(tracks, TYPE_END, track, time_ns);
}

void slice_put(struct tracks *tracks, struct row *row, int64_t from_ns, int64_t until_ns,
	       const char *name)
{
	uint64_t track = row_take(tracks, row, from_ns, until_ns);

	slice_begin(tracks, track, from_ns, name);
	slice_end(tracks, track, until_ns);
}

void slice_put_interned(struct tracks *tracks, struct row *row, int64_t from_ns, int64_t until_ns,
			uint64_t name)
{
	uint64_t track = row_take(tracks, row, from_ns, until_ns);

	put_integer(&tracks->message, SLICE_INTERNED_NAME, name);
	put_integer(&tracks->packet, PACKET_FLAGS, FLAG_NEEDS_STATE);
	send_event(tracks, TYPE_BEGIN, track, from_ns);
	slice_end(tracks, track, until_ns);
}

uint64_t tracks_intern(struct tracks *tracks, const char *name)
{
	put_integer(&tracks->scratch, NAME_ID, ++tracks->last_name);
	add_text(&tracks->scratch, NAME_TEXT, name);
	move_message(&tracks->message, INTERNED_NAME, &tracks->scratch);
	put_integer(&tracks->packet, PACKET_FLAGS, FLAG_NEEDS_STATE);
	send_message(tracks, PACKET_INTERNED);
	return tracks->last_name;
}

void counter_put(struct tracks *tracks, uint64_t track, int64_t time_ns, double value)
{
	put_real(&tracks->message, SLICE_VALUE, value);
	send_event(tracks, TYPE_COUNTER, track, time_ns);
}
