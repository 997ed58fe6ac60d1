/* Searches /proc for servers, by engine, pid or port. */
#include "probe/discover/discovery.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "probe/discover/proxies.h"
#include "probe/discover/target.h"
#include "probe/procfs.h"

#define MAX_ANCESTORS 64
#define MAX_LISTED 8

static int parent_of(const struct buffer *list, int pid)
{
	FOR_EACH_ITEM (const struct process, process, list)
		if (process->pid == pid)
			return process->parent;
	return 0;
}

/* The topmost process of the known engine that pid is part of, or else pid itself. */
static int root_of(const struct buffer *list, int pid)
{
	int root = pid;
	int child = 0; /* the previous process, if it is one that an engine starts */

	for (int i = 0; pid && i < MAX_ANCESTORS; i++, pid = parent_of(list, pid)) {
		enum process_kind kind = process_kind_of(pid, NULL);

		if (kind || (child && process_embeds(pid, child)))
			root = pid;
		child = kind > PROCESS_LAUNCHER ? pid : 0;
	}
	return root;
}

static bool is_same_program(int pid, int other)
{
	char program[PATH_MAX], others[PATH_MAX];

	return !strcmp(procfs_program(pid, program), procfs_program(other, others));
}

/*
 * Climbs from a worker to the pre-forking server that shares its listening socket. Pid 1 counts
 * only if it runs the same program: in a container it can be the server, but on a host it is
 * systemd.
 */
static int listener_root(const struct buffer *list, int pid, int port)
{
	for (int parent; (parent = parent_of(list, pid)) && procfs_listens_on(parent, port) &&
			 (parent > 1 || is_same_program(pid, parent));)
		pid = parent;
	return root_of(list, pid);
}

static PRINTF_LIKE(3) int fail(struct discovery_failure *failure, const char *hint,
			       const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(failure->cause, sizeof(failure->cause), format, arguments);
	va_end(arguments);
	failure->hint = hint;
	return -ESRCH;
}

static int several_found(const int *roots, size_t count, struct discovery_failure *failure)
{
	char text[MAX_LISTED * 64] = "";

	for (size_t i = 0, used = 0; i < count; i++) {
		struct target target = { roots[i] };

		target_scan(&target);
		used += snprintf(text + used, sizeof(text) - used, "%s%s pid %d", i ? ", " : "",
				 target.engine ? target.engine->title : "server", target.root);
		if (known(target_port(&target)))
			used += snprintf(text + used, sizeof(text) - used, " on port %d",
					 (int)target_port(&target));
		target_free(&target);
	}
	return fail(failure, "choose one with 'ttft attach PID', or add --all",
		    "found several servers (%s)", text);
}

/* A worker that mpirun started does not descend from its server, so it cannot lead to a root. */
static bool leads_to_server(int pid)
{
	const struct engine *engine = NULL;
	enum process_kind kind = process_kind_of(pid, &engine);

	return kind && (kind != PROCESS_BACK_END || !engine_has_probed_peer(engine));
}

/* discover_all() explains traced. */
static void find_roots(const struct buffer *list, int port, const struct buffer *traced,
		       struct buffer *roots)
{
	FOR_EACH_ITEM (const struct process, process, list) {
		if (port ? !procfs_listens_on(process->pid, port) : !leads_to_server(process->pid))
			continue;

		int root = port ? listener_root(list, process->pid, port) :
				  root_of(list, process->pid);
		bool is_adopted = pids_have(traced, process->pid) && !pids_have(traced, root);

		if (!is_adopted && !pids_have(roots, root))
			buffer_append(roots, &root, sizeof(root));
	}
}

/* A worker with no server above it has outlived its server, or works for one on another host. */
static bool is_lone_worker(int root)
{
	return process_kind_of(root, NULL) > PROCESS_FRONT_END;
}

