/* Scans /proc to fill in a target. */
#include "probe/discover/target.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "engine/options.h"
#include "probe/procfs.h"
#include "probe/server_file.h"

static struct target_process *find_process(const struct target *target, int pid)
{
	FOR_EACH_ITEM (struct target_process, process, &target->processes)
		if (process->pid == pid)
			return process;
	return NULL;
}

/* parent is NULL if the parent process is not part of the target. */
static void add_process(struct target *target, const struct tree_node *node,
			struct target_process *parent)
{
	const struct engine *engine = target->engine;
	struct target_process process = { node->pid,
					  node->engine == engine ? node->kind : PROCESS_NONE,
					  UNKNOWN, .is_in_server = node->server };
	size_t ports_size = target->ports.size;

	/* Such an engine's worker forks children that look just like the worker. */
	if (parent && parent->kind == PROCESS_BACK_END && engine_has_probed_peer(engine))
		process.kind = PROCESS_NONE;
	if (process.kind == PROCESS_BACK_END && engine->rank) {
		char **argv = procfs_argv(process.pid);

		process.rank = engine->rank(argv);
		free(argv);
	}
	if (process.kind && engine_has_calls_only(engine))
		process.front_end = process.pid;
	if (parent) {
		parent->has_back_end |= process.kind == PROCESS_BACK_END;
		process.rank = known(parent->rank) ? parent->rank : process.rank;
	}
	procfs_ports(process.pid, PORT_LISTENED, &target->ports);
	process.listens = target->ports.size > ports_size;
	buffer_append(&target->processes, &process, sizeof(process));
	if (process.kind == PROCESS_BACK_END && engine->has_own_clock)
		target->clock_offset_ns = clock_namespace_offset_ns(process.pid);
}

static bool took_first_requests(const struct target *target, const struct buffer *nodes, int top)
{
	FOR_EACH_ITEM (const struct tree_node, node, nodes)
		if (node->server == top && pids_have(&target->first_requesters, node->pid))
			return true;
	return false;
}

/*
 * Whether the server at top may become the target's server. One timeline holds one server's steps,
 * so after the target's first request a new launcher is another server. The exceptions are a server
 * that took that request before any scan saw it, and a program that starts its embedded engine only
 * at its first request.
 */
static bool may_become_own(const struct target *target, const struct buffer *nodes,
			   const struct tree_node *top)
{
	bool is_embedded = top->engine && top->kind != PROCESS_LAUNCHER;

	if (pids_have(&target->other_servers, top->pid))
		return false;
	return !target->has_served ||
	       (!target->server && (is_embedded || took_first_requests(target, nodes, top->pid)));
}

/* An engine is preferred to a router beside it, but not to a router that is the root itself. */
static bool is_preferred(const struct target *target, const struct tree_node *top,
			 const struct tree_node *chosen)
{
	return !chosen || (top->engine && chosen->proxy && chosen->pid != target->root &&
			   chosen->pid != target->server);
}

/* Decides which server under the root is the target's, and so which engine the target has. */
static void choose_server(struct target *target, const struct buffer *nodes)
{
	const struct tree_node *own = NULL;

	FOR_EACH_ITEM (const struct tree_node, node, nodes)
		if (node->server == node->pid &&
		    (node->pid == target->server ||
		     (is_preferred(target, node, own) && may_become_own(target, nodes, node))))
			own = node;
	if (own && own->pid != target->server)
		replace_string(&target->version, NULL);
	if (own) {
		target->server = own->pid;
		target->engine = own->engine;
		target->proxy = own->proxy;
	} else if (!target->has_served) {
		/*
		 * The server has exited or no longer looks like one, so any process's port will do.
		 */
		target->server = 0;
		target->proxy = NULL;
	}
	target->other_servers.size = 0;
	FOR_EACH_ITEM (const struct tree_node, node, nodes) {
		if (node->server == node->pid && node != own)
			buffer_append(&target->other_servers, &node->pid, sizeof(node->pid));
		/* The tree may hold only the workers of a server on another host. */
		if (!target->engine && !target->proxy && !node->server)
			target->engine = node->engine;
	}
}

