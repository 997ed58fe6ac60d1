/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Follows one thread's chain of Python frames. The kernel runs this for a thread that is on a CPU,
 * and user space for one that is blocked. Either way the thread's frames stand still meanwhile,
 * though other threads may be changing the list of threads.
 *
 * Nothing that is read is trusted: every loop has a fixed bound, and a bad address only fails a
 * read. The walk collects addresses and no text.
 *
 * The file that includes this one defines python_read() first:
 *
 *	int python_read(void *memory, void *to, __u32 size, __u64 address);
 *
 * It returns 0, or else fills `to` with zeros.
 */
#pragma once

#include "bpf/python.h"

#define WALK_FUNCTION static inline __attribute__((always_inline))

/* A pthread_t is the address of a block that has the thread pointer in it, or just after it. */
#define THREAD_BLOCK_BYTES 4096
/* From 3.14, the low bits of a frame's reference to its code are flags. */
#define REFERENCE_FLAGS 7

WALK_FUNCTION __u64 python_word(void *memory, __u64 address)
{
	__u64 word;

	python_read(memory, &word, sizeof(word), address);
	return word;
}

WALK_FUNCTION __s32 python_int(void *memory, __u64 address)
{
	__s32 number;

	python_read(memory, &number, sizeof(number), address);
	return number;
}

WALK_FUNCTION __u64 digest_add(__u64 digest, __u64 word)
{
	return (digest ^ word) * 0x9e3779b97f4a7c15ULL;
}

WALK_FUNCTION __u64 python_code_digest(void *memory, const struct python_layout *layout, __u64 code)
{
	__u64 name = python_word(memory, code + layout->code_name);
	__u64 digest = digest_add(0, python_word(memory, name + PYTHON_STRING_HASH));

	digest = digest_add(digest, python_word(memory, code + layout->code_file));
	digest = digest_add(digest, python_word(memory, code + layout->code_line_table));
	return digest_add(digest, python_int(memory, code + layout->code_first_line));
}

/* The main interpreter is the last in the list. */
WALK_FUNCTION __u64 main_interpreter(void *memory, const struct python_runtime *runtime)
{
	const struct python_layout *layout = &runtime->layout;
	__u64 interpreter = python_word(memory, runtime->address + layout->runtime_interpreters);

	for (int i = 0; interpreter && i < MAX_PYTHON_INTERPRETERS; i++) {
		__u64 next = python_word(memory, interpreter + layout->interpreter_next);

		if (!next)
			return interpreter;
		interpreter = next;
	}
	return 0;
}

WALK_FUNCTION int is_state_of(void *memory, const struct python_layout *layout, __u64 state,
			      __u64 thread_pointer)
{
	return thread_pointer - python_word(memory, state + layout->thread_id) < THREAD_BLOCK_BYTES;
}

WALK_FUNCTION __u64 innermost_frame(void *memory, const struct python_layout *layout, __u64 state)
{
	if (layout->thread_frame)
		return python_word(memory, state + layout->thread_frame);
	return python_word(memory, python_word(memory, state + layout->thread_cframe) +
					   layout->cframe_frame);
}

/*
 * A state with no frame is passed over. It may have been freed, or be that of a new thread, which
 * has its parent's id until it starts.
 */
WALK_FUNCTION __u64 find_state(void *memory, const struct python_layout *layout, __u64 interpreter,
			       __u64 thread_pointer, __u64 guess)
{
	if (guess && is_state_of(memory, layout, guess, thread_pointer) &&
	    innermost_frame(memory, layout, guess))
		return guess;

	__u64 state = python_word(memory, interpreter + layout->interpreter_threads);

	for (int i = 0; state && i < MAX_PYTHON_THREADS; i++) {
		if (is_state_of(memory, layout, state, thread_pointer) &&
		    innermost_frame(memory, layout, state))
			return state;
		state = python_word(memory, state + layout->thread_next);
	}
	return 0;
}

/* Up to 3.11, each entry into the interpreter puts a cframe on the C stack. */
WALK_FUNCTION void read_call(void *memory, const struct python_layout *layout, __u64 frame,
			     __u64 *cframe, struct python_call *call)
{
	__u8 entry;

	python_read(memory, &entry, sizeof(entry), frame + layout->frame_entry);
	call->code = python_word(memory, frame + layout->frame_code) & ~(__u64)REFERENCE_FLAGS;
	call->instruction = python_word(memory, frame + layout->frame_instruction);
	call->digest = python_code_digest(memory, layout, call->code);
	call->entry = 0;
	if (layout->minor >= 12 && entry >= PYTHON_OWNED_BY_C) {
		call->code = 0;
		call->entry = frame;
	} else if (layout->minor == 10 || (layout->minor == 11 && entry)) {
		call->entry = *cframe;
		*cframe = python_word(memory, *cframe + layout->cframe_previous);
	}
}

/* A chain that breaks off is not kept, since a part of it could not be told from the whole. */
WALK_FUNCTION void read_calls(void *memory, const struct python_layout *layout, __u64 state,
			      struct python_stack *stack)
{
	__u64 frame = innermost_frame(memory, layout, state);
	__u64 cframe = python_word(memory, state + layout->thread_cframe);
	__u32 count = 0;

	for (; frame && count < MAX_PYTHON_CALLS; count++) {
		read_call(memory, layout, frame, &cframe, &stack->calls[count]);
		if (python_read(memory, &frame, sizeof(frame), frame + layout->frame_previous))
			return;
	}
	stack->count = count;
	stack->is_cut = frame != 0;
}

/*
 * Fills in the stack, which has no calls if the thread is not in Python code. Returns the address
 * of the thread's PyThreadState, or 0. That is a good guess for the next walk of the same thread.
 */
WALK_FUNCTION __u64 python_walk(void *memory, const struct python_runtime *runtime,
				__u64 thread_pointer, __u64 guess, struct python_stack *stack)
{
	const struct python_layout *layout = &runtime->layout;
	__u64 interpreter = main_interpreter(memory, runtime);

	stack->runtime = runtime->address;
	stack->gil = stack->count = stack->is_cut = stack->is_collecting = 0;
	if (!interpreter || thread_pointer < THREAD_BLOCK_BYTES)
		return 0;
	stack->gil = layout->minor <= 11 ? runtime->address + layout->gil :
					   python_word(memory, interpreter + layout->gil);

	__u64 state = find_state(memory, layout, interpreter, thread_pointer, guess);

	if (!state)
		return 0;
	stack->is_collecting = python_int(memory, interpreter + layout->interpreter_collecting) &&
			       python_int(memory, stack->gil + PYTHON_GIL_LOCKED) &&
			       python_word(memory, stack->gil + PYTHON_GIL_HOLDER) == state;
	read_calls(memory, layout, state, stack);
	return state;
}
