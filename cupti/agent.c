/* The agent's thread, which sleeps until ttft asks for a session. */
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cupti/agent.h"

OLD_GLIBC(pthread_create);

#define EXIT_WAIT_MS 1000

struct session {
	uint32_t number, heartbeat;
	int64_t heartbeat_ns;
};

static _Atomic bool exiting, calling;

/* CUDA and CUPTI free their state at exit, so wait until the agent's thread has left them. */
static void on_exit_begun(void)
{
	exiting = true;
	for (int ms = 0; shared && calling && ms < EXIT_WAIT_MS; ms++)
		sleep_ms(1);
}

/* Call this before and after every use of CUDA or CUPTI. During exit it never returns. */
static void set_calling(bool value)
{
	calling = value;
	while (exiting) {
		calling = false;
		pause();
	}
}

static void await_bell(uint32_t bell, const struct timespec *timeout)
{
	syscall(SYS_futex, &shared->bell, FUTEX_WAIT, bell, timeout, NULL, 0);
}

static bool is_alive(struct session *session)
{
	if (session->heartbeat != shared->heartbeat) {
		session->heartbeat = shared->heartbeat;
		session->heartbeat_ns = now_ns();
	}
	return now_ns() - session->heartbeat_ns < AGENT_LEASE_MS * NS_PER_MS;
}

/* Sleeps for one tick. Returns state unchanged, or the reason why the session must end. */
static enum agent_state await_tick(struct session *session, enum agent_state state)
{
	int64_t due_ns = now_ns() + TICK_MS * NS_PER_MS;

	for (;;) {
		uint32_t bell = shared->bell;
		int64_t left_ns = due_ns - now_ns();

		if (shared->session != session->number ||
		    shared->stopped_session == session->number)
			return AGENT_STOPPED;
		if (state == AGENT_TRACING && buffers_overrun())
			return AGENT_OVERRUN;
		if (left_ns <= 0)
			return is_alive(session) ? state : AGENT_HEARTBEAT_LOST;
		await_bell(bell, &(struct timespec){ .tv_nsec = left_ns });
	}
}

static enum agent_state try_to_start(void)
{
	set_calling(true);

	enum agent_state state = cuda_is_ready() ? trace_start() : AGENT_WAITING;

	/* Exit handlers run newest first, so register again to run before CUPTI's handlers. */
	if (state == AGENT_TRACING)
		atexit(on_exit_begun);
	set_calling(false);
	return state;
}

static enum agent_state trace(struct session *session)
{
	enum agent_state state = AGENT_TRACING;

	while (state == AGENT_TRACING) {
		state = await_tick(session, state);
		set_calling(true);
		if (state == AGENT_TRACING)
			state = trace_tick();
		if (state != AGENT_TRACING)
			trace_stop(state);
		set_calling(false);
	}
	return state;
}

static void serve(uint32_t number)
{
	struct session session = { number, shared->heartbeat, now_ns() };
	enum agent_state state = AGENT_WAITING;

	shared->started_ns = shared->stopped_ns = 0;
	shared->dropped = 0;
	shared->has_unloaded = shared->is_finalized = false;
	shared->tail = shared->head;
	while (state == AGENT_WAITING) {
		shared->state = state = try_to_start();
		shared->served = number;
		if (state == AGENT_WAITING)
			state = await_tick(&session, state);
	}
	shared->state = state == AGENT_TRACING ? trace(&session) : state;
	while (shared->tail != shared->head && shared->session == number && is_alive(&session))
		await_bell(shared->bell, &(struct timespec){ .tv_nsec = TICK_MS * NS_PER_MS });
	ring_close();
	buffers_close();
}

static void *run(void *unused)
{
	prctl(PR_SET_NAME, "ttft-agent");
	for (;;) {
		uint32_t bell = shared->bell, session = shared->session;

		if (session == shared->served)
			await_bell(bell, NULL);
		else
			serve(session);
	}
	return unused;
}

static void count_fork(void)
{
	if (shared)
		shared->forks++;
}

static __attribute__((constructor)) void load(void)
{
	int saved_errno = errno;
	sigset_t all, before;
	pthread_t thread;

	if (ring_create()) {
		pthread_atfork(NULL, count_fork, ring_leave_to_parent);
		atexit(on_exit_begun);
		/* The thread inherits the mask, and must take none of the server's signals. */
		sigfillset(&all);
		sigprocmask(SIG_SETMASK, &all, &before);
		pthread_create(&thread, NULL, run, NULL);
		sigprocmask(SIG_SETMASK, &before, NULL);
	}
	errno = saved_errno;
}

/* The CUDA driver calls this in the library that CUDA_INJECTION64_PATH names. */
__attribute__((visibility("default"))) int InitializeInjection(void)
{
	return 1;
}
