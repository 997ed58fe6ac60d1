#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"

static void give_to_sudo_user(int fd, const char *path)
{
	const char *uid = getenv("SUDO_UID"), *gid = getenv("SUDO_GID");

	if (uid && gid && !geteuid() && fchown(fd, strtoul(uid, NULL, 10), strtoul(gid, NULL, 10)))
		log_line("%s stays root's: %s; read it with sudo", path, strerror(errno));
}

static int set_aside(const char *path)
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

int file_create(const char *path, mode_t mode, bool keep_old)
{
	char target[PATH_MAX];
	struct stat status;
	int fd = -1;

	/* What is set aside, and made anew, is the file behind a link and not the link. */
	if (keep_old && strcmp(path, "-") != 0 && !lstat(path, &status) &&
	    S_ISLNK(status.st_mode) && !stat(path, &status) && S_ISREG(status.st_mode) &&
	    realpath(path, target))
		path = target;
	if (!strcmp(path, "-")) {
		fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	} else if (!keep_old || !set_aside(path)) {
		fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
		if (fd >= 0)
			give_to_sudo_user(fd, path);
		else if (errno == EEXIST)
			fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
	}
	if (fd >= 0)
		return fd;

	int error = errno;

	return log_error(-error, "cannot write %s: %s; %s", path, strerror(error),
			 write_cure(error));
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

bool file_is_same(const char *a, const char *b)
{
	struct stat first, second;

	return !strcmp(a, b) || (!stat(a, &first) && !stat(b, &second) && S_ISREG(first.st_mode) &&
				 first.st_dev == second.st_dev && first.st_ino == second.st_ino);
}
