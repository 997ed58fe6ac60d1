/*
 * The parser's end of the BPF ring. The parser reads the records itself, and asks the privileged
 * helper how many were lost.
 */
#pragma once

#include "privilege/remote.h"

struct ring_options {
	struct remote *remote;
	size_t bytes;
	void (*take)(void *context, const struct socket_record *record, const char *data);
	void *context;
};

struct ring;

/* Call it before giving up privilege. The tracer may be freed afterwards. Errors are logged. */
int ring_open(const struct tracer *tracer, const struct ring_options *options, struct ring **ring);
void ring_free(struct ring *ring);
/* A descriptor that is readable when the ring is filling up. A few records do not wake it. */
int ring_fd(const struct ring *ring);
/*
 * Passes the waiting records to options.take, and reports the losses since the last call. Returns
 * false if it stopped before the ring was empty, because records arrive as fast as they are read.
 */
bool ring_drain(struct ring *ring, struct losses *losses);