static int search(const struct buffer *list, int port, struct discovery_failure *failure)
{
	struct buffer all = {}, found = {};
	char titles[ENGINE_TITLES_BYTES];

	find_roots(list, port, &(struct buffer){}, &all);
	FOR_EACH_ITEM (const int, root, &all)
		if (!is_lone_worker(*root))
			buffer_append(&found, root, sizeof(*root));
	if (!found.size && all.size)
		buffer_append(&found, all.data, all.size);
	buffer_free(&all);

	const int *roots = (const int *)found.data;
	size_t count = MIN(ITEM_COUNT(int, &found), MAX_LISTED);
	int root = count > 1 ? several_found(roots, count, failure) : count ? roots[0] : 0;

	buffer_free(&found);
	if (root)
		return root;
	if (port)
		return fail(
			failure,
			"check with 'ss -ltnp', and run ttft as root if another user runs the server",
			"no process listens on port %d", port);
	return fail(
		failure,
		"start one, name a server with PID or --port, or in a container share the server's pid namespace",
		"found no %s", engine_titles(titles, "or"));
}

int discover_quietly(int pid, int port, struct discovery_failure *failure)
{
	struct buffer list = {};
	int process = pid ? procfs_process_of(pid) : 0;

	if (process < 0 || process == getpid())
		return fail(failure, "check the pid, or leave it out to search for a server",
			    "there is no process %d", pid);
	procfs_list(&list);

	int root = process ? root_of(&list, process) : search(&list, port, failure);

	buffer_free(&list);
	return root;
}

int discover_server(int pid, int port)
{
	struct discovery_failure failure = {};
	int root = discover_quietly(pid, port, &failure);

	return root < 0 ? log_error(root, "%s; %s", failure.cause, failure.hint) : root;
}

static bool is_above(const struct buffer *list, int pid, int other)
{
	for (int i = 0; other && i < MAX_ANCESTORS; i++)
		if ((other = parent_of(list, other)) == pid)
			return true;
	return false;
}

int discover_another(int pid, struct buffer *roots)
{
	int root = discover_server(pid, 0);

	if (root < 0)
		return root;

	struct buffer list = {}, kept = {};
	bool is_new = true;

	procfs_list(&list);
	FOR_EACH_ITEM (const int, earlier, roots) {
		is_new &= *earlier != root && !is_above(&list, *earlier, root);
		if (!is_above(&list, root, *earlier))
			buffer_append(&kept, earlier, sizeof(*earlier));
	}
	if (is_new)
		buffer_append(&kept, &root, sizeof(root));
	buffer_free(&list);
	buffer_free(roots);
	*roots = kept;
	return 0;
}

static bool is_above_any(const struct buffer *list, int pid, const struct buffer *roots)
{
	FOR_EACH_ITEM (const int, root, roots)
		if (is_above(list, pid, *root))
			return true;
	return false;
}

/* Appends the top process of each untraced router to routers, or if it is general, to general. */
static void find_routers(const struct buffer *list, const struct buffer *traced,
			 struct buffer *routers, struct buffer *general)
{
	FOR_EACH_ITEM (const struct process, process, list) {
		const struct known_router *proxy = process_proxy_of(process->pid);

		if (proxy && !pids_have(traced, process->pid) &&
		    !pids_have(routers, process->pid) && process_proxy_of(process->parent) != proxy)
			buffer_append(proxy->is_general ? general : routers, &process->pid,
				      sizeof(process->pid));
	}
}

void discover_all_with_proxies(const struct buffer *traced, const struct buffer *targets,
			       struct buffer *roots)
{
	struct buffer list = {}, found = {}, general = {};

	procfs_list(&list);
	find_roots(&list, 0, traced, &found);
	/*
	 * Skip a root above other roots: it is a supervisor that has adopted an orphaned back end.
	 */
	FOR_EACH_ITEM (const int, root, &found)
		if (!is_lone_worker(*root) && !is_above_any(&list, *root, &found))
			buffer_append(roots, root, sizeof(*root));
	find_routers(&list, traced, roots, &general);
	proxies_select(&general, targets, roots);
	buffer_free(&general);
	buffer_free(&found);
	buffer_free(&list);
}

void discover_all(const struct buffer *traced, struct buffer *roots)
{
	discover_all_with_proxies(traced, &(struct buffer){}, roots);
}
