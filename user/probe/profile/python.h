/*
 * Reads Python stacks from a running CPython, which is neither stopped nor changed.
 *
 * py-spy, Austin and PyStack do this too, but none fits here. They are programs of their own, and
 * poll: to get a whole stack of a running thread they must stop it, or else accept a torn one. ttft
 * already runs a program in the kernel at each sample, in the thread itself. That program follows
 * the frames (bpf/python_walk.h), so the Python stack is of the same instant as the native one.
 *
 * A walk gives only addresses. python_code.h turns them into names and lines.
 */
#pragma once

#include "bpf/python.h"
#include "capture/warning.h"
#include "probe/libraries.h"
#include "probe/profile/memory.h"

/* One process's interpreter. All zeros is none. */
struct python {
	struct python_runtime runtime;
	uint64_t code_type, string_type, bytes_type; /* the addresses of those types */
	uint64_t interpreter_code; /* an address in the file that has the interpreter's code */
};

/*
 * Looks in the executable, and in any libpython. Returns 0, or -ENOENT if there is no Python, or
 * -EPERM. For a Python that ttft cannot read, returns -ENOTSUP and describes it in `build`.
 */
int python_find(int pid, struct python *python, char build[WARNING_SUBJECT_BYTES]);
/* python_walk() for a thread that is not running. The memory must have just been reset. */
uint64_t python_read_stack(const struct python *python, struct memory *memory,
			   uint64_t thread_pointer, uint64_t guess, struct python_stack *stack);
/* What a walk would now give as the digest of that code object. */
uint64_t python_digest(const struct python *python, struct memory *memory, uint64_t code);
