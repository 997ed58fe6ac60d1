/* Holds many call stacks as one tree of frames, in which each name is stored once. */
#pragma once

#include "base/base.h"
#include "base/table.h"

#define MAX_FRAMES 262144
#define MAX_FRAME_NAMES 65536
#define FRAME_NAME_BYTES 512
/* Besides its calls, a stack has frames for its process and thread, and up to two in brackets. */
#define MAX_CALLS 256
#define MAX_STACK_DEPTH (MAX_CALLS + 4)
#define FIRST_CALL_DEPTH 2
#define KERNEL_FRAME "[kernel]"
#define CUT_FRAME "[callers unknown]"
#define GARBAGE_FRAME "[garbage collection]"
#define GIL_FRAME "[waiting for the GIL]"
#define STOPPED_FRAME "[stopped]"

/* A function that is being called. Only a Python function has a file, and perhaps a line. */
struct location {
	const char *function, *file;
	int64_t line; /* UNKNOWN, or ignored if there is no file */
};

struct name {
	UT_hash_handle hh;
	uint32_t id;
	const char *file;
	int64_t line;
	char text[]; /* the function. The key goes on past its NUL. */
};

struct frame {
	UT_hash_handle hh;
	struct frame *caller; /* these two are the key */
	const struct name *name;
	uint32_t id, depth; /* both count from 0 */
	void *tally;	    /* for the caller's use; stacks_free() frees it */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration */
/* Visits the calls of a stack, from the innermost outwards. */
#define FOR_EACH_CALL(call, innermost) \
	for (const struct frame *call = (innermost); call->depth >= FIRST_CALL_DEPTH; \
	     call = call->caller)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The frame that is named for a call's thread. Its caller is named for the process. */
static inline const struct frame *frame_thread(const struct frame *frame)
{
	while (frame->depth >= FIRST_CALL_DEPTH)
		frame = frame->caller;
	return frame;
}

/* The innermost Python call of the stack, or NULL. */
static inline const struct frame *frame_in_python(const struct frame *frame)
{
	while (frame && !frame->name->file)
		frame = frame->caller;
	return frame;
}

/* All zeros is empty. Both tables are in the order of their ids. */
struct stacks {
	struct name *names;
	struct frame *frames;
};

/* These find an entry or add it, and return NULL if the table is full. A long name is cut. */
const struct name *stacks_name(struct stacks *stacks, struct location call);
struct frame *stacks_frame(struct stacks *stacks, struct frame *caller, const struct name *name);
/* Leaves the stacks empty, and ready for use. */
void stacks_free(struct stacks *stacks);
