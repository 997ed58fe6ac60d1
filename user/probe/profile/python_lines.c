/* Decodes the two formats of line table: that of CPython 3.10, and that of later releases. */
#include "probe/profile/python_lines.h"

#define NO_LINE_IN_3_10 (-128)
#define STARTS_ENTRY 0x80

/* The forms of an entry. Any form below these stays on the same line. */
enum { FORM_ONE_LINE = 10, FORM_NO_COLUMNS = 13, FORM_LONG, FORM_NO_LINE };

/* Each pair of bytes is the length of a run of code, and how far the line moves before that run. */
static int64_t line_in_pairs(struct bytes table, int64_t line, int64_t offset)
{
	for (size_t at = 0; at + 1 < table.size; at += 2) {
		/* NOLINTNEXTLINE(bugprone-signed-char-misuse,cert-str34-c): the step is signed */
		int step = (int8_t)table.data[at + 1];

		line += step == NO_LINE_IN_3_10 ? 0 : step;
		offset -= (uint8_t)table.data[at];
		if (offset < 0)
			return step == NO_LINE_IN_3_10 ? UNKNOWN : line;
	}
	return UNKNOWN;
}

/* Six bits a byte, the lowest first. The seventh says that more follow, and bit 0 is the sign. */
static int64_t signed_at(struct bytes table, size_t at)
{
	int64_t bits = 0;

	for (int shift = 0; at < table.size && shift < 32; shift += 6) {
		bits |= (int64_t)(table.data[at] & 0x3f) << shift;
		if (!(table.data[at++] & 0x40))
			break;
	}
	return bits & 1 ? -(bits >> 1) : bits >> 1;
}

/* An entry's first byte has its form, and how many instructions it covers. The rest is columns. */
static int64_t line_in_entries(struct bytes table, int64_t line, int64_t offset)
{
	for (size_t at = 0; at < table.size; at++) {
		uint8_t first = table.data[at], form = first >> 3 & 0xf;

		if (!(first & STARTS_ENTRY))
			continue;
		if (form == FORM_NO_COLUMNS || form == FORM_LONG)
			line += signed_at(table, at + 1);
		else if (form >= FORM_ONE_LINE && form < FORM_NO_COLUMNS)
			line += form - FORM_ONE_LINE;
		offset -= (int64_t)((first & 7) + 1) * INSTRUCTION_BYTES;
		if (offset < 0)
			return form == FORM_NO_LINE ? UNKNOWN : line;
	}
	return UNKNOWN;
}

int64_t python_line(uint32_t minor, struct bytes table, int64_t first_line, int64_t offset)
{
	/* A frame that has not begun points just before its first instruction. */
	int64_t line = offset == -INSTRUCTION_BYTES ? first_line :
		       offset < 0		    ? UNKNOWN :
		       minor == 10		    ? line_in_pairs(table, first_line, offset) :
						      line_in_entries(table, first_line, offset);

	return line > 0 ? line : UNKNOWN;
}
