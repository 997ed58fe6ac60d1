/*
 * An HTTP server that burns CPU time in known functions. A request's prompt says where, and for how
 * long: "thread 300". 'server refuse COMMAND...' runs a command that may open no perf event.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, used))
#define HEAD "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
#define TOKEN "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n"
#define PROMPT "\"content\": \""

static long burn_ms;
static volatile long turns;

static long cpu_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

#define BURNER(name) \
	static KEPT void name(void) \
	{ \
		for (long until_ms = cpu_ms() + burn_ms; cpu_ms() < until_ms;) \
			for (int i = 0; i < 200000; i++) \
				turns++; \
	}

BURNER(before_token)
BURNER(after_token)
BURNER(in_thread)
BURNER(in_child)
BURNER(in_program)
BURNER(renamed) /* by the tests */

static KEPT void *run_thread(void *name)
{
	if (name) {
		prctl(PR_SET_NAME, name);
		renamed();
	} else {
		in_thread();
	}
	return NULL;
}

/* Its CFA is an expression, as that of much vector code is. */
static KEPT void realigned(size_t size)
{
	volatile char fixed[64] __attribute__((aligned(64))), varying[size];

	fixed[0] = varying[0] = 0;
	before_token();
	turns += fixed[0] + varying[0];
}

static KEPT void work(const char *prompt)
{
	char *hostile = "a;b\n\033[31m\xff 7", length[24];
	pthread_t thread;

	burn_ms = strtol(prompt + strcspn(prompt, " "), NULL, 10);
	snprintf(length, sizeof(length), "%ld", burn_ms);
	if (!strncmp(prompt, "here", 4)) {
		realigned(strlen(prompt));
	} else if (!strncmp(prompt, "deep", 4)) {
		realigned(100000);
	} else if (!strncmp(prompt, "thread", 6) || !strncmp(prompt, "hostile", 7)) {
		pthread_create(&thread, NULL, run_thread, *prompt == 'h' ? hostile : NULL);
		pthread_join(thread, NULL);
	} else if (!strncmp(prompt, "child", 5) && !fork()) {
		in_child();
		execl("/proc/self/exe", "server", "program", length, NULL);
		_exit(1);
	}
	wait(NULL);
}

static KEPT void serve(int connection)
{
	char request[4096] = "";
	const char *prompt =
		read(connection, request, sizeof(request) - 1) > 0 ? strstr(request, PROMPT) : NULL;

	if (prompt)
		work(prompt + strlen(PROMPT));
	send(connection, HEAD TOKEN, strlen(HEAD TOKEN), MSG_NOSIGNAL);
	if (prompt && strstr(prompt, "after"))
		after_token();
	send(connection, "data: [DONE]\n\n", 14, MSG_NOSIGNAL);
	close(connection);
}

static int refuse(char **command)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(filter) / sizeof(*filter), filter };

	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	       prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) || execvp(*command, command);
}

static void *idle(void *unused)
{
	pause();
	return unused;
}

static void stop(int signal_number)
{
	_exit(signal_number != SIGINT);
}

int main(int argc, char **argv)
{
	if (argc < 3)
		return 2;
	if (!strcmp(argv[1], "refuse"))
		return refuse(argv + 2);
	if (!strcmp(argv[1], "program")) {
		burn_ms = strtol(argv[2], NULL, 10);
		in_program();
		return 0;
	}

	/* server PORT IDLE_THREADS */
	struct sockaddr_in address = { AF_INET, htons(strtol(argv[1], NULL, 10)),
				       .sin_addr = { htonl(INADDR_LOOPBACK) } };
	int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
	pthread_t thread;

	for (long i = strtol(argv[2], NULL, 10); i > 0; i--)
		pthread_create(&thread, NULL, idle, NULL);
	signal(SIGINT, stop);
	setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	if (bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 16))
		return 1;
	for (;;)
		serve(accept(listener, NULL, NULL));
}
