/* Writes the agent's library to a file for CUDA, or to a memfd of the server for dlopen(). */
#include "probe/inject/agent_image.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "cupti/records.h"
#include "probe/inject/ptrace_inject.h"
#include "probe/procfs.h"
#include "probe/server_file.h"

#define VARIABLE "CUDA_INJECTION64_PATH"
#define SAFE_POINT_WAIT_NS (2 * NS_PER_S)
#define RETRY_US 5000
#define CHILD_LIMIT_S 10

__asm__(".pushsection .rodata\n"
	"agent_start: .incbin \"" BUILD_PATH "/agent.bin\"\n"
	"agent_end:\n"
	".popsection");
extern const char agent_start[], agent_end[];

static size_t agent_bytes(void)
{
	return (uintptr_t)agent_end - (uintptr_t)agent_start;
}

bool agent_is_built(void)
{
	return agent_bytes();
}

/* Whether only this user and root can change what is in folder. The path has no symlinks. */
static bool is_safe_from_other_users(const char *folder)
{
	char path[PATH_MAX + 1];
	struct stat status;

	snprintf(path, sizeof(path), "%s/", folder);
	for (char *slash; (slash = strrchr(path, '/')); *slash = '\0') {
		slash[1] = '\0';
		if (stat(path, &status) || (status.st_uid && status.st_uid != geteuid()) ||
		    (status.st_mode & 022 && !(status.st_mode & S_ISVTX)))
			return false;
	}
	return true;
}

/*
 * Saves the library under cache, and points the environment variable to it. The server's children
 * keep the variable after ttft exits, so the file is never removed, and must be where no other user
 * can replace it.
 */
static bool save_in(const char *cache)
{
	char parent[PATH_MAX], folder[PATH_MAX + 8], path[2 * PATH_MAX], draft[2 * PATH_MAX];
	struct stat status;

	mkdir(cache, 0755);
	if (!realpath(cache, parent) || !is_safe_from_other_users(parent))
		return false;
	snprintf(folder, sizeof(folder), "%s/ttft", parent);
	snprintf(path, sizeof(path), "%s/" AGENT_LIBRARY_NAME "-%08lx.so", folder,
		 crc32(0, (const Bytef *)agent_start, agent_bytes()));
	snprintf(draft, sizeof(draft), "%s/draft-XXXXXX", folder);
	if (!mkdir(folder, 0755))
		chmod(folder, 0755);
	if (lstat(folder, &status) || status.st_uid != geteuid() || status.st_mode & 022)
		return false;

	int fd = mkostemp(draft, O_CLOEXEC);

	if (fd < 0)
		return false;

	bool written = !file_write_all(fd, agent_start, agent_bytes()) && !fchmod(fd, 0644);

	if (!close(fd) && written && !rename(draft, path))
		return !setenv(VARIABLE, path, 1);
	unlink(draft);
	return false;
}

bool agent_preload(void)
{
	const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
	const char *other = getenv(VARIABLE);
	char own[PATH_MAX / 4];

	/* Do not replace another tool's library. */
	if (other && *other && !strstr(other, "/ttft-agent-"))
		return false;
	snprintf(own, sizeof(own), "%s/.cache", home ?: "");
	return (cache && *cache == '/' && save_in(cache)) ||
	       save_in(geteuid() ? own : "/var/cache");
}

static int call(int pid, const struct library *libc, uint64_t function, const char *text,
		uint64_t number)
{
	int64_t due_ns = clock_now_ns() + SAFE_POINT_WAIT_NS;
	int error;

	while ((error = ptrace_inject(pid, libc, function, text, number)) == -EAGAIN &&
	       clock_now_ns() < due_ns)
		usleep(RETRY_US);
	return error;
}

/*
 * Makes the process create a memfd, and writes the agent to it. Returns the process's descriptor,
 * or a negative errno.
 */
static int write_to_memfd(int pid, const struct library *libc)
{
	char name[32];

	/*
	 * The name includes the pid, because a forked child needs its own copy: it inherits its
	 * parent's agent without the agent's thread.
	 */
	snprintf(name, sizeof(name), AGENT_LIBRARY_NAME "-%d", pid);

	/* A ttft that was killed may have left the memfd behind, empty or complete. */
	int their_fd = procfs_find_memfd(pid, name), error = 0;

	if (their_fd < 0)
		error = call(pid, libc, library_function(libc, "memfd_create"), name,
			     MFD_CLOEXEC | MFD_ALLOW_SEALING);
	for (int64_t due_ns = clock_now_ns() + SAFE_POINT_WAIT_NS;
	     !error && their_fd < 0 && clock_now_ns() < due_ns; usleep(RETRY_US))
		their_fd = procfs_find_memfd(pid, name);

	int fd = error || their_fd < 0 ? -1 : server_file_open_memfd(pid, their_fd);

	if (fd < 0)
		return error ?: -EIO;
	/* A sealed memfd is complete and may be mapped, so no ttft can write to it again. */
	flock(fd, LOCK_EX);
	if (!(fcntl(fd, F_GET_SEALS) & F_SEAL_WRITE) &&
	    (file_write_all(fd, agent_start, agent_bytes()) ||
	     fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW)))
		their_fd = -EIO;
	close(fd);
	return their_fd;
}

static int load(int pid)
{
	if (!ptrace_inject_can_see_waits())
		return -ENOSYS;

	struct library *libc = library_open(pid, "libc.so.6") ?: library_open(pid, "libc-2.");
	struct library *libdl = library_open(pid, "libdl-2.") ?: library_open(pid, "libdl.so.2");
	uint64_t open_library = libc ? library_function(libc, "dlopen") : 0;
	char path[64];

	if (!open_library && libdl) /* before glibc 2.34 */
		open_library = library_function(libdl, "dlopen");

	int fd = libc && open_library ? write_to_memfd(pid, libc) : -ENOTSUP;

	/*
	 * glibc identifies a library by its path, so use a spelling that the server will not use.
	 */
	snprintf(path, sizeof(path), "/proc/self/fd/./%d", fd);

	int error = fd < 0 ? fd : call(pid, libc, open_library, path, RTLD_NOW);

	library_close(libc);
	library_close(libdl);
	return error;
}

static enum warning refusal_of(int error)
{
	switch (error) {
	case 0:
		return WARNING_CODES;
	case -EPERM:
		return WARNING_GPU_PTRACE;
	case -ENOSYS:
		return WARNING_GPU_NO_THREAD_STATE;
	case -EAGAIN:
		return WARNING_GPU_NO_SAFE_POINT;
	case -EACCES:
		return WARNING_GPU_SECCOMP;
	case -ENOTSUP:
		return WARNING_GPU_UNSUPPORTED;
	default:
		return WARNING_GPU_NOT_LOADED;
	}
}

/* A child does the injection, because its exit releases any thread that it has stopped. */
int agent_inject(int pid)
{
	pid_t parent = getpid(), child = fork();

	if (child)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* Leave the terminal's process group, so that Ctrl-Z cannot stop us with a thread held. */
	setpgid(0, 0);
	alarm(CHILD_LIMIT_S);
	_exit(refusal_of(getppid() != parent   ? -ESRCH :
			 procfs_is_hidden(pid) ? -EPERM :
						 load(pid)));
}

bool agent_injection_is_over(int child, enum warning *refusal)
{
	int status;
	pid_t ended = waitpid(child, &status, WNOHANG);

	*refusal = ended > 0 && WIFEXITED(status) ? MIN(WEXITSTATUS(status), WARNING_CODES) :
						    WARNING_CODES;
	return ended;
}
