/* The compilers among a server's children. No other program's name is kept. */
#pragma once

#include "bpf/records.h"
#include "capture/event.h"

/* Takes a RECORD_EXIT. */
void compilers_take(const struct event_sink *sink, const struct socket_record *record,
		    const char *data);
