/* Sets the uprobes of bpf/tls.bpf.h on OpenSSL, in the server's processes that use TLS. */
#pragma once

#include "probe/attach/tracer.h"

struct ciphers;

struct ciphers *ciphers_new(struct tracer *tracer, struct event_sink sink);
void ciphers_free(struct ciphers *ciphers);
/* Probes the processes that seem about to use TLS, so that their first request is not missed. */
void ciphers_follow(struct ciphers *ciphers, const struct target *target);
/*
 * Probes a process that has been seen using TLS. Returns the time since which it has been probed,
 * or UNKNOWN if it cannot be probed.
 */
int64_t ciphers_probe(struct ciphers *ciphers, int pid);
/* Removes the uprobes of a process that has exited. */
void ciphers_forget(struct ciphers *ciphers, int pid);
