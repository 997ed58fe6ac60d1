/* ttft's own rights. */
#pragma once

#include <linux/capability.h>
#include <stdbool.h>

/* Takes a CAP_ number. */
bool capability_is_held(unsigned int capability);
/* Those of this thread. */
int capability_drop_all(void);
