/*
 * Unwinds one sample: from its registers and its copy of the stack to a list of calls. The stack's
 * bytes can contain prompts, and are passed no further.
 *
 * In a thread that runs Python, the list starts at the outermost Python function, and the
 * interpreter's own native functions are left out. Those of other libraries stay. Their place among
 * the Python calls is found by address: each entry into the interpreter leaves a struct on the C
 * stack, so it does not matter that a stripped build has no name for the interpreter's loop.
 */
#pragma once

#include "probe/profile/python_code.h"
#include "probe/profile/spaces.h"
#include "probe/profile/symbols.h"

struct backtrace {
	size_t count;
	/* Innermost first. Valid until symbols_trim() or python_codes_trim(). */
	struct location calls[MAX_CALLS + 2];
};

void unwind(struct symbols *symbols, struct python_codes *codes, struct address_space *space,
	    const struct stack_sample *sample, struct backtrace *backtrace);
