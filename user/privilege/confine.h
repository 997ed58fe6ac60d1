/* How the parser gives up its privilege. See docs/reference/security.md. */
#pragma once

#include "base/buffer.h"

/* A sanitizer's reports need files and ptrace. */
#ifdef __SANITIZE_ADDRESS__
#define IS_FILTERED false
#else
#define IS_FILTERED true
#endif

struct confinement {
	bool serves;		 /* it answers on a socket that is already listening */
	bool calls;		 /* it looks up names, reads certificates and connects */
	struct buffer inherited; /* descriptors to close, besides its input */
};

/* Appends an int for each that ttft was started with, past the first three. Call it first of all.
 */
void confine_list_inherited(struct buffer *fds);

/* For good, and before any thread is started. It dies with its parent. Errors are logged. */
int confine(struct confinement needs);
