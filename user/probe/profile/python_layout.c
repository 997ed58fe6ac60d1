/* The offsets of each release, which are the same on x86-64 and arm64. */
#include "probe/profile/python_layout.h"

#include <string.h>

#define DEBUG_COOKIE "xdebugpy"
#define MAX_OFFSET (16 * MIB)

/* An offset that is left out is 0. */
/* clang-format off */
static const struct python_layout fixed_layouts[] = {
	{ .minor = 10, .runtime_interpreters = 32, .gil = 352, .interpreter_threads = 8,
	  .interpreter_collecting = 816, .thread_next = 8, .thread_id = 176, .thread_frame = 24,
	  .thread_cframe = 48, .cframe_previous = 8, .frame_previous = 24, .frame_code = 32,
	  .frame_instruction = 96, .code_file = 104, .code_name = 112, .code_qualified_name = 112,
	  .code_first_line = 40, .code_line_table = 120, .ascii_data = 48, .compact_data = 72 },
	{ .minor = 11, .runtime_interpreters = 40, .gil = 360, .interpreter_threads = 16,
	  .interpreter_collecting = 848, .thread_next = 8, .thread_id = 152, .thread_cframe = 56,
	  .cframe_frame = 8, .cframe_previous = 16, .frame_previous = 48, .frame_code = 32,
	  .frame_instruction = 56, .frame_entry = 68, .code_file = 112, .code_name = 120,
	  .code_qualified_name = 128, .code_first_line = 72, .code_line_table = 136,
	  .code_instructions = 184, .ascii_data = 48, .compact_data = 72 },
	{ .minor = 12, .runtime_interpreters = 40, .gil = 384, .interpreter_threads = 72,
	  .interpreter_collecting = 312, .thread_next = 8, .thread_id = 136, .thread_cframe = 56,
	  .cframe_previous = 8, .frame_previous = 8, .frame_instruction = 56, .frame_entry = 70,
	  .code_file = 112, .code_name = 120, .code_qualified_name = 128, .code_first_line = 68,
	  .code_line_table = 136, .code_instructions = 192, .ascii_data = 40, .compact_data = 56 },
};
/* clang-format on */

/* The index of each word of the debug offsets that ttft uses. */
struct debug_words {
	uint8_t runtime_interpreters;
	uint8_t interpreter_next, interpreter_threads, interpreter_gc, interpreter_gil;
	uint8_t thread_next, thread_frame, thread_id;
	uint8_t frame_previous, frame_code, frame_instruction, frame_owner;
	uint8_t code_file, code_name, code_qualified_name, code_line_table, code_first_line;
	uint8_t code_instructions, ascii_bytes, gc_collecting;
};

/* A row for each release from 3.13. */
/* clang-format off */
static const struct debug_words debug_words[] = {
	{ .runtime_interpreters = 5, .interpreter_next = 8, .interpreter_threads = 9,
	  .interpreter_gc = 10, .interpreter_gil = 14, .thread_next = 21, .thread_frame = 23,
	  .thread_id = 24, .frame_previous = 29, .frame_code = 30, .frame_instruction = 31,
	  .frame_owner = 33, .code_file = 35, .code_name = 36, .code_qualified_name = 37,
	  .code_line_table = 38, .code_first_line = 39, .code_instructions = 43,
	  .ascii_bytes = 70, .gc_collecting = 72 },
	{ .runtime_interpreters = 5, .interpreter_next = 8, .interpreter_threads = 9,
	  .interpreter_gc = 11, .interpreter_gil = 15, .thread_next = 24, .thread_frame = 26,
	  .thread_id = 27, .frame_previous = 32, .frame_code = 33, .frame_instruction = 34,
	  .frame_owner = 36, .code_file = 40, .code_name = 41, .code_qualified_name = 42,
	  .code_line_table = 43, .code_first_line = 44, .code_instructions = 48,
	  .ascii_bytes = 80, .gc_collecting = 82 },
};
/* clang-format on */

static bool read_offsets(uint32_t minor, const uint64_t *words, struct python_layout *layout)
{
	const struct debug_words *at =
		&debug_words[minor - OLDEST_PYTHON_MINOR - ARRAY_SIZE(fixed_layouts)];

	for (const uint8_t *index = (const uint8_t *)at; index < (const uint8_t *)(at + 1); index++)
		if (words[*index] > MAX_OFFSET)
			return false;
	*layout = (struct python_layout){
		.minor = minor,
		.runtime_interpreters = words[at->runtime_interpreters],
		.gil = words[at->interpreter_gil],
		.interpreter_next = words[at->interpreter_next],
		.interpreter_threads = words[at->interpreter_threads],
		.interpreter_collecting = words[at->interpreter_gc] + words[at->gc_collecting],
		.thread_next = words[at->thread_next],
		.thread_id = words[at->thread_id],
		.thread_frame = words[at->thread_frame],
		.frame_previous = words[at->frame_previous],
		.frame_code = words[at->frame_code],
		.frame_instruction = words[at->frame_instruction],
		.frame_entry = words[at->frame_owner],
		.code_file = words[at->code_file],
		.code_name = words[at->code_name],
		.code_qualified_name = words[at->code_qualified_name],
		.code_first_line = words[at->code_first_line],
		.code_line_table = words[at->code_line_table],
		.code_instructions = words[at->code_instructions],
		.ascii_data = words[at->ascii_bytes],
		/* Any other str also has a pointer to its UTF-8, and the length of that. */
		.compact_data = words[at->ascii_bytes] + 2 * sizeof(uint64_t),
	};
	return true;
}

bool python_layout_of(uint64_t version, const union debug_offsets *offsets,
		      struct python_layout *layout)
{
	uint32_t minor = (uint8_t)(version >> 16);

	if (version >> 24 != 3 || minor < OLDEST_PYTHON_MINOR || minor > NEWEST_PYTHON_MINOR ||
	    (version & FINAL_RELEASE) != FINAL_RELEASE)
		return false;
	if (minor - OLDEST_PYTHON_MINOR < ARRAY_SIZE(fixed_layouts)) {
		*layout = fixed_layouts[minor - OLDEST_PYTHON_MINOR];
		return true;
	}
	return !memcmp(offsets->cookie, DEBUG_COOKIE, sizeof(offsets->cookie)) &&
	       offsets->version == version && !offsets->is_free_threaded &&
	       read_offsets(minor, offsets->words, layout);
}
