/*
 * Divides a tree of processes among the servers in it. A server's top process is its launcher, the
 * program that embeds its engine, or a known router. A general proxy is one only as the root. Every
 * process below the top belongs to that server, down to the top of another server.
 */
#pragma once

#include "base/buffer.h"
#include "engine/engine.h"
#include "engine/routers.h"

struct tree_node {
	int pid;
	int parent;			  /* the parent's index among the nodes, or -1 */
	enum process_kind kind;		  /* judged by its command line */
	const struct engine *engine;	  /* the engine that it is part of or embeds, or NULL */
	int server;			  /* the pid of its server's top process, or 0 */
	const struct known_router *proxy; /* the router or proxy that it runs, or NULL */
};

/*
 * Classifies a process by its command line. If the process is part of an engine and found is not
 * NULL, sets *found to the engine.
 */
enum process_kind process_kind_of(int pid, const struct engine **found);
/* The router or proxy that a process runs, by its command line, or NULL. */
const struct known_router *process_proxy_of(int pid);
/*
 * Whether parent, which is not itself an engine's process, started the engine's process child
 * rather than adopted it.
 */
bool process_embeds(int parent, int child);

/*
 * Appends a struct tree_node for root and each descendant, parents first. processes comes from
 * procfs_list(). descendants lists pids that are known to descend from root; without it, a process
 * whose parent has exited could not be found.
 */
void tree_read(const struct buffer *processes, int root, const struct buffer *descendants,
	       struct buffer *nodes);
