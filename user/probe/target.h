/* What a traced server is made of. */
#pragma once

#include "base/buffer.h"
#include "engine/engine.h"
#include "probe/container.h"

struct member {
	int pid;
	enum process_role role;
	int64_t rank;  /* data-parallel, or UNKNOWN */
	int front_end; /* for which its calls are probed, or 0 */
	bool listens;
	bool has_back_end; /* among its children */
};

/* Set the first two before the first scan, and leave the buffers empty. */
struct target {
	int root;
	uint32_t tag;		     /* what the kernel's records know it by */
	const struct engine *engine; /* NULL for a plain HTTP server */
	char *version;
	int64_t scheduling;
	struct parallel parallel;
	int64_t port; /* the one to show */
	int64_t clock_offset_ns;
	struct container container;
	struct buffer members; /* struct member: root, its descendants, and its link's peer */
	struct buffer ports;   /* struct port_key: all on which they listen */
};

/* If it has a role, its engine is put in *found, which may be NULL. */
enum process_role target_role_of(int pid, const struct engine **found);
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
