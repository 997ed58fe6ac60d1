#include "probe/discovery.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "probe/procfs.h"
#include "probe/target.h"

#define MAX_ANCESTORS 64
#define MAX_LISTED 8

static int parent_of(const struct buffer *list, int pid)
{
	FOR_EACH_ITEM (const struct process, process, list)
		if (process->pid == pid)
			return process->parent;
	return 0;
}

/* The top of the known server that the process is part of, or else the process itself. */
static int root_of(const struct buffer *list, int pid)
{
	int root = pid;
	bool spawned = false; /* root is a server's child, so something embeds the engine */

	for (int i = 0; pid && i < MAX_ANCESTORS; i++, pid = parent_of(list, pid)) {
		enum process_role role = target_role_of(pid, NULL);

		if (role || (spawned && procfs_is_python(pid)))
			root = pid;
		spawned = role > ROLE_LAUNCHER;
	}
	return root;
}

/* A pre-forking server's workers share its listening socket. */
static int listener_root(const struct buffer *list, int pid, int port)
{
	for (int parent; (parent = parent_of(list, pid)) > 1 && procfs_listens_on(parent, port);)
		pid = parent;
	return root_of(list, pid);
}

static int several_found(const int *roots, size_t count)
{
	char text[MAX_LISTED * 64] = "";

	for (size_t i = 0, used = 0; i < count; i++) {
		struct target target = { roots[i] };

		target_scan(&target);
		used += snprintf(text + used, sizeof(text) - used, "%s%s pid %d", i ? ", " : "",
				 target.engine ? target.engine->title : "server", target.root);
		if (known(target.port))
			used += snprintf(text + used, sizeof(text) - used, " on port %d",
					 (int)target.port);
		target_free(&target);
	}
	return log_error(
		-EINVAL,
		"found several servers (%s); choose one with 'ttft attach PID', or add --all",
		text);
}

/* A worker that mpirun started is no child of its server. */
static bool leads_to_server(int pid)
{
	const struct engine *engine = NULL;
	enum process_role role = target_role_of(pid, &engine);

	return role && (role != ROLE_BACK_END || !engine_has_probed_peer(engine));
}

static void find_roots(const struct buffer *list, int port, struct buffer *roots)
{
	FOR_EACH_ITEM (const struct process, process, list) {
		if (port ? !procfs_listens_on(process->pid, port) : !leads_to_server(process->pid))
			continue;

		int root = port ? listener_root(list, process->pid, port) :
				  root_of(list, process->pid);
		bool is_new = true;

		FOR_EACH_ITEM (const int, other, roots)
			is_new &= *other != root;
		if (is_new)
			buffer_append(roots, &root, sizeof(root));
	}
}

static int search(const struct buffer *list, int port)
{
	struct buffer found = {};

	find_roots(list, port, &found);

	const int *roots = (const int *)found.data;
	size_t count = MIN(ITEM_COUNT(int, &found), MAX_LISTED);
	int root = count > 1 ? several_found(roots, count) : count ? roots[0] : 0;

	buffer_free(&found);
	if (root)
		return root;
	if (port)
		return log_error(-ESRCH, "no process listens on port %d; check with 'ss -ltnp'",
				 port);
	return log_error(
		-ESRCH,
		"found no vLLM, TensorRT-LLM, SGLang or llama.cpp; start one, or name a server with PID or --port");
}

int discover_server(int pid, int port)
{
	struct buffer list = {};
	int process = pid ? procfs_process_of(pid) : 0;

	if (process < 0 || process == getpid())
		return log_error(-ESRCH,
				 "there is no process %d; check the pid, or leave it out to search",
				 pid);
	procfs_list(&list);

	int root = process ? root_of(&list, process) : search(&list, port);

	buffer_free(&list);
	return root;
}

static bool is_above_any(const struct buffer *list, int pid, const struct buffer *roots)
{
	FOR_EACH_ITEM (const int, root, roots)
		for (int i = 0, above = *root; above && i < MAX_ANCESTORS; i++)
			if ((above = parent_of(list, above)) == pid)
				return true;
	return false;
}

void discover_all(struct buffer *roots)
{
	struct buffer list = {}, found = {};

	procfs_list(&list);
	find_roots(&list, 0, &found);
	/* A back end can outlive its server, and be adopted by what started other servers too. */
	FOR_EACH_ITEM (const int, root, &found)
		if (target_role_of(*root, NULL) != ROLE_BACK_END &&
		    !is_above_any(&list, *root, &found))
			buffer_append(roots, root, sizeof(*root));
	buffer_free(&found);
	buffer_free(&list);
}
