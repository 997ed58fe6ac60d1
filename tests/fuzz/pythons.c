/*
 * Fuzzes the reading of Python's stacks. The first byte picks a release, and the rest is the memory
 * of a process, which begins with _PyRuntime. It is put at a fixed address so that it can point
 * into itself, and is read as a server's would be.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "probe/profile/python_code.h"
#include "probe/profile/python_layout.h"
#include "tests/fuzz/fuzz.h"

/* scripts/fuzz.py has the same numbers. */
#define BASE UINT64_C(0x200000000000)
#define MEMORY_BYTES (16 * KIB)
enum { CODE_TYPE = 1, STRING_TYPE, BYTES_TYPE, THREAD_POINTER = 0x10000 };

static char *map_memory(void)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the address is the point */
	char *memory = mmap((void *)BASE, MEMORY_BYTES, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

	if (memory == MAP_FAILED)
		abort();
	return memory;
}

static void check_call(struct location call)
{
	if ((call.function && strlen(call.function) >= FRAME_NAME_BYTES) ||
	    (call.file &&
	     (strlen(call.file) >= FRAME_NAME_BYTES || (known(call.line) && call.line < 1))))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static char *bytes;
	static struct memory memory;
	struct python python = { { BASE }, CODE_TYPE, STRING_TYPE, BYTES_TYPE };
	struct python_stack stack;

	bytes = bytes ?: map_memory();
	if (!size || size > MEMORY_BYTES)
		return 0;
	memcpy(memset(bytes, 0, MEMORY_BYTES), data + 1, size - 1);
	if (!python_layout_of(0x030000f0 | (uint64_t)(*data % 16) << 16,
			      (const union debug_offsets *)bytes, &python.runtime.layout))
		return 0;

	struct python_codes *codes = python_codes_new();

	for (uint64_t walk = 0, guess = 0; walk < 2; walk++) {
		memory_reset(&memory, getpid());
		guess = python_read_stack(&python, &memory, THREAD_POINTER, guess, &stack);
		for (uint32_t i = 0; i < stack.count; i++)
			check_call(python_codes_call(codes, getpid(), &python, &stack.calls[i]));
		/* The second walk reads objects that have changed since the first. */
		bytes[size - 1 - data[size - 1] % size] ^= 1;
	}
	python_codes_free(codes);
	return 0;
}
