/* File operations that behave well under sudo, and log their errors. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

#define MAX_COPY_BYTES (1024 * MIB)

static struct file_proxy proxy;

void file_set_proxy(const struct file_proxy *new)
{
	proxy = *new;
}

static void give_to_sudo_user(int fd, const char *path)
{
	const char *uid = getenv("SUDO_UID"), *gid = getenv("SUDO_GID");

	if (uid && gid && !geteuid() && fchown(fd, strtoul(uid, NULL, 10), strtoul(gid, NULL, 10)))
		log_line("%s is still owned by root: %s; read it with sudo", path, strerror(errno));
}

static int move_to_old(const char *path)
{
	char old[PATH_MAX + sizeof(".old")];
	struct stat status;

	if (lstat(path, &status) || !S_ISREG(status.st_mode))
		return 0;
	if (!status.st_size)
		return unlink(path);
	snprintf(old, sizeof(old), "%s.old", path);
	if (rename(path, old))
		return -1;
	log_line("kept the earlier %s as %s", path, old);
	return 0;
}

int file_create(const char *path, mode_t mode, enum if_exists if_exists)
{
	bool keep_old = if_exists == IF_EXISTS_KEEP_OLD;
	char target[PATH_MAX];
	struct stat status;
	int fd = -1;

	if (proxy.create && if_exists == IF_EXISTS_FAIL)
		return proxy.create(proxy.context, path);
	/* If path is a symlink, rename and recreate its target, and leave the symlink alone. */
	if (keep_old && strcmp(path, "-") != 0 && !lstat(path, &status) &&
	    S_ISLNK(status.st_mode) && !stat(path, &status) && S_ISREG(status.st_mode) &&
	    realpath(path, target))
		path = target;
	if (!strcmp(path, "-")) {
		fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	} else if (!keep_old || !move_to_old(path)) {
		fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
		if (fd >= 0)
			give_to_sudo_user(fd, path);
		else if (errno == EEXIST && if_exists != IF_EXISTS_FAIL)
			fd = open(path, O_WRONLY | O_CLOEXEC);
	}
	if (fd >= 0)
		return fd;

	int error = errno;

	return log_error(-error, "cannot write %s: %s; %s", path, strerror(error),
			 error == EEXIST ? "move it away, or give -w another name" :
					   write_error_hint(error));
}

int file_delete(const char *path)
{
	if (proxy.remove)
		return proxy.remove(proxy.context, path);
	if (!unlink(path) || errno == ENOENT)
		return 0;

	int error = errno;

	return log_error(-error, "cannot delete %s: %s; delete it yourself", path, strerror(error));
}

int file_write_all(int fd, const void *data, size_t size)
{
	for (const char *at = data; size;) {
		ssize_t written = write(fd, at, size);

		if (written < 0 && errno != EINTR)
			return -errno;
		if (written > 0) {
			at += written;
			size -= written;
		}
	}
	return 0;
}

static const char *extension_of(const char *path)
{
	const char *name = basename(path), *dot = strrchr(name, '.');

	return dot && dot != name ? dot : strchr(name, '\0');
}

char *file_add_to_name(char *to, size_t capacity, const char *path, const char *suffix)
{
	const char *extension = extension_of(path);

	snprintf(to, capacity, "%.*s%s%s", (int)(extension - path), path, suffix, extension);
	return to;
}

const char *file_numbering(const char *path, const char *model)
{
	const char *extension = extension_of(model);
	size_t stem = extension - model, size = strlen(path);
	bool is_numbered = size > strlen(model) && !strncmp(path, model, stem) &&
			   path[stem] == '-' &&
			   strspn(path + stem, "-0123456789TZ") == size - strlen(model) &&
			   ends_with(path, extension);

	return is_numbered ? path + stem : NULL;
}

size_t file_raise_limit(void)
{
	struct rlimit limit = {};

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	return limit.rlim_cur;
}

bool file_is_same(const char *a, const char *b)
{
	struct stat first, second;

	return !strcmp(a, b) || (!stat(a, &first) && !stat(b, &second) && S_ISREG(first.st_mode) &&
				 first.st_dev == second.st_dev && first.st_ino == second.st_ino);
}

static int check_executable(const char *path)
{
	struct stat status;

	if (stat(path, &status) || access(path, X_OK))
		return -errno;
	return S_ISREG(status.st_mode) ? 0 : -EACCES;
}

/* Also checks a script's interpreter, which is missing if its virtual environment was moved. */
static int check_runnable(const char *path)
{
	char line[PATH_MAX] = "", interpreter[PATH_MAX];
	int error = check_executable(path);
	FILE *file = error ? NULL : fopen(path, "re");

	if (!file)
		return error;
	if (fgets(line, sizeof(line), file) && sscanf(line, "#! %4095[^ \t\n]", interpreter) == 1)
		error = check_executable(interpreter);
	fclose(file);
	return error;
}

int file_check_program(const char *name)
{
	char path[PATH_MAX];
	int error = -ENOENT;

	if (!*name || strchr(name, '/'))
		return check_runnable(name);
	for (const char *folder = getenv("PATH") ?: "/bin:/usr/bin";; folder++) {
		int size = (int)strcspn(folder, ":");

		snprintf(path, sizeof(path), "%.*s%s%s", size, folder, size ? "/" : "", name);

		int found = check_runnable(path);

		if (!found || found == -EACCES)
			error = found;
		if (!error || !*(folder += size))
			return error;
	}
}

const char *file_copy(const char *path, char copy_name[FILE_COPY_NAME_BYTES])
{
	bool is_input = !strcmp(path, "-");
	int from = is_input ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);

	if (from < 0)
		return log_error(NULL, "cannot read %s: %s; check its name and its permissions",
				 path, strerror(errno));

	int copy = memfd_create("input", MFD_CLOEXEC);
	char block[64 * KIB];
	size_t size = 0;
	ssize_t got;

	while ((got = read(from, block, sizeof(block))) > 0 && (size += got) <= MAX_COPY_BYTES &&
	       !file_write_all(copy, block, got))
		continue;
	if (got)
		log_line("cannot keep all of %s: %s; save it as a file first",
			 is_input ? "standard input" : path,
			 size > MAX_COPY_BYTES ? "it is over 1 GiB" : strerror(errno));
	close(from);

	snprintf(copy_name, FILE_COPY_NAME_BYTES, "/proc/self/fd/%d", copy);
	return got ? NULL : copy_name;
}

const char *file_to_reread(const char *path, char copy_name[FILE_COPY_NAME_BYTES])
{
	struct stat status;

	if (strcmp(path, "-") != 0 && (stat(path, &status) || !S_ISFIFO(status.st_mode)))
		return path;
	return file_copy(path, copy_name);
}
