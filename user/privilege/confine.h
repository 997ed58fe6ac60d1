/* How the parser gives up its privilege. docs/security.md says what it is left with. */
#pragma once

#include "base/base.h"

/* A sanitizer's reports need files and ptrace. */
#ifdef __SANITIZE_ADDRESS__
#define IS_FILTERED false
#else
#define IS_FILTERED true
#endif

struct confinement {
	bool serves; /* it answers on a socket that is already listening */
	bool calls;  /* it looks up names, reads certificates and connects */
};

/* For good, and before any thread is started. It dies with its parent. Errors are logged. */
int confine(struct confinement needs);
