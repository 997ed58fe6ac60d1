/* Reports the kernel compilers that a server runs. No other program's name is kept. */
#pragma once

#include "bpf/records.h"
#include "capture/event.h"

/* Takes a RECORD_EXIT, and sends an EVENT_COMPILER if the process was a compiler. */
void compilers_take(const struct event_sink *sink, const struct socket_record *record,
		    const char *data);
