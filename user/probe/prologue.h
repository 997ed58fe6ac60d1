/*
 * Chooses which of a function's first instructions gets its uprobe.
 *
 * After a uprobe fires, the kernel must still run the instruction that the breakpoint replaced. It
 * emulates a push, a jump or a call. It single-steps anything else, which takes a second trap and
 * costs ten times as much in a virtual machine. Most functions start with endbr64, a test or the
 * stack protector's code, and reach a push or a jump a moment later, with their arguments still in
 * their registers.
 *
 * A breakpoint in the middle of an instruction would crash the server. So only a few encodings of
 * fixed length are passed over, and at any other the probe stays on the function's entry.
 */
#pragma once

#include "base/base.h"

#define PROLOGUE_BYTES 64

/* Takes the first bytes of an x86-64 function, and returns the offset to probe. */
size_t prologue_probe_offset(const uint8_t code[PROLOGUE_BYTES]);
