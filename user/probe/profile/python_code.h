/*
 * A cache of what Python's code objects say of themselves: the function, the file and the lines.
 * No other object is read, so no argument, variable or constant can get into a name.
 *
 * A code object is read some milliseconds after it was sampled. It may have been freed by then, and
 * its strings' memory may hold a prompt. So what was read is kept only if, after the reading, the
 * object is still alive and has the digest that it had in the sample.
 */
#pragma once

#include "capture/stacks.h"
#include "probe/profile/python.h"

#define GONE_FRAME "[unknown Python function]"

struct python_codes;

struct python_codes *python_codes_new(void);
void python_codes_free(struct python_codes *codes);
/* Empties the cache if it is full. That invalidates every call returned so far. */
void python_codes_trim(struct python_codes *codes);
/*
 * Gives GONE_FRAME, with no file, if the code object can no longer be read. Gives no function for a
 * frame that Python leaves out of its own stacks.
 */
struct location python_codes_call(struct python_codes *codes, int pid, const struct python *python,
				  const struct python_call *call);
