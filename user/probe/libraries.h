/* The shared libraries that another process has loaded. Addresses are that process's, or 0. */
#pragma once

#include <gelf.h>

#include "base/buffer.h"

struct mapping {
	uint64_t start, end, offset, inode;
	bool executable;
	const char *path; /* "" if it has none */
};

/* Reads a line of /proc/PID/maps, and steps past it. It cuts the text at the line's end. */
bool mapping_next(char **maps, struct mapping *mapping);
/* A descriptor for its file, in whichever mount namespace that is, or -1. */
int mapping_open(int pid, const struct mapping *mapping);

/* Whether the section is a table of symbols that is small enough to read. It fills in header. */
bool is_symbol_table(Elf *elf, Elf_Scn *section, GElf_Shdr *header);

struct library;

/* The first whose file name starts like that, or NULL. */
struct library *library_open(int pid, const char *name);
/* Appends a pointer for its program, and for each library whose file name starts like that. */
void libraries_open_all(int pid, const char *name, struct buffer *libraries);
/* The same, for any of several names. */
void libraries_open_any(int pid, const char *const *names, size_t count, struct buffer *libraries);
/* One that need not be loaded, and so has only offsets. It takes over fd. NULL if it is no library.
 */
struct library *library_from_file(int fd);
void library_close(struct library *library);
int library_fd(const struct library *library);
/* A C name must match whole. Of a mangled one the start is enough, as parameters change. */
uint64_t library_function(const struct library *library, const char *name);
/* The same, as an offset in its file. */
uint64_t library_probe_offset(const struct library *library, const char *name);
/* Where its code has those bytes. */
uint64_t library_find_code(const struct library *library, const void *bytes, size_t size);
bool library_holds_code(const struct library *library, uint64_t address);
