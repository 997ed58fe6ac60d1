/* Calls libiberty's demangler, with bounds on its time and stack. */
#include "base/demangle.h"

#include <setjmp.h>
#include <string.h>

#include <libiberty/demangle.h>

/* CUTLASS's names pass the demangler's recursion limit, so this bounds its stack instead. */
#define MAX_NAME_BYTES 4096

struct output {
	char *at;
	size_t room;
	jmp_buf full;
};

/*
 * A short symbol can expand almost without end, so jump out once the output is full. That is safe
 * because the demangler allocates nothing.
 */
static void add_to_output(const char *text, size_t size, void *context)
{
	struct output *output = context;
	size_t taken = size < output->room ? size : output->room;

	output->at = mempcpy(output->at, text, taken);
	*output->at = '\0';
	output->room -= taken;
	if (!output->room)
		longjmp(output->full, 1);
}

bool demangle(char *to, size_t capacity, const char *name)
{
	struct output output = { to, capacity - 1 };

	if (setjmp(output.full))
		return true;
	return strlen(name) < MAX_NAME_BYTES &&
	       cplus_demangle_v3_callback(name, DMGL_NO_RECURSE_LIMIT, add_to_output, &output);
}
