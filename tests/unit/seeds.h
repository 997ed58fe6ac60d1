/* With FUZZ_SEEDS set to a folder, what the rig is given is saved there, for tests/fuzz/sockets.c.
 */
#pragma once

#include "wire/sockets.h"

void seeds_take(const struct socket_record *record, const char *data);
/* Ends a run. Only a test's first few are saved. */
void seeds_save(void);
