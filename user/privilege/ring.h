/* The parser's end of the probes: it reads their ring itself, and asks the warden for the rest. */
#pragma once

#include "privilege/remote.h"

struct ring_options {
	struct remote *remote;
	size_t bytes;
	void (*take)(void *context, const struct socket_record *record, const char *data);
	void *context;
};

struct ring;

/* It needs privilege, and then nothing more of the tracer. Errors are logged. */
int ring_open(const struct tracer *tracer, const struct ring_options *options, struct ring **ring);
void ring_free(struct ring *ring);
/* Readable when the ring is filling up. Otherwise records wait for the next drain. */
int ring_fd(const struct ring *ring);
/*
 * Yields the waiting records, and says how many have been lost since the last call. Returns false
 * if it stopped early, because they come as fast as it takes them.
 */
bool ring_drain(struct ring *ring, struct losses *losses);
