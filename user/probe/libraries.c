/* Reads /proc/PID/maps and the symbol tables of the files that it lists. */
#include "probe/libraries.h"

#include <gelf.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "probe/procfs.h"
#include "probe/prologue.h"
#include "probe/server_file.h"

/* libelf reads a whole table at once, and a sparse file can claim any size. */
#define MAX_TABLE_BYTES (256 * MIB)

struct library {
	int fd;
	Elf *elf;
	uint64_t bias;	/* added to the file's addresses to get the process's */
	GElf_Phdr code; /* its largest executable segment */
};

bool mapping_next(char **maps, struct mapping *mapping)
{
	char *line = strsep(maps, "\n"), *at;

	if (!line || !*line)
		return false;
	/* START-END rwxp OFFSET DEVICE INODE PATH, unless the text was cut short. */
	mapping->start = strtoull(line, &at, 16);
	mapping->end = strtoull(at + !!*at, &at, 16);
	mapping->executable = strnlen(at, 4) == 4 && at[3] == 'x';
	mapping->offset = strtoull(at + strnlen(at, strlen(" rwxp ")), &at, 16);
	mapping->inode = strtoull(strchrnul(at + !!*at, ' '), &at, 10);
	mapping->path = at + strcspn(at, "/[");
	return true;
}

int mapping_open(int pid, const struct mapping *mapping)
{
	char link[64];

	/* map_files gives the mapped file even after an upgrade has replaced it, but needs root. */
	snprintf(link, sizeof(link), "map_files/%" PRIx64 "-%" PRIx64, mapping->start,
		 mapping->end);

	int fd = server_file_open_link(pid, link);

	if (fd >= 0 || *mapping->path != '/' || ends_with(mapping->path, " (deleted)"))
		return fd;
	return server_file_open(pid, mapping->path);
}

static bool read_segments(struct library *library, const struct mapping *code)
{
	GElf_Phdr segment;
	GElf_Ehdr header;

	elf_version(EV_CURRENT);
	library->elf = elf_begin(library->fd, ELF_C_READ, NULL);
	if (!gelf_getehdr(library->elf, &header) || gelf_getclass(library->elf) != ELFCLASS64)
		return false;
	for (int i = 0; i < header.e_phnum && gelf_getphdr(library->elf, i, &segment); i++) {
		if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X))
			continue;
		if (!library->code.p_memsz || segment.p_offset <= code->offset)
			library->bias =
				code->start - code->offset + segment.p_offset - segment.p_vaddr;
		if (segment.p_memsz > library->code.p_memsz)
			library->code = segment;
	}
	return library->code.p_memsz;
}

static struct library *read_library(int fd, const struct mapping *code)
{
	struct library *library = xzalloc(sizeof(*library));

	library->fd = fd;
	if (read_segments(library, code))
		return library;
	library_close(library);
	return NULL;
}

static struct library *open_library(int pid, const struct mapping *code)
{
	return read_library(mapping_open(pid, code), code);
}

struct library *library_from_file(int fd)
{
	return read_library(fd, &(struct mapping){});
}

struct library *library_open(int pid, const char *name)
{
	char *maps = procfs_read(pid, "maps"), *rest = maps;
	struct library *library = NULL;
	struct mapping mapping;

	while (!library && mapping_next(&rest, &mapping))
		if (mapping.executable && starts_with(basename(mapping.path), name))
			library = open_library(pid, &mapping);
	free(maps);
	return library;
}

static bool starts_with_any(const char *text, const char *const *starts, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (starts_with(text, starts[i]))
			return true;
	return false;
}

void libraries_open_any(int pid, const char *const *names, size_t count, struct buffer *libraries)
{
	char *maps = procfs_read(pid, "maps"), *rest = maps, program[PATH_MAX];
	struct library *library;
	struct mapping mapping;

	procfs_program(pid, program);
	while (mapping_next(&rest, &mapping))
		if (mapping.executable && *mapping.path &&
		    (starts_with_any(basename(mapping.path), names, count) ||
		     !strcmp(mapping.path, program)) &&
		    (library = open_library(pid, &mapping)))
			buffer_append(libraries, &library, sizeof(void *));
	free(maps);
}

void libraries_open_all(int pid, const char *name, struct buffer *libraries)
{
	libraries_open_any(pid, &name, 1, libraries);
}

int library_fd(const struct library *library)
{
	return library->fd;
}

void library_close(struct library *library)
{
	if (!library)
		return;
	elf_end(library->elf);
	if (library->fd >= 0)
		close(library->fd);
	free(library);
}

/* A symbol with a dot is a fragment of a function, or a clone with different arguments. */
static bool is_named(const char *symbol, const char *name)
{
	return symbol &&
	       (starts_with(name, "_Z") ? starts_with(symbol, name) && !strchr(symbol, '.') :
					  !strcmp(symbol, name));
}

bool is_symbol_table(Elf *elf, Elf_Scn *section, GElf_Shdr *header)
{
	GElf_Shdr names;

	return gelf_getshdr(section, header) &&
	       (header->sh_type == SHT_DYNSYM || header->sh_type == SHT_SYMTAB) &&
	       gelf_getshdr(elf_getscn(elf, header->sh_link), &names) &&
	       !((header->sh_flags | names.sh_flags) & SHF_COMPRESSED) &&
	       MAX(header->sh_size, names.sh_size) <= MAX_TABLE_BYTES;
}

static uint64_t find_symbol(const struct library *library, const char *name, int type)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(library->elf, section));) {
		GElf_Shdr header;
		GElf_Sym symbol;

		if (!is_symbol_table(library->elf, section, &header))
			continue;

		Elf_Data *symbols = elf_getdata(section, NULL);

		for (int i = 0; gelf_getsym(symbols, i, &symbol); i++)
			if (GELF_ST_TYPE(symbol.st_info) == type && symbol.st_shndx != SHN_UNDEF &&
			    (type != STT_FUNC ||
			     library_holds_code(library, library->bias + symbol.st_value)) &&
			    is_named(elf_strptr(library->elf, header.sh_link, symbol.st_name),
				     name))
				return library->bias + symbol.st_value;
	}
	return 0;
}

uint64_t library_function(const struct library *library, const char *name)
{
	return find_symbol(library, name, STT_FUNC);
}

uint64_t library_variable(const struct library *library, const char *name)
{
	return find_symbol(library, name, STT_OBJECT);
}

uint64_t library_probe_offset(const struct library *library, const char *name)
{
	uint64_t address = library_function(library, name);
	uint64_t offset = address - library->bias - library->code.p_vaddr + library->code.p_offset;
	uint8_t code[PROLOGUE_BYTES];
	GElf_Ehdr header;

	if (!address)
		return 0;
	if (gelf_getehdr(library->elf, &header) && header.e_machine == EM_X86_64 &&
	    pread(library->fd, code, sizeof(code), (off_t)offset) == sizeof(code))
		offset += prologue_probe_offset(code);
	return offset;
}

uint64_t library_find_code(const struct library *library, const void *bytes, size_t size)
{
	if (library->code.p_filesz > MAX_TABLE_BYTES)
		return 0;

	Elf_Data *code = elf_getdata_rawchunk(library->elf, (int64_t)library->code.p_offset,
					      library->code.p_filesz, ELF_T_BYTE);
	const char *found = code ? memmem(code->d_buf, code->d_size, bytes, size) : NULL;

	return found ? library->bias + library->code.p_vaddr + (found - (char *)code->d_buf) : 0;
}

bool library_holds_code(const struct library *library, uint64_t address)
{
	return address - library->bias - library->code.p_vaddr < library->code.p_memsz;
}
