/* If FUZZ_SEEDS names a folder, saves the rig's records there as seeds for tests/fuzz/sockets.c. */
#pragma once

#include "wire/sockets.h"

void seeds_take(const struct socket_record *record, const char *data);
/*
 * Ends one run of the rig, and saves it if it is among a test's first few or a sample of the rest.
 */
void seeds_save(void);
