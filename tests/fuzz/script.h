/*
 * The format of a fuzzer's input: steps, each made of STEP_MARK, a struct step_head and data. It
 * has no length fields, so a mutated input still splits into steps.
 */
#pragma once

#include "base/base.h"

#define STEP_MARK "\n@@"
#define SCRIPT_START_NS (1000 * NS_PER_S)
#define SCRIPT_TICK_NS (100 * NS_PER_US)
#define SCRIPT_SOCKETS 16

enum step_option {
	STEP_AFTER_GAP = 1 << 0, /* one byte before this step's data was not seen */
	STEP_HELD = 1 << 1,	 /* TCP does not send this step's write yet */
};

struct step_head {
	uint8_t kind, flags, socket, options;
	uint16_t ticks;
};
