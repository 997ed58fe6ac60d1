/* Finds the server to trace. Errors are logged here. */
#pragma once

#include "base/buffer.h"

/* Gives the root of the server that has that process, else that port, else of the only one. */
int discover_server(int pid, int port);
/* Appends an int for the root of each server of a known engine. None is within another. */
void discover_all(struct buffer *roots);
