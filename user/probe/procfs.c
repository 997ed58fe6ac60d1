/* Parses the files under /proc that describe processes and their sockets. */
#include "probe/procfs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "probe/server_file.h"

#define MAX_FILE_BYTES (16 * MIB)
#define TARGET_BYTES 64
#define TCP_ESTABLISHED_STATE "01"
#define TCP_LISTEN_STATE "0A"
#define LOOPBACK "0100007F"
#define IPV6_LOOPBACK "00000000000000000000000001000000"
#define IPV4_IN_IPV6 "0000000000000000FFFF0000"
/* The kernel's flag, in /proc/PID/stat, for a thread that has begun to exit. */
#define PF_EXITING 0x4

static PRINTF_LIKE(2) char *read_file(size_t *size, const char *format, ...)
{
	char path[PATH_MAX];
	struct buffer text = {};
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);

	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t got;

	if (fd < 0)
		return NULL;
	while (text.size < MAX_FILE_BYTES &&
	       (got = read(fd, buffer_reserve(&text, 4 * KIB), 4 * KIB)) > 0)
		text.size += got;
	close(fd);
	if (size)
		*size = text.size;
	buffer_append_byte(&text, '\0');
	return text.data;
}

bool procfs_is_own(void)
{
	char self[32] = "";

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
	       strtol(self, NULL, 10) == getpid();
}

void procfs_list(struct buffer *list)
{
	DIR *folder = opendir("/proc");

	list->size = 0;
	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		struct process process = { (int)strtol(entry->d_name, NULL, 10) };
		char *stat = process.pid && process.pid != getpid() ?
				     read_file(NULL, "/proc/%d/stat", process.pid) :
				     NULL;
		const char *fields = stat ? strrchr(stat, ')') : NULL; /* ") STATE PARENT ..." */

		if (fields && strlen(fields) > 4 && fields[2] != 'Z') {
			process.parent = (int)strtol(fields + 4, NULL, 10);
			buffer_append(list, &process, sizeof(process));
		}
		free(stat);
	}
	if (folder)
		closedir(folder);
}

bool pids_have(const struct buffer *pids, int pid)
{
	FOR_EACH_ITEM (const int, each, pids)
		if (*each == pid)
			return true;
	return false;
}

void pids_drop_exited(struct buffer *pids)
{
	size_t count = 0;

	FOR_EACH_ITEM (const int, pid, pids)
		if (procfs_process_of(*pid) >= 0)
			((int *)pids->data)[count++] = *pid;
	pids->size = count * sizeof(int);
}

int procfs_process_of(int id)
{
	char *status = read_file(NULL, "/proc/%d/status", id);
	const char *line = status ? strstr(status, "\nTgid:") : NULL;
	int pid = line ? (int)strtol(line + strlen("\nTgid:"), NULL, 10) : -ESRCH;

	free(status);
	return pid;
}

static bool thread_is_alive(int pid, int thread)
{
	char *stat = read_file(NULL, "/proc/%d/task/%d/stat", pid, thread), flags[24];
	const char *fields = stat ? strrchr(stat, ')') : NULL;
	bool is_alive = fields && sscanf(fields, ") %*s %*s %*s %*s %*s %*s %23s", flags) == 1 &&
			!(strtoul(flags, NULL, 10) & PF_EXITING);

	free(stat);
	return is_alive;
}

bool pid_has_exited(int pid, int pidfd)
{
	siginfo_t child = {};

	if (pidfd >= 0)
		return poll(&(struct pollfd){ pidfd, POLLIN }, 1, 0) > 0;
	/* A child of ours still takes signals until we reap it. */
	if (!waitid(P_PID, pid, &child, WEXITED | WNOHANG | WNOWAIT))
		return child.si_pid;
	return kill(pid, 0) && errno == ESRCH;
}

bool procfs_has_exited(int pid)
{
	char path[32];

	if (thread_is_alive(pid, pid))
		return false;
	snprintf(path, sizeof(path), "/proc/%d/task", pid);

	/* The main thread can exit before the others. */
	DIR *folder = opendir(path);
	bool is_alive = false;

	for (const struct dirent *entry; folder && !is_alive && (entry = readdir(folder));)
		is_alive = thread_is_alive(pid, (int)strtol(entry->d_name, NULL, 10));
	if (folder)
		closedir(folder);
	return !is_alive;
}

