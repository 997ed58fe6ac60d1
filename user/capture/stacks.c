/* Interns the names and frames of call stacks. */
#include "capture/stacks.h"

#include <stdlib.h>
#include <string.h>

#define KEY_BYTES (2 * sizeof(void *))

/* Returns the end of the copy, after its NUL. */
static char *put_text(char *to, const char *text)
{
	to = mempcpy(to, text, strnlen(text, FRAME_NAME_BYTES - 1));
	*to = '\0';
	return to + 1;
}

const struct name *stacks_name(struct stacks *stacks, struct location call)
{
	char key[FRAME_NAME_BYTES + FRAME_NAME_BYTES + sizeof(call.line)];
	char *file = put_text(key, call.function);
	char *end = call.file ? mempcpy(put_text(file, call.file), &call.line, sizeof(call.line)) :
				file;
	size_t size = end - key;
	struct name *name;

	HASH_FIND(hh, stacks->names, key, size, name);
	if (name || HASH_COUNT(stacks->names) == MAX_FRAME_NAMES)
		return name;
	name = xzalloc(sizeof(*name) + size);
	name->id = HASH_COUNT(stacks->names);
	name->file = call.file ? name->text + (file - key) : NULL;
	name->line = call.file ? call.line : UNKNOWN;
	memcpy(name->text, key, size);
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
	FOR_EACH_REMOVED (name, stacks->names)
		free(name);
	FOR_EACH_REMOVED (frame, stacks->frames) {
		free(frame->tally);
		free(frame);
	}
}
