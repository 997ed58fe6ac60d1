/* Interns the names and frames of call stacks. */
#include "capture/stacks.h"

#include <stdlib.h>
#include <string.h>

#define KEY_BYTES (2 * sizeof(void *))

const struct name *stacks_name(struct stacks *stacks, const char *text)
{
	size_t size = strnlen(text, FRAME_NAME_BYTES - 1);
	struct name *name;

	HASH_FIND(hh, stacks->names, text, size, name);
	if (name || HASH_COUNT(stacks->names) == MAX_FRAME_NAMES)
		return name;
	name = xzalloc(sizeof(*name) + size + 1);
	name->id = HASH_COUNT(stacks->names);
	memcpy(name->text, text, size);
	HASH_ADD(hh, stacks->names, text, size, name);
	return name;
}

struct frame *stacks_frame(struct stacks *stacks, struct frame *caller, const struct name *name)
{
	uintptr_t key[] = { (uintptr_t)caller, (uintptr_t)name };
	struct frame *frame;

	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it hashes bytes */
	HASH_FIND(hh, stacks->frames, key, KEY_BYTES, frame);
	if (frame || HASH_COUNT(stacks->frames) == MAX_FRAMES)
		return frame;
	frame = xzalloc(sizeof(*frame));
	*frame = (struct frame){ .caller = caller,
				 .name = name,
				 .id = HASH_COUNT(stacks->frames),
				 .depth = caller ? caller->depth + 1 : 0 };
	HASH_ADD(hh, stacks->frames, caller, KEY_BYTES, frame);
	return frame;
}

void stacks_free(struct stacks *stacks)
{
	struct name *name = stacks->names;
	struct frame *frame = stacks->frames;

	HASH_CLEAR(hh, stacks->names);
	HASH_CLEAR(hh, stacks->frames);
	for (struct name *next; name; name = next) {
		next = name->hh.next;
		free(name);
	}
	for (struct frame *next; frame; frame = next) {
		next = frame->hh.next;
		free(frame->tally);
		free(frame);
	}
}
