/* What a file's code is called, and how to unwind it. Files are read when they are first needed. */
#pragma once

#include "probe/profile/cfi.h"
#include "probe/libraries.h"

/* An address in a file's code. */
struct site {
	char *title; /* its function, or with no symbol the file's name in brackets */
	struct unwind_rule rule;
};

struct symbols;

struct symbols *symbols_new(void);
void symbols_free(struct symbols *symbols);
/* Makes room, if a table is full. That ends the life of every site. */
void symbols_trim(struct symbols *symbols);
/* The address is in that mapping of that process. */
const struct site *symbols_site(struct symbols *symbols, int pid, const struct mapping *mapping,
				uint64_t address);
