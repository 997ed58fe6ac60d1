/* Finds the server to trace, and says what it is made of. Errors are logged here. */
#pragma once

#include "base/buffer.h"
#include "engine/engine.h"

struct member {
	int pid;
	enum process_role role;
	int64_t rank; /* data-parallel, or UNKNOWN */
	bool listens;
	bool has_back_end; /* among its children */
};

/* All zeros but for root, before the first scan. */
struct target {
	int root;
	const struct engine *engine; /* NULL for a plain HTTP server */
	char *version;
	int64_t scheduling;
	int64_t port; /* the one to show */
	int64_t clock_offset_ns;
	struct buffer members; /* struct member: root and its descendants */
	struct buffer ports;   /* struct port_key: all on which they listen */
};

/* Gives the root of the server that has that process, else that port, else of the only one. */
int target_find(int pid, int port);
void target_scan(struct target *target);
bool target_has(const struct target *target, int pid);
void target_free(struct target *target);

static inline size_t target_size(const struct target *target)
{
	return target->members.size / sizeof(struct member);
}

static inline const struct member *target_member(const struct target *target, size_t index)
{
	return (const struct member *)target->members.data + index;
}
