/* What this host is made of, as far as /proc says. */
#pragma once

#include "base/base.h"

struct hardware {
	char cpu[96], gpu[96]; /* the model of the first, or "" */
	int64_t cpus, gpus;
};

/* It is read once, at the first call. */
const struct hardware *hardware_of_host(void);
