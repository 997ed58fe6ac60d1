/* The byte-by-byte state machine that condenses JSON. */
#include "wire/codec/condense.h"

#include <string.h>

static void keep(struct condenser *condenser, char byte)
{
	if (condenser->skip_depth)
		return;
	if (condenser->json.size < MAX_CONDENSED_BYTES)
		buffer_append_byte(&condenser->json, byte);
	else
		condenser->too_big = true;
}

static void take_string_byte(struct condenser *condenser, char byte)
{
	if (condenser->escape_left) {
		if (condenser->escape_left < 0)
			condenser->escape_left = byte == 'u' ? 4 : 0;
		else
			condenser->escape_left--;
	} else if (byte == '"') {
		condenser->in_string = condenser->string_cut = false;
	} else {
		/* Cut between characters, never inside an escape or a UTF-8 sequence. */
		condenser->string_cut |= condenser->string_bytes >= MAX_STRING_BYTES &&
					 ((unsigned char)byte & 0xc0) != 0x80;
		condenser->escape_left = byte == '\\' ? -1 : 0;
	}
	condenser->string_bytes++;
	if (!condenser->string_cut)
		keep(condenser, byte);
}

static void take_structure_byte(struct condenser *condenser, char byte)
{
	switch (byte) {
	case ' ':
	case '\t':
	case '\r':
	case '\n':
		return;
	case '"':
		condenser->in_string = true;
		condenser->string_bytes = 0;
		break;
	case '{':
	case '[':
		keep(condenser, byte);
		if (++condenser->depth > condenser->keep_depth) {
			condenser->skip_depth = condenser->skip_depth ?: condenser->depth;
		} else {
			condenser->open[condenser->depth].is_array = byte == '[';
			condenser->open[condenser->depth].items = 0;
		}
		return;
	case '}':
	case ']':
		if (condenser->skip_depth == condenser->depth)
			condenser->skip_depth = 0;
		condenser->complete = !condenser->depth || !--condenser->depth;
		break;
	case ',':
		if (!condenser->skip_depth && condenser->open[condenser->depth].is_array &&
		    ++condenser->open[condenser->depth].items == MAX_ARRAY_ITEMS)
			condenser->skip_depth = condenser->depth;
		break;
	default:
		break;
	}
	keep(condenser, byte);
}

/* In a string that is being dropped, how many bytes can be skipped at once. */
static size_t skippable_bytes(const char *data, size_t size)
{
	size = MIN(size, 256); /* or each of many backslashes would search to a far quote */

	const char *quote = memchr(data, '"', size) ?: data + size;

	return ((const char *)memchr(data, '\\', quote - data) ?: quote) - data;
}

size_t condense(struct condenser *condenser, const char *data, size_t size)
{
	size_t at = 0;

	while (at < size && !condenser->complete) {
		if (!condenser->in_string) {
			take_structure_byte(condenser, data[at++]);
			continue;
		}
		if ((condenser->string_cut || condenser->skip_depth) && !condenser->escape_left)
			at += skippable_bytes(data + at, size - at);
		if (at < size)
			take_string_byte(condenser, data[at++]);
	}
	return at;
}

void condenser_reset(struct condenser *condenser)
{
	*condenser = (struct condenser){
		.keep_depth = condenser->keep_depth,
		.json = { condenser->json.data, 0, condenser->json.capacity },
	};
}
