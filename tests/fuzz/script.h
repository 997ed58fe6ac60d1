/* An input made of steps: each is a mark, a head and data. With no lengths, it survives mutation.
 */
#pragma once

#include "base/base.h"

#define STEP_MARK "\n@@"
#define SCRIPT_START_NS (1000 * NS_PER_S)
#define SCRIPT_TICK_NS (100 * NS_PER_US)
#define SCRIPT_SOCKETS 16

enum step_option {
	STEP_AFTER_GAP = 1 << 0, /* a byte before it was not seen */
	STEP_HELD = 1 << 1,	 /* TCP holds what it writes */
};

struct step_head {
	uint8_t kind, flags, socket, options;
	uint16_t ticks;
};
