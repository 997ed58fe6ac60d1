/* The parser's seccomp rules, and the steps that drop its privilege. */
#include "privilege/confine.h"

#include <asm/ioctls.h>
#include <asm/termbits.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "probe/capability.h"

#define NOBODY 65534
#define SOCKET_TYPE_MASK 0xf

enum need { ALWAYS = 1 << 0, TO_SERVE = 1 << 1, TO_CALL = 1 << 2 };

/* A rule allows its system calls if (the argument with that index & mask) == value. */
static const struct rule {
	uint64_t needs;
	const char *names;
	uint32_t argument, mask, value;
} rules[] = {
	{ ALWAYS, "read readv write writev close fstat lseek recvmsg poll ppoll epoll_wait "
		  "epoll_pwait brk mmap mremap munmap mprotect madvise futex clock_gettime "
		  "gettimeofday time clock_nanosleep restart_syscall rt_sigaction rt_sigprocmask "
		  "rt_sigreturn getpid gettid getpgid getpgrp getuid geteuid getgid getegid uname "
		  "sysinfo getrandom sched_getaffinity sched_yield exit exit_group "
		  "set_robust_list rseq" },
	{ ALWAYS, "clone", 0, CLONE_THREAD, CLONE_THREAD },
	{ ALWAYS, "ftruncate", 1, ~0U, 0 },	   /* empties the -o file once the trace begins */
	{ ALWAYS, "sendmsg", 2, MSG_FASTOPEN, 0 }, /* MSG_FASTOPEN would connect */
	{ ALWAYS, "newfstatat", 3, AT_EMPTY_PATH, AT_EMPTY_PATH }, /* glibc's fstat() */
	{ ALWAYS, "ioctl", 1, ~0U, TCGETS },
	{ ALWAYS, "ioctl", 1, ~0U, TCGETS2 },
	{ ALWAYS, "ioctl", 1, ~0U, TIOCGWINSZ },
	{ ALWAYS, "ioctl", 1, ~0U, TIOCGPGRP },

	{ TO_SERVE | TO_CALL, "eventfd2 pipe pipe2 recvfrom shutdown "
			      "getsockopt setsockopt getsockname getpeername" },
	{ TO_SERVE | TO_CALL, "sendto", 3, MSG_FASTOPEN, 0 },
	{ TO_SERVE | TO_CALL, "fcntl", 1, ~0U, F_GETFD },
	{ TO_SERVE | TO_CALL, "fcntl", 1, ~0U, F_SETFD },
	{ TO_SERVE | TO_CALL, "fcntl", 1, ~0U, F_GETFL },
	{ TO_SERVE | TO_CALL, "fcntl", 1, ~0U, F_SETFL },
	{ TO_SERVE, "accept accept4" },

	{ TO_CALL, "connect bind sendmmsg newfstatat stat statx pread64 getdents64" },
	{ TO_CALL, "openat", 2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY },
	{ TO_CALL, "ioctl", 1, ~0U, FIONREAD },
	/* No unix sockets: through a container runtime's socket, the parser could regain root. */
	{ TO_CALL, "socket", 0, ~0U, AF_INET },
	{ TO_CALL, "socket", 0, ~0U, AF_INET6 },
	{ TO_CALL, "socketpair", 1, SOCKET_TYPE_MASK, SOCK_STREAM },
};

static int allow(scmp_filter_ctx filter, const struct rule *rule)
{
	struct scmp_arg_cmp test = { rule->argument, SCMP_CMP_MASKED_EQ, rule->mask, rule->value };
	char name[32];
	int error = 0;

	for (const char *at = rule->names; *at && !error; at += strspn(at, " ")) {
		size_t size = strcspn(at, " ");
		int number = seccomp_syscall_resolve_name(text_copy(name, sizeof(name), at, size));

		/* The number is negative if this architecture has no such call. */
		if (number >= 0)
			error = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, number, !!rule->mask,
						       &test);
		at += size;
	}
	return error;
}

/* Every other system call fails with ENOSYS, which libraries handle well. */
static int filter_calls(unsigned int needs)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
	int error = filter ? allow(filter, &(struct rule){ ALWAYS, "tgkill", 0, ~0U, getpid() }) :
			     -ENOMEM;

	for (size_t i = 0; i < ARRAY_SIZE(rules) && !error; i++)
		if (rules[i].needs & needs)
			error = allow(filter, &rules[i]);
	error = error ?: seccomp_load(filter);
	seccomp_release(filter);
	return error;
}

/* Fails without CAP_SETUID and CAP_SETGID, or if the user namespace has no user nobody. */
static bool leave_root(void)
{
	return !geteuid() && !setgroups(0, NULL) && !setresgid(NOBODY, NOBODY, NOBODY) &&
	       !setresuid(NOBODY, NOBODY, NOBODY);
}

void confine_list_inherited(struct buffer *fds)
{
	DIR *folder = opendir("/proc/self/fd");

	/* ttft opens its own descriptors with FD_CLOEXEC, so any without it are inherited. */
	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (fd > STDERR_FILENO && !fcntl(fd, F_GETFD))
			buffer_append(fds, &fd, sizeof(fd));
	}
	if (folder)
		closedir(folder);
}

static void close_inherited(const struct buffer *fds)
{
	int nothing = fcntl(STDIN_FILENO, F_GETFD) ? -1 : open("/dev/null", O_RDONLY);

	if (nothing >= 0) {
		dup2(nothing, STDIN_FILENO);
		close(nothing);
	}
	FOR_EACH_ITEM (const int, fd, fds)
		close(*fd);
}

int confine(struct confinement needs)
{
	close_inherited(&needs.inherited);
	if (!leave_root() && !geteuid() && needs.calls)
		log_line(
			"with --otlp the parser process can read files, and it is still root; give ttft "
			"CAP_SETUID, CAP_SETGID and CAP_KILL");

	int error = capability_drop_all();

	/* The parser holds prompts, so forbid core dumps and debuggers run by its new user. */
	if (!error && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_DUMPABLE, 0) ||
		       prctl(PR_SET_PDEATHSIG, SIGKILL)))
		error = -errno;
	if (error)
		return log_error(error,
				 "the parser process cannot drop its privileges: %s; let ttft use "
				 "capset() and prctl()",
				 strerror(-error));
	error = IS_FILTERED ? filter_calls(ALWAYS | (needs.serves ? TO_SERVE : 0) |
					   (needs.calls ? TO_CALL : 0)) :
			      0;
	if (error)
		log_line(
			"the parser process has dropped its capabilities, but cannot filter its system calls: %s; "
			"let ttft use seccomp()",
			strerror(-error));
	return 0;
}
