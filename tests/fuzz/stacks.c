/*
 * Fuzzes the walk of a native stack, with Python's calls among its frames. The code is this
 * process's own C library. The input is 32-bit numbers, each of which stands for one word: the
 * registers, the Python calls, and then the stack.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "probe/profile/backtrace.h"
#include "probe/profile/python_layout.h"
#include "tests/fuzz/fuzz.h"

#define STACK_START UINT64_C(0x7f0000000000)
#define MAX_STACK_BYTES (16 * KIB)

struct words {
	const uint8_t *data;
	size_t left;
	struct mapping code;
};

/* The two low bits choose among an address of code, one in the stack, a small number and any. */
static uint64_t next_word(struct words *words)
{
	uint32_t number = 0;
	size_t size = MIN(words->left, sizeof(number));

	memcpy(&number, words->data, size);
	words->data += size;
	words->left -= size;

	const uint64_t choices[] = { words->code.start +
					     (number >> 2) % (words->code.end - words->code.start),
				     STACK_START + (number >> 2) % (2 * MAX_STACK_BYTES),
				     number >> 2, number * UINT64_C(0x9e3779b97f4a7c15) };

	return choices[number & 3];
}

static void read_python_calls(struct words *words, struct python_stack *python)
{
	uint64_t shape = next_word(words);

	*python = (struct python_stack){ shape & 1, .count = shape >> 3 & 15, .is_cut = shape & 2,
					 .is_collecting = shape & 4 };
	for (uint32_t i = 0; i < python->count; i++) {
		python->calls[i].code = next_word(words);
		python->calls[i].entry = next_word(words);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct address_space space = { .python.runtime.address = 1 };
	static struct symbols *symbols;
	static struct backtrace backtrace;

	if (!symbols &&
	    !(cfi_load() && python_layout_of(0x030b00f0, NULL, &space.python.runtime.layout)))
		abort();
	symbols = symbols ?: symbols_new();

	struct words words = { data, size,
			       *code_map_at(&space.map, getpid(),
					    space.map.read_ns ?: clock_now_ns(),
					    (uint64_t)getpid) };
	struct stack_sample head = { .head = { .time_ns = space.map.read_ns, .pid = getpid() },
				     .stack_start = STACK_START };

	head.head.kind = next_word(&words) % 8;
	space.interpreter_inode = next_word(&words) % 2 ? words.code.inode : 0;
	head.pc = next_word(&words);
	head.sp = next_word(&words);
	head.fp = next_word(&words);
	read_python_calls(&words, &head.python);
	head.stack_bytes = MIN(words.left / 4 * sizeof(uint64_t), MAX_STACK_BYTES);

	/* A copy of the exact size lets the sanitizer see a read past the end. */
	struct stack_sample *sample = xzalloc(sizeof(head) + head.stack_bytes);
	struct python_codes *codes = python_codes_new();

	*sample = head;
	for (size_t at = 0; at < head.stack_bytes; at += sizeof(uint64_t))
		memcpy(sample->stack + at, &(uint64_t){ next_word(&words) }, sizeof(uint64_t));
	unwind(symbols, codes, &space, sample, &backtrace);
	if (!backtrace.count || backtrace.count > ARRAY_SIZE(backtrace.calls))
		abort();
	for (size_t i = 0; i < backtrace.count; i++)
		if (!strlen(backtrace.calls[i].function) && !backtrace.calls[i].file)
			abort();
	python_codes_free(codes);
	symbols_trim(symbols);
	free(sample);
	return 0;
}
