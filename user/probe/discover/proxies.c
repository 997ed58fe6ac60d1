/* Matches a proxy's connections with those that the traced servers have accepted. */
#include "probe/discover/proxies.h"

#include <stdlib.h>
#include <string.h>

#include "probe/procfs.h"

/* Orders connections by their two ends. */
static int compare(const void *first, const void *second)
{
	return memcmp(first, second, offsetof(struct tcp_connection, inode));
}

/* Appends the target's accepted connections, each as its caller's socket would show it. */
static void list_callers(const struct target *target, struct buffer *callers)
{
	FOR_EACH_ITEM (const struct target_process, process, &target->processes) {
		struct buffer inodes = {}, connections = {};

		if (process->listens && process->kind != PROCESS_BACK_END) {
			procfs_socket_inodes(process->pid, &inodes);
			procfs_connections(process->pid, &connections);
		}
		FOR_EACH_ITEM (const struct tcp_connection, accepted, &connections)
			if (ports_have(&target->request_ports, (int)accepted->near.port) &&
			    inodes_have(&inodes, accepted->inode))
				buffer_append(
					callers,
					&(struct tcp_connection){ accepted->far, accepted->near },
					sizeof(*accepted));
		buffer_free(&inodes);
		buffer_free(&connections);
	}
}

/* callers is sorted. The proxy's connections may be those of its children, which are its workers.
 */
static bool is_caller(int proxy, const struct buffer *processes, const struct buffer *callers)
{
	struct buffer inodes = {}, connections = {};
	bool found = false;

	FOR_EACH_ITEM (const struct process, process, processes)
		if (process->pid == proxy || process->parent == proxy)
			procfs_socket_inodes(process->pid, &inodes);
	procfs_connections(proxy, &connections);
	FOR_EACH_ITEM (const struct tcp_connection, connection, &connections)
		found = found || (bsearch(connection, callers->data,
					  ITEM_COUNT(struct tcp_connection, callers),
					  sizeof(*connection), compare) &&
				  inodes_have(&inodes, connection->inode));
	buffer_free(&inodes);
	buffer_free(&connections);
	return found;
}

void proxies_select(const struct buffer *proxies, const struct buffer *targets,
		    struct buffer *roots)
{
	struct buffer callers = {}, processes = {};

	if (!proxies->size)
		return;
	/* A call to another general proxy may be for anything that it serves. */
	FOR_EACH_ITEM (const struct target *const, target, targets)
		if (!(*target)->proxy || !(*target)->proxy->is_general)
			list_callers(*target, &callers);
	if (!callers.size)
		return;
	qsort(callers.data, ITEM_COUNT(struct tcp_connection, &callers),
	      sizeof(struct tcp_connection), compare);
	procfs_list(&processes);
	FOR_EACH_ITEM (const int, proxy, proxies)
		if (is_caller(*proxy, &processes, &callers))
			buffer_append(roots, proxy, sizeof(*proxy));
	buffer_free(&callers);
	buffer_free(&processes);
}
