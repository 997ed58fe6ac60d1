/*
 * Divides a tree of processes among the servers in it. A server's top process is its launcher, or
 * the program that embeds its engine. All below that is part of it, down to another server's top.
 */
#pragma once

#include "base/buffer.h"
#include "engine/engine.h"

struct tree_node {
	int pid;
	int parent;		     /* an index, or -1 */
	enum process_kind kind;	     /* by its command line */
	const struct engine *engine; /* that of its role, or the one that it embeds, or NULL */
	int server;		     /* the pid of its server's top, or 0 */
};

/* If it has a role, its engine is put in *found, which may be NULL. */
enum process_kind process_kind_of(int pid, const struct engine **found);
/* Whether a parent with no role started that process of an engine, and did not just adopt it. */
bool process_embeds(int parent, int child);

/*
 * Appends a struct tree_node for root and each descendant, parents first. processes is as
 * procfs_list() gives it. descendants holds the pids of any that are known to descend from root,
 * since those whose parent has exited cannot be found otherwise.
 */
void tree_read(const struct buffer *processes, int root, const struct buffer *descendants,
	       struct buffer *nodes);
