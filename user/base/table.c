/* Chooses the seed of the hash function when the program starts. */
#include "base/table.h"

#include <sys/random.h>

uint64_t table_seed;

static __attribute__((constructor)) void choose_seed(void)
{
	if (getrandom(&table_seed, sizeof(table_seed), GRND_NONBLOCK) < 0)
		table_seed = (uintptr_t)&table_seed;
}
