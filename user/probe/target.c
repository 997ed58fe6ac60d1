#include "probe/target.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "probe/procfs.h"

#define MAX_ANCESTORS 64
#define MAX_LISTED 8

static enum process_role role_of(int pid, const struct engine **found)
{
	char **argv = procfs_argv(pid);
	enum process_role role = ROLE_NONE;

	for (const struct engine *const *engine = engines; *engine && !role; engine++) {
		role = (*engine)->role(argv);
		if (role && found)
			*found = *engine;
	}
	free(argv);
	return role;
}

static int parent_of(const struct buffer *list, int pid)
{
	FOR_EACH_ITEM (const struct process, process, list)
		if (process->pid == pid)
			return process->parent;
	return 0;
}

static bool is_python(int pid)
{
	char program[PATH_MAX];

	return starts_with(basename(procfs_program(pid, program)), "python");
}

/* The top of the known server that the process is part of, or else the process itself. */
static int root_of(const struct buffer *list, int pid)
{
	int root = pid;
	bool spawned = false; /* root is a server's child, so something embeds the engine */

	for (int i = 0; pid && i < MAX_ANCESTORS; i++, pid = parent_of(list, pid)) {
		enum process_role role = role_of(pid, NULL);

		if (role || (spawned && is_python(pid)))
			root = pid;
		spawned = role > ROLE_LAUNCHER;
	}
	return root;
}

static bool listens_on(int pid, int port)
{
	struct buffer ports = {};
	bool found = false;

	procfs_listening_ports(pid, &ports);
	for (size_t i = 0; i < ports.size / sizeof(struct port_key); i++)
		found |= ((struct port_key *)ports.data)[i].port == (uint32_t)port;
	buffer_free(&ports);
	return found;
}

/* A pre-forking server's workers share its listening socket. */
static int listener_root(const struct buffer *list, int pid, int port)
{
	for (int parent; (parent = parent_of(list, pid)) > 1 && listens_on(parent, port);)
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
	return log_error(-EINVAL, "found several servers (%s); choose one with 'ttft attach PID'",
			 text);
}

static int search(const struct buffer *list, int port)
{
	int roots[MAX_LISTED];
	size_t count = 0;

	FOR_EACH_ITEM (const struct process, process, list) {
		if (port ? !listens_on(process->pid, port) : !role_of(process->pid, NULL))
			continue;

		int root = port ? listener_root(list, process->pid, port) :
				  root_of(list, process->pid);
		size_t at = 0;

		while (at < count && roots[at] != root)
			at++;
		if (at == count && count < MAX_LISTED)
			roots[count++] = root;
	}
	if (count)
		return count == 1 ? roots[0] : several_found(roots, count);
	if (port)
		return log_error(-ESRCH, "no process listens on port %d; check with 'ss -ltnp'",
				 port);
	return log_error(
		-ESRCH,
		"found no vLLM or llama.cpp server; start one, or name a server with PID or --port");
}

int target_find(int pid, int port)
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

/* parent is NULL for the root. */
static void add_member(struct target *target, int pid, struct member *parent)
{
	struct member member = { pid, role_of(pid, &target->engine), UNKNOWN };
	size_t first = target->ports.size / sizeof(struct port_key);

	if (member.role == ROLE_BACK_END) {
		char **argv = procfs_argv(pid);

		member.rank = target->engine->rank(argv);
		free(argv);
	}
	if (parent) {
		parent->has_back_end |= member.role == ROLE_BACK_END;
		member.rank = known(parent->rank) ? parent->rank : member.rank;
	}
	procfs_listening_ports(pid, &target->ports);
	member.listens = first < ITEM_COUNT(struct port_key, &target->ports);
	buffer_append(&target->members, &member, sizeof(member));
	if (member.role == ROLE_BACK_END)
		target->clock_offset_ns = clock_namespace_offset_ns(pid);
	else if (!known(target->port) && member.listens)
		target->port = ((struct port_key *)target->ports.data)[first].port;
}

static void describe_engine(struct target *target)
{
	const struct engine *engine = target->engine;
	int launcher = target->root;

	for (size_t i = target_size(target); i--;) {
		const struct member *member = target_member(target, i);

		if (member->role == ROLE_LAUNCHER)
			launcher = member->pid;
		if (member->role && !target->version)
			target->version = procfs_python_version(member->pid, engine->package);
	}

	char **argv = procfs_argv(launcher);
	const char *config_path = engine->config_path(argv);
	char *config = config_path ? procfs_read_as(launcher, config_path) : NULL;

	target->scheduling = engine->scheduling(argv, config, target->version);
	free(config);
	free(argv);
}

void target_scan(struct target *target)
{
	struct buffer list = {};

	procfs_list(&list);
	target->members.size = target->ports.size = 0;
	target->port = target->scheduling = UNKNOWN;
	add_member(target, target->root, NULL);
	for (size_t i = 0; i < target_size(target) && i < MAX_PROCESSES; i++)
		FOR_EACH_ITEM (const struct process, process, &list)
			if (process->parent == target_member(target, i)->pid)
				add_member(target, process->pid,
					   (struct member *)target->members.data + i);
	buffer_free(&list);
	if (target->engine && target->engine->package)
		describe_engine(target);
}

bool target_has(const struct target *target, int pid)
{
	FOR_EACH_ITEM (const struct member, member, &target->members)
		if (member->pid == pid)
			return true;
	return false;
}

void target_free(struct target *target)
{
	free(target->version);
	buffer_free(&target->members);
	buffer_free(&target->ports);
}
