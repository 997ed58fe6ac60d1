/* The signals that stop a live command, which are read from a descriptor. */
#pragma once

#include <sys/types.h>

/* Blocks SIGINT, SIGTERM and SIGHUP, and returns a descriptor from which they can be read. */
int stop_signals_fd(void);
/*
 * Reads one signal from that descriptor, and forwards it to child, which may be 0. A signal from
 * the terminal is not forwarded, because the child has received it too.
 */
void forward_signal(int signals, pid_t child);
