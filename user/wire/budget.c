/* Allocation that counts toward a connection's share of the budget. */
#include "wire/budget.h"

#include <stdlib.h>

void *share_allocate(struct share *share, size_t bytes)
{
	share_resize(share, 0, bytes);
	return xzalloc(bytes);
}

void share_free(struct share *share, void *memory, size_t bytes)
{
	share_resize(share, memory ? bytes : 0, 0);
	free(memory);
}