char *procfs_read(int pid, const char *name)
{
	return read_file(NULL, "/proc/%d/%s", pid, name);
}

bool procfs_has_mapped(int pid, const char *text)
{
	char *maps = procfs_read(pid, "maps");
	bool found = maps && strstr(maps, text);

	free(maps);
	return found;
}

char *procfs_program(int pid, char to[PATH_MAX])
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/exe", pid);

	ssize_t size = readlink(path, to, PATH_MAX - 1);

	to[MAX(size, 0)] = '\0';
	return to;
}

bool procfs_is_hidden(int pid)
{
	return !procfs_namespace(pid, "pid") && errno == EACCES;
}

char **procfs_argv(int pid)
{
	size_t size = 0, count = 0;
	char *text = read_file(&size, "/proc/%d/cmdline", pid);

	for (size_t at = 0; at < size; at += strlen(text + at) + 1)
		count++;

	char **argv = xzalloc((count + 1) * sizeof(*argv) + size + 1);
	char *copy = text_copy((char *)(argv + count + 1), size + 1, text, size);

	for (size_t i = 0; i < count; i++, copy += strlen(copy) + 1)
		argv[i] = copy;
	free(text);
	return argv;
}

/* Looks in a folder of packages for PACKAGE-VERSION.dist-info. */
static char *version_in(int pid, const char *start, const char *end, const char *package)
{
	char path[PATH_MAX], prefix[NAME_MAX], *version = NULL;
	size_t skip = snprintf(prefix, sizeof(prefix), "%s-", package);
	struct buffer names = {};

	server_folder_list(pid, text_copy(path, sizeof(path), start, end - start), prefix, &names);
	for (size_t at = 0; at < names.size && !version; at += strlen(names.data + at) + 1) {
		const char *rest = names.data + at + skip;

		if (ends_with(rest, ".dist-info"))
			version = strndup(rest, strlen(rest) - strlen(".dist-info"));
	}
	buffer_free(&names);
	return version;
}

char *procfs_python_version(int pid, const char *package)
{
	char *maps = read_file(NULL, "/proc/%d/maps", pid), *rest = maps, *version = NULL;
	const char *tried = "";

	for (char *line; !version && (line = strsep(&rest, "\n"));) {
		char *start = strchr(line, '/'), *end = strstr(line, "-packages/");

		if (!start || !end || end < start)
			continue;
		end += strlen("-packages/");
		if (strncmp(start, tried, end - start) != 0)
			version = version_in(pid, start, end, package);
		tried = start;
	}
	free(maps);
	return version;
}

uint32_t procfs_namespace(int pid, const char *kind)
{
	char path[64];
	struct stat status;

	snprintf(path, sizeof(path), "/proc/%d/ns/%s", pid, kind);
	return stat(path, &status) ? 0 : status.st_ino;
}

static DIR *open_descriptors(int pid)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	return opendir(path);
}

bool procfs_hides_descriptors(int pid)
{
	DIR *folder = open_descriptors(pid);

	if (!folder)
		return errno == EACCES;
	closedir(folder);
	return false;
}

/* Returns the next descriptor and its link's target. At the end, closes folder and returns -1. */
static int next_descriptor(DIR *folder, char target[TARGET_BYTES])
{
	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		ssize_t size = readlinkat(dirfd(folder), entry->d_name, target, TARGET_BYTES - 1);

		if (size > 0) {
			target[size] = '\0';
			return (int)strtol(entry->d_name, NULL, 10);
		}
	}
	if (folder)
		closedir(folder);
	return -1;
}

int procfs_find_memfd(int pid, const char *name)
{
	char wanted[TARGET_BYTES], target[TARGET_BYTES];
	DIR *folder = open_descriptors(pid);
	int found = -1;

	snprintf(wanted, sizeof(wanted), "/memfd:%s (deleted)", name);
	for (int fd; (fd = next_descriptor(folder, target)) >= 0;)
		if (found < 0 && !strcmp(target, wanted))
			found = fd;
	return found;
}

void procfs_socket_inodes(int pid, struct buffer *inodes)
{
	char target[TARGET_BYTES];

	for (DIR *folder = open_descriptors(pid); next_descriptor(folder, target) >= 0;) {
		if (starts_with(target, "socket:[")) {
			uint64_t inode = strtoull(target + strlen("socket:["), NULL, 10);

			buffer_append(inodes, &inode, sizeof(inode));
		}
	}
}

