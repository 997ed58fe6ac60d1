/* The probed calls of a server whose engine has them. What goes wrong becomes a note. */
#pragma once

#include "probe/tracer.h"

struct uprobes;

struct uprobes *uprobes_new(struct tracer *tracer, struct event_sink sink, struct ledger *ledger);
void uprobes_free(struct uprobes *uprobes);
/*
 * Probes each process of the engine that has all the functions, and so may be called again as
 * libraries are loaded. Once one listens, or is the root and is_up, any that it lacks get a note.
 */
void uprobes_follow(struct uprobes *uprobes, const struct target *target, bool is_up);
/* Takes a RECORD_CALL, and passes over those of processes that it has not probed. */
void uprobes_take(struct uprobes *uprobes, const struct socket_record *record, const char *data);
