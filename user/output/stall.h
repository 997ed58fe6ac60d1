/* The words for the stack that held a stall, which ttft explain and the HTML report share. */
#pragma once

#include "analysis/profile/stalls.h"
#include "diagnose/wording.h"

/* Says which thread was in the stack, and for how long. Safe to print. The stall needs a frame. */
void stall_describe(const struct stall *stall, char to[SENTENCE_BYTES]);
