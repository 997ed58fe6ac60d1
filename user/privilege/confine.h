/*
 * Makes the parser give up its privilege: it becomes the user nobody, drops its capabilities and
 * installs a seccomp filter. docs/reference/security.md lists what it can still do.
 */
#pragma once

#include "base/buffer.h"

/* A sanitizer's reports need files and ptrace. */
#ifdef __SANITIZE_ADDRESS__
#define IS_FILTERED false
#else
#define IS_FILTERED true
#endif

struct confinement {
	bool serves;		 /* it accepts connections on a socket that already listens */
	bool calls;		 /* it resolves names, reads certificates and connects */
	struct buffer inherited; /* int: descriptors to close, besides standard input */
};

/*
 * Appends an int for each descriptor above 2 that ttft inherited. Call it before opening any file.
 */
void confine_list_inherited(struct buffer *fds);

/*
 * Cannot be undone, and must be called before any thread starts. The process is then killed when
 * its parent dies. Errors are logged.
 */
int confine(struct confinement needs);
