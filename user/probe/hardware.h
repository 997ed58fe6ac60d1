/* What this host is made of, as far as /proc says. */
#pragma once

#include "base/base.h"

struct hardware {
	char cpu[96], gpu[96]; /* the model of the first, or "" */
	int64_t cpus, gpus;
};

void hardware_read(struct hardware *hardware);
