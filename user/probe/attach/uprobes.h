/* Sets uprobes on the functions that a server's engine lists. Failures become warning events. */
#pragma once

#include "engine/callers.h"
#include "probe/attach/tracer.h"

struct uprobes;

struct uprobes *uprobes_new(struct tracer *tracer, struct event_sink sink,
			    struct caller_sink callers);
/*
 * Call this on every tick. It takes off one probe of a process that is no longer probed. Only one,
 * because that is slow, and meanwhile the ring buffer waits, as may a new process for its probes.
 */
void uprobes_poll(struct uprobes *uprobes);
void uprobes_free(struct uprobes *uprobes);
/*
 * Probes each of the engine's processes once it has loaded all the functions, so call this after
 * each scan. A missing function gets a warning only when the process has finished starting: it
 * listens, it works for a front end, or it is the root and is_up is set.
 */
void uprobes_follow(struct uprobes *uprobes, const struct target *target, bool is_up);
/* Takes off each probe whose bit is set, and puts back those whose bits are now clear. */
void uprobes_drop(struct uprobes *uprobes, const struct target *target, uint32_t needless);
