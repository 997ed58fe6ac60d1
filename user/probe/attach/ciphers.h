/* Uprobes on OpenSSL's ciphers, in those of a server's processes that use TLS. */
#pragma once

#include "probe/attach/tracer.h"

struct ciphers;

struct ciphers *ciphers_new(struct tracer *tracer, struct event_sink sink);
void ciphers_free(struct ciphers *ciphers);
/* Probes those that look set to use TLS, so that their first request is not missed. */
void ciphers_follow(struct ciphers *ciphers, const struct target *target);
/* For one that has begun to. Returns since when it is probed, or UNKNOWN if it cannot be. */
int64_t ciphers_probe(struct ciphers *ciphers, int pid);
/* It has exited. */
void ciphers_forget(struct ciphers *ciphers, int pid);
