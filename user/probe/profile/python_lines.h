/* Finds an instruction's line in a code object's co_linetable. */
#pragma once

#include "capture/event.h"

#define INSTRUCTION_BYTES 2

/* offset is in bytes. Returns UNKNOWN if the instruction has no line, or the table is damaged. */
int64_t python_line(uint32_t minor, struct bytes table, int64_t first_line, int64_t offset);
