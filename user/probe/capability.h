/* Reads and drops ttft's own Linux capabilities. */
#pragma once

#include <linux/capability.h>
#include <stdbool.h>

/* Takes a CAP_ number. */
bool capability_is_held(unsigned int capability);
/* Affects only the calling thread. */
int capability_drop_all(void);