bool inodes_have(const struct buffer *inodes, uint64_t inode)
{
	FOR_EACH_ITEM (const uint64_t, each, inodes)
		if (*each == inode)
			return true;
	return false;
}

/* A line of /proc/PID/net/tcp or tcp6. */
struct tcp_row {
	char near[40], far[40];
	uint32_t near_port, far_port;
	char state[4];
	uint64_t inode;
};

static FILE *open_tcp_table(int pid, const char *table)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/net/%s", pid, table);
	return fopen(path, "re");
}

/* Returns false at the end of the table. file may be NULL. */
static bool next_tcp_row(FILE *file, struct tcp_row *row)
{
	char line[512], near_port[8], far_port[8], inode[24];

	while (file && fgets(line, sizeof(line), file)) {
		if (sscanf(line, "%*s %39[0-9A-F]:%7s %39[0-9A-F]:%7s %3s %*s %*s %*s %*s %*s %23s",
			   row->near, near_port, row->far, far_port, row->state, inode) != 6)
			continue;
		row->near_port = strtoul(near_port, NULL, 16);
		row->far_port = strtoul(far_port, NULL, 16);
		row->inode = strtoull(inode, NULL, 10);
		return true;
	}
	return false;
}

static void read_ports(int pid, const char *table, enum port_use use, const struct buffer *inodes,
		       struct buffer *ports)
{
	struct port_key key = { procfs_namespace(pid, "net") };
	bool listening = use != PORT_CALLED_LOCALLY;
	FILE *file = open_tcp_table(pid, table);

	for (struct tcp_row row; next_tcp_row(file, &row);) {
		/* Listening sockets come first, and a busy host has a great many others. */
		if (listening && strcmp(row.state, TCP_LISTEN_STATE) != 0)
			break;
		key.port = listening ? row.near_port : row.far_port;
		if ((use == PORT_LISTENED || !strcmp(listening ? row.near : row.far, LOOPBACK)) &&
		    inodes_have(inodes, row.inode))
			buffer_append(ports, &key, sizeof(key));
	}
	if (file)
		fclose(file);
}

static struct tcp_end tcp_end_of(const char *address, uint32_t port, uint32_t net_namespace)
{
	struct tcp_end end = { .port = port };

	if (starts_with(address, IPV4_IN_IPV6))
		address += strlen(IPV4_IN_IPV6);
	text_copy(end.address, sizeof(end.address), address, strlen(address));
	/* The first byte of an IPv4 address is written last, and is 127 for loopback. */
	if (strlen(address) == strlen(LOOPBACK) ? ends_with(address, "7F") :
						  !strcmp(address, IPV6_LOOPBACK))
		end.net_namespace = net_namespace;
	return end;
}

static void read_connections(int pid, const char *table, struct buffer *connections)
{
	uint32_t net_namespace = procfs_namespace(pid, "net");
	FILE *file = open_tcp_table(pid, table);

	for (struct tcp_row row; next_tcp_row(file, &row);) {
		struct tcp_connection connection = {
			tcp_end_of(row.near, row.near_port, net_namespace),
			tcp_end_of(row.far, row.far_port, net_namespace), row.inode
		};

		if (!strcmp(row.state, TCP_ESTABLISHED_STATE))
			buffer_append(connections, &connection, sizeof(connection));
	}
	if (file)
		fclose(file);
}

void procfs_connections(int pid, struct buffer *connections)
{
	read_connections(pid, "tcp", connections);
	read_connections(pid, "tcp6", connections);
}

void procfs_ports(int pid, enum port_use use, struct buffer *ports)
{
	struct buffer inodes = {};

	procfs_socket_inodes(pid, &inodes);
	if (inodes.size)
		read_ports(pid, "tcp", use, &inodes, ports);
	if (inodes.size && use == PORT_LISTENED)
		read_ports(pid, "tcp6", use, &inodes, ports);
	buffer_free(&inodes);
}

bool procfs_is_python(int pid)
{
	char program[PATH_MAX];

	return starts_with(basename(procfs_program(pid, program)), "python");
}

bool procfs_listens_on(int pid, int port)
{
	struct buffer ports = {};
	bool found = false;

	procfs_ports(pid, PORT_LISTENED, &ports);
	for (size_t i = 0; i < ports.size / sizeof(struct port_key); i++)
		found |= ((struct port_key *)ports.data)[i].port == (uint32_t)port;
	buffer_free(&ports);
	return found;
}
