/* Describes this host's CPUs and GPUs, from /proc. */
#pragma once

#include "base/base.h"

struct hardware {
	char cpu[96], gpu[96]; /* the model of the first of each, or "" */
	int64_t cpus, gpus;
};

/* Reads /proc at the first call only. */
const struct hardware *hardware_of_host(void);
