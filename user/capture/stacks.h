/* Holds many call stacks as one tree of frames, in which each name is stored once. */
#pragma once

#include "base/base.h"
#include "base/table.h"

#define MAX_FRAMES 262144
#define MAX_FRAME_NAMES 65536
#define FRAME_NAME_BYTES 512
/* Besides its calls, a stack has frames for its process and thread, and perhaps the two below. */
#define MAX_CALLS 256
#define MAX_STACK_DEPTH (MAX_CALLS + 4)
#define KERNEL_FRAME "[kernel]"
#define CUT_FRAME "[callers unknown]"

struct name {
	UT_hash_handle hh;
	uint32_t id;
	char text[];
};

struct frame {
	UT_hash_handle hh;
	struct frame *caller; /* these two are the key */
	const struct name *name;
	uint32_t id, depth; /* both count from 0 */
	void *tally;	    /* for the caller's use; stacks_free() frees it */
};

/* All zeros is empty. Both tables are in the order of their ids. */
struct stacks {
	struct name *names;
	struct frame *frames;
};

/* These find an entry or add it, and return NULL if the table is full. A long name is cut. */
const struct name *stacks_name(struct stacks *stacks, const char *text);
struct frame *stacks_frame(struct stacks *stacks, struct frame *caller, const struct name *name);
/* Leaves the stacks empty, and ready for use. */
void stacks_free(struct stacks *stacks);
