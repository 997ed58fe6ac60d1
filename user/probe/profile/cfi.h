/*
 * Reads call frame information (CFI) from a file's .eh_frame, which says how to get from a
 * function's frame to its caller's. The parsing is done by elfutils' libdw, which is loaded only
 * when needed.
 */
#pragma once

#include "base/base.h"

/* The CFA, or canonical frame address, is the stack pointer's value before the call. */
enum base { BASE_NONE, BASE_SP, BASE_FP, BASE_CFA };

/* A base plus an offset; or, if is_stored, the word on the stack at that address. */
struct term {
	enum base base;
	bool is_stored;
	int64_t offset;
};

/*
 * How to compute the caller's registers. BASE_NONE means that fp is unchanged, or that cfa or pc is
 * unknown.
 */
struct unwind_rule {
	struct term cfa, pc, fp;
	bool is_outermost;
};

struct cfi;

/* Loads libdw. Returns false if it cannot be used. */
bool cfi_load(void);
/* Returns NULL without libdw, or if the file has no CFI. The descriptor must stay open. */
struct cfi *cfi_open(int fd);
void cfi_close(struct cfi *cfi);
/*
 * address is a virtual address in the file. If cfi is NULL or does not cover the address, the rule
 * follows the frame pointer.
 */
struct unwind_rule cfi_rule(struct cfi *cfi, uint64_t address);
