/* How people are shown one call of a stack. The text still has to be made safe to print. */
#pragma once

#include "capture/stacks.h"

#define CALL_TITLE_BYTES (2 * FRAME_NAME_BYTES + 32)

/*
 * Gives "function (path:line)" for a Python function, and the name of any other. The path of a file
 * in an installed package starts at the package's folder. Returns `to`.
 */
char *call_title(char to[CALL_TITLE_BYTES], const struct name *name);
/* The same, without the file's folder or the function's class. */
char *call_brief_title(char to[CALL_TITLE_BYTES], const struct name *name);
