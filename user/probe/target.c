#include "probe/target.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "engine/options.h"
#include "probe/procfs.h"

enum process_role target_role_of(int pid, const struct engine **found)
{
	char **argv = procfs_argv(pid);
	enum process_role role = ROLE_NONE;

	for (const struct engine *const *engine = engines; *engine && !role; engine++) {
		role = (*engine)->role(argv);
		if (role == ROLE_BACK_END && engine_has_probed_peer(*engine) &&
		    !procfs_has_mapped(pid, (*engine)->calls->library))
			role = ROLE_NONE;
		if (role && found)
			*found = *engine;
	}
	free(argv);
	return role;
}

/* parent is NULL for the root, and for a peer. */
static void add_member(struct target *target, int pid, struct member *parent)
{
	struct member member = { pid, target_role_of(pid, &target->engine), UNKNOWN };
	size_t first = target->ports.size / sizeof(struct port_key);

	/* Such a worker forks helpers, which look just like it. */
	if (parent && parent->role == ROLE_BACK_END && engine_has_probed_peer(target->engine))
		member.role = ROLE_NONE;
	if (member.role == ROLE_BACK_END && target->engine && target->engine->rank) {
		char **argv = procfs_argv(pid);

		member.rank = target->engine->rank(argv);
		free(argv);
	}
	if (member.role && engine_has_calls_only(target->engine))
		member.front_end = pid;
	if (parent) {
		parent->has_back_end |= member.role == ROLE_BACK_END;
		member.rank = known(parent->rank) ? parent->rank : member.rank;
	}
	procfs_ports(pid, PORT_LISTENED, &target->ports);
	member.listens = first < ITEM_COUNT(struct port_key, &target->ports);
	buffer_append(&target->members, &member, sizeof(member));
	if (member.role == ROLE_BACK_END && target->engine && target->engine->has_own_clock)
		target->clock_offset_ns = clock_namespace_offset_ns(pid);
	if (member.role != ROLE_BACK_END && !known(target->port) && member.listens)
		target->port = ((struct port_key *)target->ports.data)[first].port;
}

/* The member that it has called, or 0. MPI's ports, which any rank calls, are on all addresses. */
static int linked_member(const struct target *target, int pid)
{
	struct buffer called = {}, ports = {};
	int found = 0;

	procfs_ports(pid, PORT_CALLED_LOCALLY, &called);
	FOR_EACH_ITEM (const struct member, member, &target->members) {
		ports.size = 0;
		if (called.size && member->listens && member->role != ROLE_BACK_END &&
		    (member->role || procfs_is_python(member->pid)))
			procfs_ports(member->pid, PORT_LISTENED_LOCALLY, &ports);
		FOR_EACH_ITEM (const struct port_key, port, &ports)
			FOR_EACH_ITEM (const struct port_key, other, &called)
				if (!memcmp(port, other, sizeof(*port)))
					found = member->pid;
	}
	buffer_free(&called);
	buffer_free(&ports);
	return found;
}

/* Of the workers, only the first has a link to the front end. It need not be a descendant. */
static void find_peers(struct target *target, const struct buffer *list)
{
	bool has_peer = false;

	FOR_EACH_ITEM (struct member, member, &target->members) {
		if (member->role == ROLE_BACK_END)
			member->front_end = linked_member(target, member->pid);
		has_peer |= member->front_end;
	}
	FOR_EACH_ITEM (const struct process, process, list) {
		if (has_peer || target_role_of(process->pid, NULL) != ROLE_BACK_END ||
		    target_role_of(process->parent, NULL) == ROLE_BACK_END ||
		    target_has(target, process->pid))
			continue;

		int front_end = linked_member(target, process->pid);

		if (!front_end)
			continue;
		add_member(target, process->pid, NULL);
		((struct member *)target->members.data)[target_size(target) - 1].front_end =
			front_end;
		has_peer = true;
	}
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
	int64_t port = engine->port ? engine->port(argv) : UNKNOWN;

	target->scheduling = engine->scheduling(argv, config, target->version);
	if (engine->role(argv) == ROLE_LAUNCHER && (config || !config_path))
		target->parallel = parallel_sizes(argv, config);
	if (known(port))
		target->port = procfs_listens_on(launcher, (int)port) ? port : UNKNOWN;
	free(config);
	free(argv);
}

/* The root may be only what started the container. One that has exited leaves its name standing. */
static void find_container(struct target *target)
{
	int pid = target->root;

	for (size_t i = target_size(target); i--;)
		if (target_member(target, i)->role || target_member(target, i)->listens)
			pid = target_member(target, i)->pid;

	struct container container = container_of(pid);

	if (*container.id || *container.pod)
		target->container = container;
}

void target_scan(struct target *target)
{
	struct buffer list = {};

	procfs_list(&list);
	target->members.size = target->ports.size = 0;
	target->port = target->scheduling = UNKNOWN;
	target->parallel = (struct parallel){ UNKNOWN, UNKNOWN, UNKNOWN };
	add_member(target, target->root, NULL);
	for (size_t i = 0; i < target_size(target) && i < MAX_PROCESSES; i++)
		FOR_EACH_ITEM (const struct process, process, &list)
			if (process->parent == target_member(target, i)->pid)
				add_member(target, process->pid,
					   (struct member *)target->members.data + i);
	if (engine_has_probed_peer(target->engine))
		find_peers(target, &list);
	buffer_free(&list);
	find_container(target);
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
