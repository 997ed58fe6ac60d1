/* Allocation that exits when memory runs out. */
#include "base/base.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"

static void *checked(void *memory)
{
	if (!memory) {
		log_redirect(NULL, NULL);
		log_line("out of memory; raise the process's memory limit");
		exit(EXIT_FAILURE);
	}
	return memory;
}

void *xzalloc(size_t size)
{
	return checked(calloc(1, size ?: 1));
}

void *xrealloc(void *memory, size_t size)
{
	return checked(realloc(memory, size ?: 1));
}

char *xstrdup(const char *text)
{
	return text ? checked(strdup(text)) : NULL;
}

void replace_string(char **slot, const char *text)
{
	char *copy = xstrdup(text);

	free(*slot);
	*slot = copy;
}
