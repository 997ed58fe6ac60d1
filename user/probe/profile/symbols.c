/* Reads each mapped file's symbol table, and caches what was looked up in it. */
#include "probe/profile/symbols.h"

#include <gelf.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/demangle.h"
#include "base/text.h"
#include "capture/stacks.h"

#define MAX_FILES 192
#define MAX_SITES 131072

#define MANGLED_BYTES 4096

struct function {
	uint64_t start, size;
	uint64_t name_offset; /* in the file; large libraries have too many names to keep */
};

struct known_site {
	UT_hash_handle hh;
	uint64_t offset;
	struct site site;
};

struct code_file {
	UT_hash_handle hh;
	char *key;		/* its inode and its path */
	int fd, opened_through; /* opened_through is a pid */
	Elf *elf;		/* NULL if the file cannot be read */
	struct cfi *cfi;
	struct buffer functions; /* struct function, sorted by start */
	struct known_site *sites;
};

struct symbols {
	struct code_file *files;
	size_t site_count;
};

static void add_functions(struct code_file *file, Elf_Scn *section, const GElf_Shdr *header)
{
	GElf_Shdr names;
	GElf_Sym symbol;

	if (!gelf_getshdr(elf_getscn(file->elf, header->sh_link), &names))
		return;

	Elf_Data *table = elf_getdata(section, NULL);

	for (int i = 0; gelf_getsym(table, i, &symbol); i++) {
		struct function function = { symbol.st_value, symbol.st_size,
					     names.sh_offset + symbol.st_name };

		if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF &&
		    symbol.st_size)
			buffer_append(&file->functions, &function, sizeof(function));
	}
}

static int by_start(const void *left, const void *right)
{
	const struct function *a = left, *b = right;

	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	return (a->name_offset > b->name_offset) - (a->name_offset < b->name_offset);
}

/* The file is read rather than mapped, because truncating a mapped file would kill ttft. */
static void read_file(struct code_file *file)
{
	Elf_Scn *table = NULL;
	GElf_Shdr header, table_header;

	if (file->fd < 0)
		return;
	elf_version(EV_CURRENT);
	file->elf = elf_begin(file->fd, ELF_C_READ, NULL);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		if (is_symbol_table(file->elf, section, &header) &&
		    (header.sh_type == SHT_SYMTAB || !table)) {
			table = section;
			table_header = header;
		}
	}
	if (table)
		add_functions(file, table, &table_header);
	if (file->functions.size)
		qsort(file->functions.data, ITEM_COUNT(struct function, &file->functions),
		      sizeof(struct function), by_start);
	file->cfi = cfi_open(file->fd);
}

static void drop_file(struct symbols *symbols, struct code_file *file)
{
	symbols->site_count -= HASH_COUNT(file->sites);
	FOR_EACH_REMOVED (site, file->sites) {
		free(site->site.title);
		free(site);
	}
	HASH_DEL(symbols->files, file);
	cfi_close(file->cfi);
	elf_end(file->elf);
	if (file->fd >= 0)
		close(file->fd);
	buffer_free(&file->functions);
	free(file->key);
	free(file);
}

static struct code_file *file_of(struct symbols *symbols, int pid, const struct mapping *mapping)
{
	char key[PATH_MAX + 24];
	struct code_file *file;

	snprintf(key, sizeof(key), "%" PRIu64 " %s", mapping->inode, mapping->path);
	HASH_FIND_STR(symbols->files, key, file);
	if (file && (file->fd >= 0 || file->opened_through == pid))
		return file;
	/*
	 * Try again through this process: the last one may have exited before the file was opened.
	 */
	if (file)
		drop_file(symbols, file);
	file = xzalloc(sizeof(*file));
	file->key = xstrdup(key);
	file->opened_through = pid;
	file->fd = *mapping->path == '/' ? mapping_open(pid, mapping) : -1;
	read_file(file);
	HASH_ADD_KEYPTR(hh, symbols->files, file->key, strlen(file->key), file);
	return file;
}

/* Converts a file offset to the virtual address that the file's tables use, or returns 0. */
static uint64_t address_of(const struct code_file *file, uint64_t offset)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD && offset - segment.p_offset < segment.p_filesz)
			return offset - segment.p_offset + segment.p_vaddr;
	return 0;
}

/* Checks the size too: in a stripped file, the nearest symbol is usually another function. */
static const struct function *function_at(const struct code_file *file, uint64_t address)
{
	const struct function *functions = (const struct function *)file->functions.data;
	size_t low = 0, high = ITEM_COUNT(struct function, &file->functions);

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (functions[middle].start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low && address - functions[low - 1].start < functions[low - 1].size ?
		       &functions[low - 1] :
		       NULL;
}

static char *title_of(const struct code_file *file, const char *path, uint64_t address)
{
	const struct function *function = function_at(file, address);
	char name[MANGLED_BYTES] = "", title[FRAME_NAME_BYTES];

	if (function && pread(file->fd, name, sizeof(name) - 1, (off_t)function->name_offset) > 0)
		name[strcspn(name, "@")] = '\0'; /* drop the symbol's version */
	if (demangle(title, sizeof(title), name))
		return xstrdup(title);
	if (*name)
		return xstrdup(text_copy(title, sizeof(title), name, strlen(name)));
	snprintf(title, sizeof(title), "[%s]", *path == '/' ? basename(path) : "no file");
	return xstrdup(strcmp(path, "[vdso]") ? title : path);
}

const struct site *symbols_site(struct symbols *symbols, int pid, const struct mapping *mapping,
				uint64_t address)
{
	struct code_file *file = file_of(symbols, pid, mapping);
	uint64_t offset = file->elf ? address - mapping->start + mapping->offset : 0;
	struct known_site *known_site;

	HASH_FIND(hh, file->sites, &offset, sizeof(offset), known_site);
	if (known_site)
		return &known_site->site;

	uint64_t own_address = address_of(file, offset);

	known_site = xzalloc(sizeof(*known_site));
	known_site->offset = offset;
	known_site->site = (struct site){ title_of(file, mapping->path, own_address),
					  cfi_rule(file->cfi, own_address) };
	HASH_ADD(hh, file->sites, offset, sizeof(offset), known_site);
	symbols->site_count++;
	return &known_site->site;
}

void symbols_trim(struct symbols *symbols)
{
	while (HASH_COUNT(symbols->files) > MAX_FILES ||
	       (symbols->files && symbols->site_count > MAX_SITES))
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): HASH_DEL advances the head */
		drop_file(symbols, symbols->files);
}

struct symbols *symbols_new(void)
{
	return xzalloc(sizeof(struct symbols));
}

void symbols_free(struct symbols *symbols)
{
	while (symbols->files)
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): HASH_DEL advances the head */
		drop_file(symbols, symbols->files);
	free(symbols);
}
