/*
 * How to step from a function to its caller, by a file's .eh_frame. elfutils' libdw reads that, and
 * is loaded when it is first needed.
 */
#pragma once

#include "base/base.h"

/* The CFA is what the stack pointer was before the call. */
enum base { BASE_NONE, BASE_SP, BASE_FP, BASE_CFA };

/* A base plus an offset, or what the stack holds there. */
struct term {
	enum base base;
	bool is_stored;
	int64_t offset;
};

/* Each gives the caller's register. With no base, fp is unchanged and the others are lost. */
struct unwind_rule {
	struct term cfa, pc, fp;
	bool is_outermost;
};

struct cfi;

/* False if libdw cannot be used. */
bool cfi_load(void);
/* NULL then too, or if the file has no tables. The descriptor must stay open. */
struct cfi *cfi_open(int fd);
void cfi_close(struct cfi *cfi);
/* The address is the file's own. Where cfi is NULL or silent, the rule is the frame pointer's. */
struct unwind_rule cfi_rule(struct cfi *cfi, uint64_t address);