static void add_processes(struct target *target, const struct buffer *nodes)
{
	const struct tree_node *first = (const struct tree_node *)nodes->data;

	FOR_EACH_ITEM (const struct tree_node, node, nodes)
		if (!node->server || node->server == target->server)
			add_process(target, node,
				    node->parent < 0 ?
					    NULL :
					    find_process(target, first[node->parent].pid));
}

/*
 * Returns the target's process that pid has connected to, or 0. Only ports bound to 127.0.0.1
 * count: every rank connects to MPI's ports, which listen on all addresses.
 */
static int connected_process(const struct target *target, int pid)
{
	struct buffer called = {}, ports = {};
	int found = 0;

	procfs_ports(pid, PORT_CALLED_LOCALLY, &called);
	FOR_EACH_ITEM (const struct target_process, process, &target->processes) {
		ports.size = 0;
		if (called.size && process->listens && process->kind != PROCESS_BACK_END &&
		    (process->kind || procfs_is_python(process->pid)))
			procfs_ports(process->pid, PORT_LISTENED_LOCALLY, &ports);
		FOR_EACH_ITEM (const struct port_key, port, &ports)
			FOR_EACH_ITEM (const struct port_key, other, &called)
				if (!memcmp(port, other, sizeof(*port)))
					found = process->pid;
	}
	buffer_free(&called);
	buffer_free(&ports);
	return found;
}

/*
 * Finds the worker that has the engine channel to the front end, which only the first worker has.
 * That worker need not descend from the root.
 */
static void find_peers(struct target *target, const struct buffer *list)
{
	bool has_peer = false;

	FOR_EACH_ITEM (struct target_process, process, &target->processes) {
		if (process->kind == PROCESS_BACK_END)
			process->front_end = connected_process(target, process->pid);
		has_peer |= process->front_end;
	}
	FOR_EACH_ITEM (const struct process, candidate, list) {
		if (has_peer || process_kind_of(candidate->pid, NULL) != PROCESS_BACK_END ||
		    process_kind_of(candidate->parent, NULL) == PROCESS_BACK_END ||
		    target_has(target, candidate->pid))
			continue;

		int front_end = connected_process(target, candidate->pid);

		if (!front_end)
			continue;
		add_process(target,
			    &(struct tree_node){ candidate->pid, -1, PROCESS_BACK_END,
						 target->engine, target->server },
			    NULL);
		((struct target_process *)target->processes.data)[target_process_count(target) - 1]
			.front_end = front_end;
		has_peer = true;
	}
}

/* Excludes the engine's workers, and a general proxy beside the server. */
static bool may_take_requests(const struct target *target, const struct target_process *process)
{
	return process->listens && process->kind != PROCESS_BACK_END &&
	       (process->is_in_server || !target->server);
}

static void find_request_ports(struct target *target)
{
	struct port_list *list = &target->request_ports;
	struct buffer keys = {};

	*list = (struct port_list){};
	FOR_EACH_ITEM (const struct target_process, process, &target->processes)
		if (may_take_requests(target, process))
			procfs_ports(process->pid, PORT_LISTENED, &keys);
	FOR_EACH_ITEM (const struct port_key, key, &keys)
		ports_add(list, (int)key->port);
	buffer_free(&keys);
	FOR_EACH_ITEM (const struct target_process, process, &target->processes) {
		if (list->count < 2 ||
		    (process->pid != target->server && !may_take_requests(target, process)))
			continue;

		char **argv = procfs_argv(process->pid);

		ports_narrow_by_flags(list, argv);
		free(argv);
	}
}

