/*
 * The processes that have an engine's uprobes. Hands each of their calls to that engine's reader.
 */
#pragma once

#include "base/buffer.h"
#include "engine/engine.h"

struct caller {
	int pid, front_end;
	const struct call_reader *reader; /* NULL once it is no longer probed */
	int64_t since_ns;		  /* no call has been missed since this time */
	uint32_t dropped;		  /* a bit for each probe that has been taken off */
};

struct caller_sink {
	void (*take)(void *context, const struct caller *caller);
	void *context;
};

/* The owner sets the first three members, and leaves the rest as zeros. */
struct callers {
	struct event_sink sink;
	struct lru_map *remembered;
	bool wants_batches; /* as in struct call */
	struct buffer all;
};

/*
 * The kernel has one table with the uprobe specs of all engines, in the order of engines[]. Returns
 * the index of this reader's first spec.
 */
uint32_t first_spec_of(const struct call_reader *reader);

/* Adds, replaces or removes a caller. It fits a caller_sink whose context is a struct callers. */
void callers_update(void *context, const struct caller *caller);
/* Takes a RECORD_CALL. Ignores it if its process is not among the callers. */
void callers_take(struct callers *callers, const struct socket_record *record, const char *data,
		  int64_t scheduling);
/* A bit for each probe that no caller needs at present. */
uint32_t callers_needless(const struct callers *callers);
void callers_free(struct callers *callers);
