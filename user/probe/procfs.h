/*
 * Reads facts about processes from /proc. Command lines are read here, but never put in an event.
 */
#pragma once

#include <limits.h>

#include "base/buffer.h"
#include "bpf/records.h"

struct process {
	int pid, parent;
};

/* Whether /proc was mounted for ttft's own pid namespace. If not, its pids mean nothing here. */
bool procfs_is_own(void);
/* Fills list with a struct process for each live process except the caller. */
void procfs_list(struct buffer *list);
/* These two work on a buffer of int pids. */
bool pids_have(const struct buffer *pids, int pid);
void pids_drop_exited(struct buffer *pids);
/* The process that a process or thread id belongs to, or -ESRCH. */
int procfs_process_of(int id);
/* Whether the process is gone, is a zombie, or has begun to exit in all of its threads. */
bool procfs_has_exited(int pid);
/* Asks the process's pidfd, or the pid itself if pidfd is -1, as it is under gVisor. */
bool pid_has_exited(int pid, int pidfd);

/* A text file under /proc/PID, or NULL. The caller frees it. */
char *procfs_read(int pid, const char *name);
/* Whether /proc/PID/maps contains the text. */
bool procfs_has_mapped(int pid, const char *text);
/* The path of the process's executable, or "". Returns to. */
char *procfs_program(int pid, char to[PATH_MAX]);
bool procfs_is_python(int pid);
/* Whether ttft lacks the permission to inspect the process. */
bool procfs_is_hidden(int pid);
/*
 * Whether ttft may not list the process's descriptors. For another user's process, that needs
 * CAP_DAC_READ_SEARCH too.
 */
bool procfs_hides_descriptors(int pid);
/* The process's descriptor for the memfd with that name, or -1. */
int procfs_find_memfd(int pid, const char *name);

/* The command line, ending with NULL; empty if the process has gone. One free() releases it. */
char **procfs_argv(int pid);
/*
 * The version of a Python package, or NULL. It is looked for in each site-packages folder from
 * which the process has mapped a library. The caller frees it.
 */
char *procfs_python_version(int pid, const char *package);

enum port_use {
	PORT_LISTENED,
	PORT_LISTENED_LOCALLY, /* only on 127.0.0.1 */
	PORT_CALLED_LOCALLY,   /* the remote port of a connection to 127.0.0.1 */
};

/* Appends a struct port_key for each of the process's TCP sockets with that use. */
void procfs_ports(int pid, enum port_use use, struct buffer *ports);
bool procfs_listens_on(int pid, int port);

/* One end of a TCP connection. Two ends are the same if their bytes are. */
struct tcp_end {
	char address[40]; /* in hex, as /proc has it; an IPv4 address is never in IPv6's form */
	uint32_t port;
	uint32_t net_namespace; /* only for a loopback address, which each namespace has */
};

struct tcp_connection {
	struct tcp_end near, far;
	uint64_t inode;
};

/* Appends a struct tcp_connection for each open connection in the process's network namespace. */
void procfs_connections(int pid, struct buffer *connections);
/* Appends a uint64_t for the inode of each of the process's sockets. */
void procfs_socket_inodes(int pid, struct buffer *inodes);
bool inodes_have(const struct buffer *inodes, uint64_t inode);

/* The inode of one of the process's namespaces, such as "net" or "pid"; or 0. */
uint32_t procfs_namespace(int pid, const char *kind);
