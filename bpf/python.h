/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What it takes to follow a thread's frames in CPython, and what comes of that. */
#pragma once

#include <linux/types.h>

#define MAX_PYTHON_CALLS 128
#define MAX_PYTHON_THREADS 1024
#define MAX_PYTHON_INTERPRETERS 8

/* These offsets are the same in every release that ttft reads. */
#define PYTHON_OBJECT_TYPE 8
#define PYTHON_OBJECT_LENGTH 16 /* of a str or a bytes */
#define PYTHON_STRING_HASH 24
#define PYTHON_STRING_STATE 32
#define PYTHON_BYTES_DATA 32
#define PYTHON_GIL_HOLDER 8
#define PYTHON_GIL_LOCKED 16
#define PYTHON_GIL_BYTES 208 /* on arm64, only the last mutex goes past this */
/* From 3.12, a frame with at least this owner marks a call from C, and is on the C stack. */
#define PYTHON_OWNED_BY_C 3

/* Offsets in CPython's structs. Each is named for its struct and then its member. */
struct python_layout {
	__u32 minor; /* the release, such as 12 for 3.12 */
	__u32 runtime_interpreters;
	__u32 gil; /* up to 3.11 it is in the runtime; later the interpreter points to it */
	__u32 interpreter_next, interpreter_threads, interpreter_collecting;
	__u32 thread_next, thread_id;
	__u32 thread_frame;  /* not in 3.11 and 3.12, where the cframe has it */
	__u32 thread_cframe; /* up to 3.12 */
	__u32 cframe_frame, cframe_previous;
	__u32 frame_previous, frame_code;
	__u32 frame_instruction; /* in 3.10 an index, and later an address */
	__u32 frame_entry;	 /* is_entry in 3.11, and later the owner */
	__u32 code_file, code_name, code_qualified_name, code_first_line, code_line_table;
	__u32 code_instructions;	/* from 3.11 */
	__u32 ascii_data, compact_data; /* where the characters of each kind of str begin */
};

struct python_runtime {
	__u64 address; /* of _PyRuntime */
	struct python_layout layout;
};

struct python_call {
	__u64 code;   /* the address of the code object, or 0 if the frame only marks an entry */
	__u64 digest; /* of the code object, since its address can be reused */
	__u64 instruction;
	/* If native code made this call: an address in the interpreter's frame on the C stack. */
	__u64 entry;
};

struct python_stack {
	__u64 runtime; /* the address that the walk began at, or 0 */
	__u64 gil;
	__u32 count;
	__u8 is_cut;	    /* it has more calls than these */
	__u8 is_collecting; /* the thread holds the GIL, and garbage is being collected */
	struct python_call calls[MAX_PYTHON_CALLS]; /* innermost first */
};
