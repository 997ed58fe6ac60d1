/* Reads the names and the line table of a code object, and checks that they are its own. */
#include "probe/profile/python_code.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "probe/profile/python_lines.h"

#define MAX_CACHE_BYTES (16 * MIB)
#define MAX_LINE_TABLE_BYTES (64 * KIB)

/* The bits of a str's state. Its kind is the number of bytes in each character. */
#define STRING_KIND(state) ((state) >> 2 & 7)
#define STRING_IS_COMPACT 0x20
#define STRING_IS_ASCII 0x40
/* From 3.14, the top of the word that has the reference count holds flags. */
#define REFERENCE_COUNT_BITS 48

struct code {
	UT_hash_handle hh;
	struct code_key {
		uint64_t pid, address, digest;
	} key;
	char *function, *file;
	int64_t first_line;
	size_t table_bytes;
	char table[];
};

struct python_codes {
	struct code *all;
	size_t bytes;
	struct memory memory;
	char table[MAX_LINE_TABLE_BYTES];
};

static uint64_t word_at(struct memory *memory, uint64_t address)
{
	uint64_t word;

	memory_read(memory, &word, sizeof(word), address);
	return word;
}

/* A freed object can keep its type, but its count is then 0 or the allocator's pointer. */
static bool is_live(struct memory *memory, uint64_t object, uint64_t type)
{
	uint64_t count = word_at(memory, object) % (UINT64_C(1) << REFERENCE_COUNT_BITS);

	return count && count <= UINT32_MAX && word_at(memory, object + PYTHON_OBJECT_TYPE) == type;
}

static bool is_text(uint32_t character)
{
	return character && character <= 0x10ffff && (character < 0xd800 || character > 0xdfff);
}

/* Copies as much of the str as fits, in UTF-8. */
static bool read_string(struct memory *memory, const struct python *python, uint64_t string,
			char to[FRAME_NAME_BYTES])
{
	const struct python_layout *layout = &python->runtime.layout;
	uint64_t length = word_at(memory, string + PYTHON_OBJECT_LENGTH);
	uint64_t state = word_at(memory, string + PYTHON_STRING_STATE), width = STRING_KIND(state);
	uint64_t data =
		string + (state & STRING_IS_ASCII ? layout->ascii_data : layout->compact_data);
	size_t size = 0;

	if (!is_live(memory, string, python->string_type) || !(state & STRING_IS_COMPACT) ||
	    (width != 1 && width != 2 && width != 4))
		return false;
	for (uint64_t i = 0; i < length && size + 4 < FRAME_NAME_BYTES; i++) {
		uint32_t character = 0;

		if (!memory_read(memory, &character, width, data + i * width))
			return false;
		size += utf8_put(to + size, is_text(character) ? character : REPLACEMENT_CHARACTER);
	}
	to[size] = '\0';
	return true;
}

/* Returns its size. Of a table that is too long, the start still gives the first lines. */
static size_t read_line_table(struct python_codes *codes, const struct python *python,
			      uint64_t table)
{
	struct memory *memory = &codes->memory;
	size_t size = MIN(word_at(memory, table + PYTHON_OBJECT_LENGTH), sizeof(codes->table));

	return is_live(memory, table, python->bytes_type) &&
			       memory_read(memory, codes->table, size, table + PYTHON_BYTES_DATA) ?
		       size :
		       0;
}

static bool is_as_sampled(struct memory *memory, const struct python *python, struct code_key key)
{
	memory_reset(memory, (int)key.pid);
	return is_live(memory, key.address, python->code_type) &&
	       python_digest(python, memory, key.address) == key.digest;
}

static struct code *read_code(struct python_codes *codes, const struct python *python,
			      struct code_key key)
{
	const struct python_layout *layout = &python->runtime.layout;
	struct memory *memory = &codes->memory;
	char function[FRAME_NAME_BYTES], file[FRAME_NAME_BYTES];

	if (!is_as_sampled(memory, python, key) ||
	    !read_string(memory, python, word_at(memory, key.address + layout->code_qualified_name),
			 function) ||
	    !read_string(memory, python, word_at(memory, key.address + layout->code_file), file))
		return NULL;

	int32_t first_line = (int32_t)word_at(memory, key.address + layout->code_first_line);
	size_t table_bytes = read_line_table(
		codes, python, word_at(memory, key.address + layout->code_line_table));

	if (!is_as_sampled(memory, python, key))
		return NULL;

	struct code *code = xzalloc(sizeof(*code) + table_bytes);

	*code = (struct code){ .key = key,
			       .function = xstrdup(function),
			       .file = xstrdup(file),
			       .first_line = first_line,
			       .table_bytes = table_bytes };
	memcpy(code->table, codes->table, table_bytes);
	HASH_ADD(hh, codes->all, key, sizeof(key), code);
	codes->bytes += sizeof(*code) + table_bytes + strlen(function) + strlen(file);
	return code;
}

struct location python_codes_call(struct python_codes *codes, int pid, const struct python *python,
				  const struct python_call *call)
{
	const struct python_layout *layout = &python->runtime.layout;
	struct code_key key = { pid, call->code, call->digest };
	struct code *code;

	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it hashes bytes */
	HASH_FIND(hh, codes->all, &key, sizeof(key), code);
	if (!code && !(code = read_code(codes, python, key)))
		return (struct location){ GONE_FRAME };
	/* From 3.13, a call of a class that is run often goes through a frame that Python hides. */
	if (!strcmp(code->file, "__init__") && !strcmp(code->function, "__init__"))
		return (struct location){};

	int64_t offset =
		layout->minor == 10 ?
			(int64_t)(int32_t)call->instruction * INSTRUCTION_BYTES :
			(int64_t)(call->instruction - call->code - layout->code_instructions);

	return (struct location){ code->function, code->file,
				  python_line(layout->minor,
					      (struct bytes){ code->table, code->table_bytes },
					      code->first_line, offset) };
}

static void empty(struct python_codes *codes)
{
	FOR_EACH_REMOVED (code, codes->all) {
		free(code->function);
		free(code->file);
		free(code);
	}
	codes->bytes = 0;
}

void python_codes_trim(struct python_codes *codes)
{
	if (codes->bytes > MAX_CACHE_BYTES)
		empty(codes);
}

struct python_codes *python_codes_new(void)
{
	return xzalloc(sizeof(struct python_codes));
}

void python_codes_free(struct python_codes *codes)
{
	empty(codes);
	free(codes);
}
