/* Opens a server's files safely, with openat2() inside the server's root. */
#include "probe/server_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/text.h"

#define MAX_FILE_BYTES (INT64_C(4) << 30) /* above the largest CUDA library */
#define MAX_FOLDER_ENTRIES 65536
/* A path with ".." fails with EAGAIN if anything on the host is renamed during the lookup. */
#define MAX_LOOKUPS 16

static int open_in_proc(int pid, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return open(path, O_PATH | O_CLOEXEC);
}

static bool read_link(int pid, const char *name, char to[PATH_MAX])
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);

	ssize_t size = readlink(path, to, PATH_MAX - 1);

	to[MAX(size, 0)] = '\0';
	return size > 0;
}

/*
 * /proc shows the process's root and working folder relative to ttft's root. Under chroot, the root
 * is therefore a prefix to strip.
 */
static bool make_absolute(int pid, const char *path, char to[PATH_MAX])
{
	char root[PATH_MAX] = "/", folder[PATH_MAX] = "/";

	if (*path != '/' && !(read_link(pid, "root", root) && read_link(pid, "cwd", folder)))
		return false;
	return starts_with(folder, root) &&
	       snprintf(to, PATH_MAX, "%s/%s", folder + strlen(root), path) < PATH_MAX;
}

static int open_in_root(int pid, const char *path, int flags)
{
	struct open_how how = { .flags = flags | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
	char absolute[PATH_MAX];
	int root = make_absolute(pid, path, absolute) ? open_in_proc(pid, "root") : -1, fd = -1;

	if (root < 0)
		return -1;
	for (int i = 0; i < MAX_LOOKUPS; i++) {
		fd = (int)syscall(SYS_openat2, root, absolute, &how, sizeof(how));
		if (fd >= 0 || errno != EAGAIN)
			break;
	}
	close(root);
	return fd;
}

/* Files on these file systems look regular, but a read can consume them, as with /proc/kmsg. */
static bool is_kernel_interface(const struct statfs *system)
{
	return system->f_type == PROC_SUPER_MAGIC || system->f_type == SYSFS_MAGIC ||
	       system->f_type == DEBUGFS_MAGIC || system->f_type == TRACEFS_MAGIC;
}

/*
 * Checks the O_PATH handle, reopens the file through it so that it cannot be swapped, and closes
 * the handle.
 */
static int open_if_regular(int handle, int mode)
{
	struct statfs system;
	struct stat status;
	char path[64];
	int fd = -1;

	if (handle < 0)
		return -1;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
	/* Without O_NONBLOCK, open() waits for the holder of a lease. */
	if (!fstat(handle, &status) && S_ISREG(status.st_mode) &&
	    status.st_size <= MAX_FILE_BYTES && !fstatfs(handle, &system) &&
	    !is_kernel_interface(&system))
		fd = open(path, mode | O_CLOEXEC | O_NONBLOCK);
	close(handle);
	return fd;
}

int server_file_open(int pid, const char *path)
{
	return open_if_regular(open_in_root(pid, path, O_PATH), O_RDONLY);
}

int server_file_open_link(int pid, const char *link)
{
	return open_if_regular(open_in_proc(pid, link), O_RDONLY);
}

/* On Linux a memfd has no links. Under gVisor it has one, but all memfds share a device. */
static bool is_in_no_folder(const struct stat *status)
{
	if (!status->st_nlink)
		return true;

	int own = memfd_create("ttft", MFD_CLOEXEC);
	struct stat own_status;

	if (own < 0)
		return false;

	bool is_memfd = !fstat(own, &own_status) && own_status.st_dev == status->st_dev;

	close(own);
	return is_memfd;
}

int server_file_open_memfd(int pid, int fd)
{
	char link[32], target[PATH_MAX];
	struct stat status;

	snprintf(link, sizeof(link), "fd/%d", fd);

	int handle = open_in_proc(pid, link);

	if (handle < 0)
		return -1;
	/* The server may have reused the number by now, so check our own handle. */
	snprintf(link, sizeof(link), "fd/%d", handle);
	if (read_link(getpid(), link, target) && starts_with(target, "/memfd:") &&
	    !fstat(handle, &status) && is_in_no_folder(&status))
		return open_if_regular(handle, O_RDWR);
	close(handle);
	return -1;
}

bool server_file_read(int pid, const char *path, size_t max_bytes, struct buffer *bytes)
{
	int fd = server_file_open(pid, path);
	size_t limit = bytes->size + max_bytes;
	ssize_t got = -1;

	if (fd < 0)
		return false;
	while (bytes->size <= limit &&
	       (got = read(fd, buffer_reserve(bytes, 4 * KIB), 4 * KIB)) > 0)
		bytes->size += got;
	close(fd);
	return !got;
}

bool server_file_exists(int pid, const char *path)
{
	int handle = open_in_root(pid, path, O_PATH);

	if (handle >= 0)
		close(handle);
	return handle >= 0;
}

void server_folder_list(int pid, const char *path, const char *prefix, struct buffer *names)
{
	int fd = open_in_root(pid, path, O_RDONLY | O_DIRECTORY);
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);
	const struct dirent *entry;

	if (!folder) {
		if (fd >= 0)
			close(fd);
		return;
	}
	for (int i = 0; i < MAX_FOLDER_ENTRIES && (entry = readdir(folder)); i++)
		if (starts_with(entry->d_name, prefix))
			buffer_append(names, entry->d_name, strlen(entry->d_name) + 1);
	closedir(folder);
}
