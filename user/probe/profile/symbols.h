/* A cache of function names and unwind rules, by code address. Files are read on first use. */
#pragma once

#include "probe/libraries.h"
#include "probe/profile/cfi.h"

/* What is known about one code address. */
struct site {
	char *title; /* the function's name, or without a symbol the file's name in brackets */
	struct unwind_rule rule;
};

struct symbols;

struct symbols *symbols_new(void);
void symbols_free(struct symbols *symbols);
/* Evicts files if the cache is full. That invalidates every site returned so far. */
void symbols_trim(struct symbols *symbols);
/* address must lie in that mapping of the process. */
const struct site *symbols_site(struct symbols *symbols, int pid, const struct mapping *mapping,
				uint64_t address);
