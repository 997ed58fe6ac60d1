/* What /proc says of processes. Command lines are read here, and go into no event. */
#pragma once

#include <limits.h>

#include "base/buffer.h"
#include "bpf/records.h"

struct process {
	int pid, parent;
};

/* Fills list with a struct process for each live one, but for ttft itself. */
void procfs_list(struct buffer *list);
/* For a buffer of ints. */
bool pids_have(const struct buffer *pids, int pid);
void pids_drop_exited(struct buffer *pids);
/* The process that a process or thread id belongs to, or -ESRCH. */
int procfs_process_of(int id);

/* A text file under /proc/PID, or NULL. The caller frees it. */
char *procfs_read(int pid, const char *name);
/* Whether its list of mappings holds that text. */
bool procfs_has_mapped(int pid, const char *text);
/* The path of its executable, or "". Returns to. */
char *procfs_program(int pid, char to[PATH_MAX]);
bool procfs_is_python(int pid);
/* Whether we lack the right to look inside it. */
bool procfs_is_hidden(int pid);
/* Whether we may not list them, which for another user's takes a right of its own. */
bool procfs_hides_descriptors(int pid);
/* Its descriptor for the memfd of that name, or -1. */
int procfs_find_memfd(int pid, const char *name);

/* Ends with NULL, and is empty if the process has gone. One free() releases it. */
char **procfs_argv(int pid);
/* The version of a Python package that lies beside those it has loaded, or NULL. Free it. */
char *procfs_python_version(int pid, const char *package);

enum port_use {
	PORT_LISTENED,
	PORT_LISTENED_LOCALLY, /* on 127.0.0.1 alone */
	PORT_CALLED_LOCALLY,   /* the far end of a connection to that address */
};

/* Appends a struct port_key for each of its TCP sockets of that use. */
void procfs_ports(int pid, enum port_use use, struct buffer *ports);
bool procfs_listens_on(int pid, int port);
/* The inode of its "net" or "pid" namespace, or 0. */
uint32_t procfs_namespace(int pid, const char *kind);
