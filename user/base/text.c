/* String helpers and UTF-8. */
#include "base/text.h"

#include <string.h>

bool ends_with(const char *text, const char *suffix)
{
	size_t size = strlen(text), suffix_size = strlen(suffix);

	return size >= suffix_size && !strcmp(text + size - suffix_size, suffix);
}

char *text_copy(char *to, size_t capacity, const char *from, size_t size)
{
	size = MIN(size, capacity - 1);
	if (size)
		memcpy(to, from, size);
	to[size] = '\0';
	return to;
}

uint32_t utf8_next(const char **text)
{
	static const uint32_t least[] = { 0, 0x80, 0x800, 0x10000 };
	const unsigned char *bytes = (const unsigned char *)(*text)++;
	uint32_t character = bytes[0];

	if (character < 0x80)
		return character;
	if (character < 0xc0 || character > 0xf4)
		return REPLACEMENT_CHARACTER;

	int more = character < 0xe0 ? 1 : character < 0xf0 ? 2 : 3;

	character &= 0x3fU >> more;
	for (int i = 1; i <= more; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return REPLACEMENT_CHARACTER;
		character = character << 6 | (bytes[i] & 0x3f);
	}
	if (character < least[more] || character > 0x10ffff || character >> 11 == 0xd800 >> 11)
		return REPLACEMENT_CHARACTER;
	*text += more;
	return character;
}

size_t utf8_put(char *to, uint32_t character)
{
	static const unsigned char lead[] = { 0, 0xc0, 0xe0, 0xf0 };
	size_t more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);

	for (size_t i = more; i > 0; i--, character >>= 6)
		to[i] = (char)(0x80 | (character & 0x3f));
	to[0] = (char)(lead[more] | character);
	return more + 1;
}

bool is_control(uint32_t character)
{
	return character < 0x20 || (character >= 0x7f && character < 0xa0) ||
	       (character >= 0x2028 && character <= 0x202e) ||
	       (character >= 0x2066 && character <= 0x2069);
}

char *text_for_terminal(char *to, size_t capacity, const char *text)
{
	size_t used = 0;

	while (*text) {
		uint32_t character = utf8_next(&text);
		char bytes[4];
		size_t size = utf8_put(bytes, is_control(character) ? '?' : character);

		if (used + size >= capacity)
			break;
		memcpy(to + used, bytes, size);
		used += size;
	}
	to[used] = '\0';
	return to;
}
