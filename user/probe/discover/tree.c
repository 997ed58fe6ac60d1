/* Builds the process tree under a root, and finds the top process of each server in it. */
#include "probe/discover/tree.h"

#include <stdlib.h>
#include <string.h>

#include "engine/options.h"
#include "probe/procfs.h"

enum process_kind process_kind_of(int pid, const struct engine **found)
{
	char **argv = procfs_argv(pid);
	enum process_kind kind = PROCESS_NONE;

	for (const struct engine *const *engine = engines; *engine && !kind; engine++) {
		kind = (*engine)->kind(argv);
		if (kind > PROCESS_LAUNCHER && engine_has_probed_peer(*engine) &&
		    !procfs_has_mapped(pid, (*engine)->calls->library))
			kind = PROCESS_NONE;
		if (kind && found)
			*found = *engine;
	}
	free(argv);
	return kind;
}

const struct known_router *process_proxy_of(int pid)
{
	char **argv = procfs_argv(pid);
	const struct known_router *proxy = known_router_of(argv);

	free(argv);
	return proxy;
}

/*
 * An orphan is adopted by pid 1 or a subreaper, which may be a Python program too. But a program
 * that embeds an engine has imported the engine, and so has the libraries that the child uses.
 */
bool process_embeds(int parent, int child)
{
	static const char *const libraries[] = { "/zmq/", "/libtorch" };

	if (!procfs_is_python(parent))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(libraries); i++)
		if (!procfs_has_mapped(parent, libraries[i]) &&
		    procfs_has_mapped(child, libraries[i]))
			return false;
	return true;
}

static struct tree_node *node_at(const struct buffer *nodes, size_t index)
{
	return (struct tree_node *)nodes->data + index;
}

static struct tree_node *find_node(const struct buffer *nodes, int pid)
{
	FOR_EACH_ITEM (struct tree_node, node, nodes)
		if (node->pid == pid)
			return node;
	return NULL;
}

static void add_node(struct buffer *nodes, int pid, int parent)
{
	struct tree_node node = { pid, parent };

	if (ITEM_COUNT(node, nodes) == MAX_PROCESSES || find_node(nodes, pid))
		return;
	node.kind = process_kind_of(pid, &node.engine);
	node.proxy = node.kind ? NULL : process_proxy_of(pid);
	/*
	 * A general proxy below the root is left in the root's server. It may be about to fork a
	 * daemon and exit, and a server of its own would end then, with the daemon untraced.
	 */
	if (node.proxy && node.proxy->is_general && nodes->size)
		node.proxy = NULL;
	buffer_append(nodes, &node, sizeof(node));
}

static void add_subtree(struct buffer *nodes, const struct buffer *processes, int top)
{
	size_t index = ITEM_COUNT(struct tree_node, nodes);

	add_node(nodes, top, -1);
	for (; index < ITEM_COUNT(struct tree_node, nodes); index++)
		FOR_EACH_ITEM (const struct process, process, processes)
			if (process->parent == node_at(nodes, index)->pid)
				add_node(nodes, process->pid, (int)index);
}

static void find_embedders(struct buffer *nodes)
{
	FOR_EACH_ITEM (const struct tree_node, node, nodes) {
		struct tree_node *parent = node->parent < 0 ? NULL : node_at(nodes, node->parent);

		if (parent && !parent->engine && node->kind > PROCESS_LAUNCHER &&
		    process_embeds(parent->pid, node->pid)) {
			parent->engine = node->engine;
			parent->proxy = NULL;
		}
	}
}

/* Recognises a launcher's forks, and the copies of itself that it starts with "python -m". */
static bool has_same_arguments(char *const *argv, char *const *other)
{
	return starts_with_arguments(argv, other) && starts_with_arguments(other, argv);
}

/* outer is the top process of an enclosing server of the same engine, or NULL. */
static bool launches_own_server(const struct tree_node *node, const struct tree_node *outer)
{
	static char *const none[] = { NULL };
	char **argv = procfs_argv(node->pid), **above = outer ? procfs_argv(outer->pid) : NULL;
	const struct engine *engine = node->engine;
	/* Check the kind again, because a fork may have called exec since it was classified. */
	bool is_own = engine->kind(argv) == PROCESS_LAUNCHER &&
		      !has_same_arguments(argv, above ?: none) &&
		      !(engine->is_dependent && engine->is_dependent(argv, above ?: none));

	free(argv);
	free(above);
	return is_own;
}

static bool is_top(const struct tree_node *node, const struct tree_node *outer)
{
	/* A router's workers run the same program as it does. */
	if (node->proxy)
		return !outer || outer->proxy != node->proxy;
	if (!node->engine || node->kind > PROCESS_FRONT_END)
		return false;
	if (outer && outer->engine != node->engine)
		outer = NULL;
	if (node->kind != PROCESS_LAUNCHER)
		return !outer;
	return !(outer && outer->kind == PROCESS_FRONT_END) && launches_own_server(node, outer);
}

void tree_read(const struct buffer *processes, int root, const struct buffer *descendants,
	       struct buffer *nodes)
{
	add_subtree(nodes, processes, root);
	FOR_EACH_ITEM (const struct process, process, processes)
		if (pids_have(descendants, process->pid) &&
		    !pids_have(descendants, process->parent))
			add_subtree(nodes, processes, process->pid);
	find_embedders(nodes);
	FOR_EACH_ITEM (struct tree_node, node, nodes) {
		int outer = node->parent < 0 ? 0 : node_at(nodes, node->parent)->server;

		node->server = is_top(node, find_node(nodes, outer)) ? node->pid : outer;
	}
}
