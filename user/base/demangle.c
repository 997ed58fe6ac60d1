#include "base/demangle.h"

#include <setjmp.h>
#include <string.h>

#include <libiberty/demangle.h>

/* CUTLASS's names are past the demangler's own limit, so this one bounds its stack instead. */
#define MAX_NAME_BYTES 4096

struct title {
	char *at;
	size_t room;
	jmp_buf full;
};

/* A short name can stand for an endless one. The demangler allocates nothing, so it can be left. */
static void add_to_title(const char *text, size_t size, void *context)
{
	struct title *title = context;
	size_t taken = size < title->room ? size : title->room;

	title->at = mempcpy(title->at, text, taken);
	*title->at = '\0';
	title->room -= taken;
	if (!title->room)
		longjmp(title->full, 1);
}

bool demangle(char *to, size_t capacity, const char *name)
{
	struct title title = { to, capacity - 1 };

	if (setjmp(title.full))
		return true;
	return strlen(name) < MAX_NAME_BYTES &&
	       cplus_demangle_v3_callback(name, DMGL_NO_RECURSE_LIMIT, add_to_title, &title);
}
