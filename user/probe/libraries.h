/*
 * Finds functions in the ELF files that another process has mapped. An address is in that process's
 * address space, and 0 means not found.
 */
#pragma once

#include <gelf.h>

#include "base/buffer.h"

struct mapping {
	uint64_t start, end, offset, inode;
	bool executable;
	const char *path; /* "" for an anonymous mapping */
};

/* Parses the next line of /proc/PID/maps and advances *maps. The text is modified. */
bool mapping_next(char **maps, struct mapping *mapping);
/* Opens the mapped file, in whichever mount namespace it is. Returns a descriptor or -1. */
int mapping_open(int pid, const struct mapping *mapping);

/* Whether the section is a symbol table that is small enough to read. Fills in header. */
bool is_symbol_table(Elf *elf, Elf_Scn *section, GElf_Shdr *header);

struct library;

/* The first mapped library whose file name starts with name, or NULL. */
struct library *library_open(int pid, const char *name);
/* Appends a struct library * for the executable and for each library that starts with name. */
void libraries_open_all(int pid, const char *name, struct buffer *libraries);
/* The same, for any of several names. */
void libraries_open_any(int pid, const char *const *names, size_t count, struct buffer *libraries);
/*
 * Opens a file that need not be mapped, for library_probe_offset(). Takes ownership of fd. Returns
 * NULL if the file is not a 64-bit ELF file with code.
 */
struct library *library_from_file(int fd);
void library_close(struct library *library);
int library_fd(const struct library *library);
/*
 * The address of a function. A C name must match exactly. A mangled C++ name matches by prefix,
 * because parameters change between releases.
 */
uint64_t library_function(const struct library *library, const char *name);
/* The address of a C variable. */
uint64_t library_variable(const struct library *library, const char *name);
/* Where in the file to put a uprobe that reads that function's arguments: see prologue.h. */
uint64_t library_probe_offset(const struct library *library, const char *name);
/* The address at which the library's code contains those bytes. */
uint64_t library_find_code(const struct library *library, const void *bytes, size_t size);
bool library_holds_code(const struct library *library, uint64_t address);
