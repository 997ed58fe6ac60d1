/* Uprobes on the functions that a server's engine lists. What goes wrong becomes a note. */
#pragma once

#include "engine/callers.h"
#include "probe/attach/tracer.h"

struct uprobes;

struct uprobes *uprobes_new(struct tracer *tracer, struct event_sink sink,
			    struct caller_sink callers);
void uprobes_free(struct uprobes *uprobes);
/*
 * Probes each process of the engine that has all the functions, and so may be called again as
 * libraries are loaded. Once one listens, or is the root and is_up, any that it lacks get a note.
 */
void uprobes_follow(struct uprobes *uprobes, const struct target *target, bool is_up);
