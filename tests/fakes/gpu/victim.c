/*
 * A process to inject into, which checks what a thread has when its wait ends: victim MODE.
 * It prints a line when it is ready, and exits with 0 once its input closes if all is as it was.
 *   plain     one thread waits, and others allocate without rest
 *   filtered  the same, under a seccomp filter that refuses some calls, as Docker's does
 *   killing   under one that kills on memfd_create()
 *   forking   it forks at its first line of input, and only the child starts CUDA
 *   busy      no thread ever waits where the agent may be loaded
 *   cramped   the only one that does is on a small stack of its own making
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <cuda.h>

#include "tests/fakes/gpu/mock.h"

#define ROUND_TO_ZERO 0x7f80

static void *allocate(void *unused)
{
	for (unsigned int i = 0;; i++) {
		void *volatile memory = malloc(1 + i * 7919 % 200000);

		free(memory);
	}
	return unused;
}

static void filter(int call, unsigned int action)
{
	struct sock_filter program[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, program }))
		abort();
}

/* syscall() touches no vector register, so any change to one is the injection's. */
#define WAIT_HOLDING(first, second) \
	__asm__ volatile("vmovups (%[before]), %%" first "; vmovups 64(%[before]), %%" second \
			 : \
			 : [before] "r"(before) \
			 : "memory"); \
	ready = syscall(SYS_poll, &input, 1, -1); \
	__asm__ volatile("vmovups %%" first ", (%[after]); vmovups %%" second ", 64(%[after])" \
			 : \
			 : [after] "r"(after) \
			 : "memory")

static void wait_and_check(void)
{
	static char before[128], after[128], signal_stack[65536];
	struct pollfd input = { STDIN_FILENO, POLLIN };
	stack_t stack = { signal_stack, 0, sizeof(signal_stack) };
	sigset_t mask;
	long ready;

	sigemptyset(&mask);
	sigaddset(&mask, SIGUSR1);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	sigaltstack(&stack, NULL);
	for (size_t i = 0; i < sizeof(before); i++)
		before[i] = after[i] = (char)(i + 1);
	syscall(SYS_getpid); /* binding it would use the registers */
	__builtin_ia32_ldmxcsr(ROUND_TO_ZERO);
	if (__builtin_cpu_supports("avx512f")) {
		WAIT_HOLDING("zmm0", "zmm16");
	} else {
		WAIT_HOLDING("ymm0", "ymm1");
	}
	sigaltstack(NULL, &stack);
	sigprocmask(SIG_SETMASK, NULL, &mask);
	exit((ready != 1) | (memcmp(before, after, sizeof(before)) != 0) << 1 |
	     ((__builtin_ia32_stmxcsr() & ~0x3fU) != ROUND_TO_ZERO) << 2 |
	     (stack.ss_sp != signal_stack || stack.ss_flags) << 3 |
	     (!sigismember(&mask, SIGUSR1) || sigismember(&mask, SIGUSR2)) << 4);
}

static void fork_when_told(void)
{
	char byte;
	int status;

	puts("ready");
	fflush(stdout);
	poll(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1, -1);
	if (read(STDIN_FILENO, &byte, 1) == 1 && fork())
		exit(wait(&status) < 0 || status);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "plain";
	static char small_stack[16384];
	ucontext_t coroutine;
	pthread_t thread;
	char byte;

	mock_set_version(CUDA_VERSION);
	if (!strcmp(mode, "forking"))
		fork_when_told();
	cuInit(0);
	if (!strcmp(mode, "filtered"))
		filter(SYS_clone3, SECCOMP_RET_ERRNO | ENOSYS);
	if (!strcmp(mode, "killing"))
		filter(SYS_memfd_create, SECCOMP_RET_KILL_PROCESS);
	pthread_create(&thread, NULL, allocate, NULL);
	puts("ready");
	fflush(stdout);
	if (!strcmp(mode, "busy"))
		return (int)read(STDIN_FILENO, &byte, 1);
	if (!strcmp(mode, "cramped")) {
		getcontext(&coroutine);
		coroutine.uc_stack = (stack_t){ small_stack, 0, sizeof(small_stack) };
		makecontext(&coroutine, wait_and_check, 0);
		setcontext(&coroutine);
	}
	wait_and_check();
}