struct config *target_read_config(const struct target *target, int launcher, char *const *argv)
{
	const char *path = target->engine->config_path(argv);
	struct buffer text = {};
	struct config *config = path && server_file_read(launcher, path, MAX_CONFIG_BYTES, &text) ?
					config_parse(text.data, text.size) :
					NULL;

	buffer_free(&text);
	return config;
}

static void read_python_options(struct target *target, int launcher, char *const *argv,
				const struct config *config)
{
	const struct engine *engine = target->engine;
	int64_t port = engine->port ? engine->port(argv) : UNKNOWN;

	target->scheduling = engine->scheduling(argv, config, target->version);
	target->reports_times = engine->reports_times && engine->reports_times(argv, config);
	if (engine->kind(argv) == PROCESS_LAUNCHER && (config || !engine->config_path(argv)))
		target->parallel = parallel_sizes(argv, config);
	if (known(port))
		target->request_ports =
			(struct port_list){ procfs_listens_on(launcher, (int)port), { (int)port } };
	ports_keep_only(&target->request_ports,
			number_option(argv, config, FLAGS("--port"), UNKNOWN));
}

static void describe_engine(struct target *target)
{
	const struct engine *engine = target->engine;
	int launcher = 0;

	for (size_t i = target_process_count(target); i--;) {
		const struct target_process *process = target_process_at(target, i);

		if (process->kind == PROCESS_LAUNCHER && (process->is_in_server || !target->server))
			launcher = process->pid;
		if (process->kind && !target->version && engine->package)
			target->version = procfs_python_version(process->pid, engine->package);
	}
	launcher = launcher ?: target->server ?: target->root;

	char **argv = procfs_argv(launcher);
	struct config *config = engine->package ? target_read_config(target, launcher, argv) : NULL;

	if (engine->kind(argv) == PROCESS_LAUNCHER)
		target->limits = limits_read(engine->limits, argv, config);
	if (engine->is_router && engine->kind(argv) == PROCESS_LAUNCHER && engine->is_router(argv))
		target->router = launcher;
	if (engine->package)
		read_python_options(target, launcher, argv, config);
	config_free(config);
	free(argv);
}

/*
 * Prefers an engine's or a listening process, since the root may only have started the container.
 * If that process has exited, the container found earlier is kept.
 */
static void find_container(struct target *target)
{
	int pid = target->root;

	for (size_t i = target_process_count(target); i--;)
		if (target_process_at(target, i)->kind || target_process_at(target, i)->listens)
			pid = target_process_at(target, i)->pid;

	struct container container = container_of(pid);

	if (*container.id || *container.pod)
		target->container = container;
}

void target_scan(struct target *target)
{
	struct buffer list = {}, nodes = {};

	procfs_list(&list);
	tree_read(&list, target->root, &target->descendants, &nodes);
	target->processes.size = target->ports.size = 0;
	target->scheduling = UNKNOWN;
	target->parallel = (struct parallel){ UNKNOWN, UNKNOWN, UNKNOWN };
	target->limits = (struct limits){};
	choose_server(target, &nodes);
	add_processes(target, &nodes);
	if (engine_has_probed_peer(target->engine))
		find_peers(target, &list);
	buffer_free(&nodes);
	buffer_free(&list);
	find_container(target);
	find_request_ports(target);
	if (target->engine)
		describe_engine(target);
	ports_narrow_by_defaults(&target->request_ports);
}

bool target_has(const struct target *target, int pid)
{
	return find_process(target, pid);
}

void target_show_port(struct target *target, int port)
{
	FOR_EACH_ITEM (const struct port_key, key, &target->ports)
		if (key->port == (uint32_t)port)
			target->request_ports = (struct port_list){ 1, { port } };
}

void target_free(struct target *target)
{
	free(target->version);
	buffer_free(&target->processes);
	buffer_free(&target->ports);
	buffer_free(&target->other_servers);
	buffer_free(&target->descendants);
	buffer_free(&target->first_requesters);
}
