/* The processes whose calls are probed, each with its engine's reader. */
#pragma once

#include "base/buffer.h"
#include "engine/engine.h"

struct caller {
	int pid, front_end;
	const struct call_reader *reader; /* NULL once it is no longer probed */
	int64_t since_ns;		  /* from which no call has been missed */
};

struct caller_sink {
	void (*take)(void *context, const struct caller *caller);
	void *context;
};

/* Its owner sets the first two. */
struct callers {
	struct event_sink sink;
	struct lru_map *remembered;
	struct buffer all;
};

/* The kernel has one table of recipes, in which each engine's follow those of the one before. */
uint32_t first_spec_of(const struct call_reader *reader);

/* For a struct caller_sink, whose context is a struct callers. */
void callers_update(void *context, const struct caller *caller);
/* Takes a RECORD_CALL, and passes over those of other processes. */
void callers_take(struct callers *callers, const struct socket_record *record, const char *data,
		  int64_t scheduling);
void callers_free(struct callers *callers);
