/* Reduces libdw's DWARF expressions to simple rules for three registers. */
#include "probe/profile/cfi.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <stdlib.h>

#ifdef __x86_64__
enum { DWARF_FP = 6, DWARF_SP = 7 };
#else
enum { DWARF_FP = 29, DWARF_SP = 31 };
#endif

/*
 * libdw needs an Elf from the libelf that it is linked to. A portable ttft contains a different
 * libelf, so the elf_ functions are looked up through libdw too.
 */
#define LIBDW_FUNCTIONS(X) \
	X(elf_version) \
	X(elf_begin) \
	X(elf_end) \
	X(dwarf_getcfi_elf) \
	X(dwarf_cfi_end) \
	X(dwarf_cfi_addrframe) \
	X(dwarf_frame_info) \
	X(dwarf_frame_cfa) \
	X(dwarf_frame_register)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration */
#define AS_MEMBER(name) typeof(name) *name;
static struct {
	LIBDW_FUNCTIONS(AS_MEMBER)
	bool is_loaded;
} libdw;

struct cfi {
	Elf *elf;
	Dwarf_CFI *tables;
};

static const struct unwind_rule frame_pointer_rule = { .cfa = { BASE_FP, false, 16 },
						       .pc = { BASE_CFA, true, -8 },
						       .fp = { BASE_CFA, true, -16 } };

bool cfi_load(void)
{
	static bool was_tried;

	/* Another server's unwinder may be using the functions by now. */
	if (was_tried)
		return libdw.is_loaded;
	was_tried = true;

	void *library = dlopen("libdw.so.1", RTLD_NOW);

	libdw.is_loaded = library;
#define LOAD(name) libdw.is_loaded = libdw.is_loaded && (libdw.name = dlsym(library, #name));
	LIBDW_FUNCTIONS(LOAD)
	return libdw.is_loaded;
}

struct cfi *cfi_open(int fd)
{
	if (!libdw.is_loaded)
		return NULL;

	struct cfi *cfi = xzalloc(sizeof(*cfi));

	libdw.elf_version(EV_CURRENT);
	cfi->elf = libdw.elf_begin(fd, ELF_C_READ, NULL);
	cfi->tables = libdw.dwarf_getcfi_elf(cfi->elf);
	if (cfi->tables)
		return cfi;
	cfi_close(cfi);
	return NULL;
}

void cfi_close(struct cfi *cfi)
{
	if (!cfi)
		return;
	libdw.dwarf_cfi_end(cfi->tables);
	libdw.elf_end(cfi->elf);
	free(cfi);
}

static enum base base_of(uint64_t number)
{
	return number == DWARF_SP ? BASE_SP : number == DWARF_FP ? BASE_FP : BASE_NONE;
}

/* Handles the expressions that compilers generate, including those for realigned stacks. */
static struct term term_of(const Dwarf_Op *ops, size_t count, bool is_stored)
{
	struct term term = { BASE_NONE, is_stored, 0 };

	for (const Dwarf_Op *op = ops; op < ops + count; op++) {
		if (op->atom == DW_OP_call_frame_cfa)
			term.base = BASE_CFA;
		else if (op->atom == DW_OP_plus_uconst)
			term.offset += (int64_t)op->number;
		else if (op->atom == DW_OP_bregx)
			term = (struct term){ base_of(op->number), is_stored,
					      (int64_t)op->number2 };
		else if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31)
			term = (struct term){ base_of(op->atom - DW_OP_breg0), is_stored,
					      (int64_t)op->number };
		else if (op->atom == DW_OP_deref && !is_stored && op == ops + count - 1)
			term.is_stored = true;
		else
			return (struct term){};
	}
	return term;
}

static struct term cfa_of(const Dwarf_Op *ops, size_t count, uint64_t address)
{
	/*
	 * In x86-64's PLT the CFA depends on the pc: each 16-byte entry pushes a word by byte 11.
	 */
	if (count > 1 && ops[0].atom == DW_OP_breg7 && ops[1].atom == DW_OP_breg16)
		return (struct term){ BASE_SP, false, address % 16 < 11 ? 8 : 16 };
	return term_of(ops, count, false);
}

struct unwind_rule cfi_rule(struct cfi *cfi, uint64_t address)
{
	struct unwind_rule rule = {};
	Dwarf_Op room[3], *ops;
	Dwarf_Frame *frame;
	size_t count;

	if (!cfi || libdw.dwarf_cfi_addrframe(cfi->tables, address, &frame))
		return frame_pointer_rule;
	if (!libdw.dwarf_frame_cfa(frame, &ops, &count))
		rule.cfa = cfa_of(ops, count, address);
	if (!libdw.dwarf_frame_register(frame, DWARF_FP, room, &ops, &count))
		rule.fp = term_of(ops, count, true);
	if (!libdw.dwarf_frame_register(frame, libdw.dwarf_frame_info(frame, NULL, NULL, NULL),
					room, &ops, &count)) {
		rule.pc = term_of(ops, count, true);
		/* This is how libdw reports that the return address is undefined. */
		rule.is_outermost = !count && ops == room;
	}
	free(frame);
	return rule;
}
