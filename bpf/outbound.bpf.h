/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Times an engine's calls to other services, and reads none of their bytes. A call is a connect or
 * a write on a service's socket (services.bpf.h), and then the reads of the reply.
 *
 * The time from a write to its reply may have held up nobody, since a thread can do other work
 * meanwhile, or be a background thread. So in a scheduler or a worker, only the sleeps of the main
 * thread count, which runs the steps. Each time that thread is woken, on_waking() asks whether:
 *
 * - it is still on the wait queue of a socket that it called on. This holds for a blocking call and
 *   for poll(), and whether the reply came or the time ran out. Or:
 * - another thread of its process is waking it, having just read a reply. That is how a future is
 *   waited for. Only the part of the sleep that the other thread's calls overlapped counts.
 *
 * A front end's main thread is judged in the same way, unless it slept in its event loop. Besides,
 * a front end reports every call of any thread, as one of its requests may have awaited it.
 *
 * The verifier checks a function that is not static only once, which keeps ttft quick to start.
 * Such a function has to test its pointers for NULL.
 */
#pragma once

#include "bpf/services.bpf.h"

#define NS_PER_MS 1000000LL
#define MAX_CALLING_THREADS 4096
#define MAX_CONNECTS 4096
#define AWAITED_SOCKETS 8
/* A thread hands a reply over within this time, plus a quarter of the time that it waited. */
#define HAND_OVER_NS (2 * NS_PER_MS)
/* A thread that makes no call for this long has turned to another task. */
#define TASK_GAP_NS (100 * NS_PER_MS)
/* Reads of a reply that follow this quickly are timed together, to keep bulk transfers cheap. */
#define QUICK_READ_NS 100000
/* An event loop reads a socket within this time of being woken for it. */
#define LOOP_TURN_NS (20 * NS_PER_MS)

struct caller {
	__u32 server, pid;
	__u16 role; /* enum process_role */
	__s16 rank;
};

/* The main thread of a process that has called a service. */
struct main_thread {
	struct caller caller;
	__u32 next_slot;
	__u64 woken_ns, used_ns; /* when it was last woken, and its runnable_ns() then */
	__u64 loop_woken_ns;	 /* when it was last woken in epoll */
	__u64 reported_ns;	 /* when a sleep of its own was last reported */
	struct awaited {
		__u64 sk, inode;
		bool is_unanswered, is_uncounted;
	} awaited[AWAITED_SOCKETS]; /* the last sockets that it called on */
};

/* The calls that another thread has made during one sleep of the main thread. */
struct helper_thread {
	__u64 sleep; /* the main thread's woken_ns, or 0 once they are reported */
	__u64 socket;
	__u64 since_ns, until_ns, waited_ns;
	__u32 calls;
	struct service_peer service;
};

struct connect {
	__u64 began_ns, established_ns;
	__u32 pid;
};

/* These two are keyed by the thread's id on the host, and the third by the socket's address. */
MAP(main_threads, BPF_MAP_TYPE_HASH, __u32, struct main_thread, MAX_PROCESSES);
MAP(helper_threads, BPF_MAP_TYPE_LRU_HASH, __u32, struct helper_thread, MAX_CALLING_THREADS);
MAP(connects, BPF_MAP_TYPE_LRU_HASH, __u64, struct connect, MAX_CONNECTS);

/* New entries are copied from here, because they are too large for the stack. */
static const union {
	struct main_thread main;
	struct helper_thread helper;
} blank;

/* One thing that the current thread did on a socket. */
struct socket_use {
	const struct sock *sk;
	struct caller caller;
	__u64 now_ns;
	bool is_write, has_bytes; /* neither, if the peer or the thread gave up */
};

struct wait {
	__u64 since_ns, until_ns, waited_ns;
	__u32 thread, calls;
	__u64 is_sleep; /* as wide as this to leave no padding */
};

/* Older verifiers let a function be given only memory that is all set, padding included. */
static __always_inline void describe_use(struct socket_use *use, const struct sock *sk,
					 const struct process_state *process, __u32 pid)
{
	__builtin_memset(use, 0, sizeof(*use));
	use->sk = sk;
	use->caller = (struct caller){ process->server, pid, process->role, process->rank };
	use->now_ns = bpf_ktime_get_ns();
}

/* The service is described by `service`, or if that is NULL, is the peer of sk. */
static __noinline int report_wait(const struct caller *caller, const struct wait *wait,
				  const struct sock *sk, const struct service_peer *service)
{
	struct {
		struct socket_record head;
		struct service_wait_record wait;
	} *record = bpf_ringbuf_reserve(&ring, sizeof(*record), 0);

	if (!record) {
		count_lost_of(caller->server);
		return 0;
	}
	__builtin_memset(&record->head, 0, sizeof(record->head));
	record->head.kind = RECORD_SERVICE_WAIT;
	record->head.time_ns = wait->until_ns;
	record->head.sent_ns = wait->since_ns;
	record->head.server = caller->server;
	record->head.pid = caller->pid;
	record->head.thread = wait->thread;
	record->head.length = sizeof(record->wait);
	record->wait.waited_ns = wait->waited_ns;
	record->wait.calls = wait->calls;
	record->wait.rank = caller->rank;
	record->wait.role = caller->role;
	record->wait.is_sleep = wait->is_sleep;
	if (service ? !bpf_probe_read_kernel(&record->wait.service, sizeof(*service), service) :
		      describe_service(sk, caller->server, &record->wait.service))
		bpf_ringbuf_submit(record, wake_flag());
	else
		bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
	return 0;
}

/* The task's time on a CPU or waiting for one. The rest of its time, it slept. */
static __always_inline __u64 runnable_ns(const struct task_struct *task)
{
	return task->se.sum_exec_runtime +
	       (bpf_core_field_exists(task->sched_info) ? task->sched_info.run_delay : 0);
}

static __always_inline __u64 fell_asleep_ns(const struct main_thread *main,
					    const struct task_struct *task)
{
	return main->woken_ns + runnable_ns(task) - main->used_ns;
}

/* Finds the current process's main thread, and starts to follow it if need be. */
static __always_inline struct main_thread *follow_main_thread(const struct socket_use *use)
{
	const struct task_struct *leader = bpf_get_current_task_btf()->group_leader;
	__u32 id = leader->pid;
	struct main_thread *main = bpf_map_lookup_elem(&main_threads, &id);
	struct probe_counters *all = all_counters();

	if (!main) {
		bpf_map_update_elem(&main_threads, &id, &blank, BPF_NOEXIST);
		main = bpf_map_lookup_elem(&main_threads, &id);
		if (!main || !all)
			return NULL;
		main->woken_ns = use->now_ns;
		main->used_ns = runnable_ns(leader);
		all->may_be_caller[id & 0xff] = true;
	}
	main->caller = use->caller;
	return main;
}

static __always_inline bool is_main_thread(void)
{
	__u64 ids = bpf_get_current_pid_tgid();

	return (__u32)ids == ids >> 32;
}

static __noinline int await_socket(struct main_thread *main, const struct socket_use *use)
{
	__u64 slot = AWAITED_SOCKETS;

	for (int i = 0; i < AWAITED_SOCKETS; i++)
		if (main->awaited[i].sk == (__u64)use->sk)
			slot = i;
	if (slot == AWAITED_SOCKETS)
		slot = main->next_slot++;

	struct awaited *awaited = &main->awaited[slot % AWAITED_SOCKETS];

	awaited->sk = (__u64)use->sk;
	awaited->inode = inode_of(use->sk);
	awaited->is_unanswered = awaited->is_uncounted = use->is_write;
	return 0;
}

/* Keeps a wait of a thread other than the main one, in case the main one is asleep for it. */
static __noinline int keep_for_main_thread(const struct main_thread *main,
					   const struct socket_use *use, const struct wait *wait,
					   __u64 socket)
{
	__u64 asleep_ns = fell_asleep_ns(main, bpf_get_current_task_btf()->group_leader);
	__u32 id = wait->thread; /* older verifiers want a key on the stack */
	struct helper_thread *helper = bpf_map_lookup_elem(&helper_threads, &id);

	if (!helper) {
		bpf_map_update_elem(&helper_threads, &id, &blank, BPF_ANY);
		helper = bpf_map_lookup_elem(&helper_threads, &id);
	}
	if (!helper || asleep_ns >= wait->until_ns)
		return 0;

	__u64 since_ns = wait->since_ns > asleep_ns ? wait->since_ns : asleep_ns;
	bool continues =
		helper->sleep == main->woken_ns && since_ns < helper->until_ns + TASK_GAP_NS;

	/* Bytes that nobody asked for are no reply, as on a subscription. */
	if (!wait->calls && !(continues && helper->socket == socket))
		return 0;
	if (!continues) {
		helper->since_ns = helper->until_ns = since_ns;
		helper->waited_ns = helper->calls = 0;
	}
	helper->waited_ns +=
		wait->until_ns - (since_ns > helper->until_ns ? since_ns : helper->until_ns);
	helper->until_ns = wait->until_ns;
	helper->calls += wait->calls;
	helper->sleep = main->woken_ns;
	if (continues && helper->socket == socket)
		return 0;
	helper->socket = socket;
	if (!describe_service(use->sk, use->caller.server, &helper->service))
		helper->sleep = 0;
	return 0;
}

/* A call, or one part of its reply, is over. socket is its id, if it has one. */
__noinline int end_wait(const struct socket_use *use, const struct wait *wait, __u64 socket)
{
	if (!use || !wait)
		return 0;

	bool is_main = is_main_thread(), is_front_end = use->caller.role == ROLE_FRONT_END;
	bool main_sleeps = !is_main && bpf_get_current_task_btf()->group_leader->__state;
	const struct main_thread *main =
		main_sleeps || (is_main && is_front_end) ? follow_main_thread(use) : NULL;

	if (main && main_sleeps)
		keep_for_main_thread(main, use, wait, socket);
	if (is_front_end && !(is_main && main && main->reported_ns > wait->since_ns))
		report_wait(&use->caller, wait, use->sk, NULL);
	return 0;
}

/* For how much of the time since the call its reply had not come. A busy thread reads it late. */
static __always_inline __u64 unanswered_ns(const struct socket_use *use,
					   const struct socket_state *state)
{
	__u64 elapsed_ns = use->now_ns - state->called_ns;

	if (use->caller.role != ROLE_FRONT_END || !use->has_bytes)
		return elapsed_ns;
	if (state->tcp) {
		const struct inet_connection_sock *connection = (const void *)use->sk;
		__u32 ticks = (__u32)bpf_jiffies64() - BPF_CORE_READ(connection, icsk_ack.lrcvtime);
		__u64 unread_ns = ticks ? (__u64)(ticks - 1) * settings.tick_ns : 0;

		return unread_ns < elapsed_ns ? elapsed_ns - unread_ns : 0;
	}

	/* Other sockets keep no time of arrival. But an idle event loop is woken by the reply. */
	const struct main_thread *main = is_main_thread() ? follow_main_thread(use) : NULL;

	return !main || use->now_ns - main->loop_woken_ns < LOOP_TURN_NS ? elapsed_ns : 0;
}

static __noinline int end_connect(const struct socket_use *use)
{
	__u64 key = (__u64)use->sk;
	const struct connect *connect = bpf_map_lookup_elem(&connects, &key);

	if (!connect)
		return 0;

	struct wait wait = { connect->began_ns, use->now_ns,
			     (connect->established_ns ?: use->now_ns) - connect->began_ns,
			     (__u32)bpf_get_current_pid_tgid(), 1 };
	bool is_own = connect->pid == use->caller.pid;

	bpf_map_delete_elem(&connects, &key);
	if (is_own)
		end_wait(use, &wait, 0);
	return 0;
}

__noinline int use_service(const struct socket_use *use, struct socket_state *state)
{
	if (!use || !state || (!use->is_write && state->service == SERVICE_IDLE))
		return 0;
	if (is_main_thread()) {
		struct main_thread *main = follow_main_thread(use);

		if (main)
			await_socket(main, use);
	}
	if (use->is_write) {
		/* A datagram that is sent again, as a DNS query is, goes on with the first's call.
		 */
		if (state->service != SERVICE_ASKED || !state->is_datagram)
			state->called_ns = use->now_ns;
		state->service = SERVICE_ASKED;
		return 0;
	}

	bool was_asked = state->service == SERVICE_ASKED;
	struct wait wait = { state->called_ns, use->now_ns, unanswered_ns(use, state),
			     (__u32)bpf_get_current_pid_tgid(), was_asked };

	state->called_ns = use->now_ns;
	state->service = use->has_bytes ? SERVICE_ANSWERED : SERVICE_IDLE;
	if (was_asked || use->has_bytes)
		end_wait(use, &wait, state->id);
	return 0;
}

static __noinline struct socket_state *datagram_state(const struct sock *sk, __u32 server)
{
	__u64 inode = inode_of(sk);
	struct socket_state *state = find_socket(sk, inode) ?: add_socket(sk, inode, false, server);

	if (state)
		state->is_datagram = true;
	return state;
}

__noinline int sort_socket(const struct socket_use *use, struct socket_state *state)
{
	if (!use || !state)
		return 0;
	state->service = is_service(use->sk, use->caller.server, use->caller.role) ? SERVICE_IDLE :
										     SERVICE_NONE;
	if (state->service == SERVICE_NONE)
		return 0;
	follow_main_thread(use);
	return state->tcp ? end_connect(use) : 0;
}

/* Takes a read or a write of a process that has a role. state is NULL unless it is on a stream. */
__noinline int take_socket_use(const struct socket_use *use, struct socket_state *state)
{
	if (!use)
		return 0;

	const struct sock *sk = use->sk;

	if (!state && BPF_CORE_READ(sk, sk_protocol) == IPPROTO_UDP &&
	    BPF_CORE_READ(sk, sk_type) == SOCK_DGRAM)
		state = datagram_state(sk, use->caller.server);
	if (!state || state->service == SERVICE_NONE)
		return 0;
	if (state->service == SERVICE_ANSWERED && !use->is_write && use->has_bytes &&
	    use->now_ns - state->called_ns < QUICK_READ_NS)
		return 0;
	/* A rank's socket may be written by any thread, and is known once gloo's thread reads it.
	 */
	if (state->service == SERVICE_UNKNOWN ||
	    (!use->is_write && thread_talks_to_ranks(thread_name())))
		sort_socket(use, state);
	return state->service == SERVICE_NONE ? 0 : use_service(use, state);
}

/* Takes a change of any TCP socket's state. Some come in an interrupt, on any task. */
static __always_inline void take_state_change(const struct sock *sk, const struct tcp_sock *tp,
					      int old_state, int new_state)
{
	__u64 key = (__u64)sk;
	__u32 pid;

	if (old_state == TCP_SYN_SENT && new_state == TCP_ESTABLISHED) {
		struct connect *connect = bpf_map_lookup_elem(&connects, &key);

		if (connect)
			connect->established_ns = bpf_ktime_get_ns();
		return;
	}
	if (new_state != TCP_SYN_SENT && new_state != TCP_FIN_WAIT1 && new_state != TCP_CLOSE)
		return;

	const struct process_state *process = current_process(&pid);

	if (!process || !process->role)
		return;

	struct socket_use use;

	describe_use(&use, sk, process, pid);
	use.is_write = new_state == TCP_SYN_SENT;
	if (use.is_write && is_service(sk, process->server, process->role)) {
		struct main_thread *main = follow_main_thread(&use);
		struct connect connect;

		__builtin_memset(&connect, 0, sizeof(connect));
		connect.began_ns = use.now_ns;
		connect.pid = pid;
		bpf_map_update_elem(&connects, &key, &connect, BPF_ANY);
		if (main && is_main_thread())
			await_socket(main, &use);
	} else if (old_state == TCP_SYN_SENT) {
		end_connect(&use);
	} else if (old_state == TCP_ESTABLISHED && !sk->sk_err) {
		/* The process is closing the socket, so it has given up on any reply. */
		struct socket_state *state = find_socket(sk, tcp_identity(sk, tp));

		if (state && state->service == SERVICE_ASKED)
			use_service(&use, state);
	}
}

enum blocking_call { IN_OTHER, IN_FUTEX, IN_WRITE, IN_EPOLL, IN_SLEEP };

static __always_inline enum blocking_call blocking_call_of(struct task_struct *task)
{
	switch ((long)CALL_NUMBER((const struct pt_regs *)bpf_task_pt_regs(task))) {
	case __NR_futex:
		return IN_FUTEX;
	case __NR_write:
	case __NR_sendto:
		return IN_WRITE;
#ifdef __NR_epoll_wait
	case __NR_epoll_wait:
#endif
	case __NR_epoll_pwait:
	case __NR_epoll_pwait2:
		return IN_EPOLL;
	case __NR_nanosleep:
	case __NR_clock_nanosleep:
		return IN_SLEEP;
	default:
		return IN_OTHER;
	}
}

static __always_inline bool has_unread_bytes(const struct sock *sk)
{
	return BPF_CORE_READ(sk, sk_receive_queue.qlen);
}

/* Whether the task sleeps on that socket. The socket may have been freed since the call. */
static __noinline bool sleeps_on(const struct awaited *awaited, __u64 task, bool in_epoll)
{
	const struct sock *sk = (const void *)awaited->sk;
	const struct socket_wq *queue = BPF_CORE_READ(sk, sk_wq);
	const char *head = (const char *)queue + bpf_core_field_offset(queue->wait.head);
	const char *first = (const char *)BPF_CORE_READ(queue, wait.head.next);

	if (!first || first == head || inode_of(sk) != awaited->inode)
		return false;
	/* epoll stays on the queue between its sleeps, so the socket must show that it is wanted.
	 */
	if (in_epoll)
		return awaited->is_unanswered || has_unread_bytes(sk);

	const struct wait_queue_entry *entry = NULL;

	entry = (const void *)(first - bpf_core_field_offset(entry->entry));

	const struct poll_wqueues *owner = BPF_CORE_READ(entry, private);

	return (__u64)owner == task || (__u64)BPF_CORE_READ(owner, polling_task) == task;
}

static __always_inline bool report_own_wait(struct main_thread *main, struct wait *wait, __u64 task,
					    bool in_epoll)
{
	for (int i = 0; i < AWAITED_SOCKETS; i++) {
		struct awaited *awaited = &main->awaited[i];

		if (!awaited->sk || !sleeps_on(awaited, task, in_epoll))
			continue;
		/* A Unix socket also wakes its reader when the peer takes the question. */
		wait->calls =
			awaited->is_uncounted && (wait->waited_ns >= NS_PER_MS ||
						  has_unread_bytes((const void *)awaited->sk));
		if (wait->calls)
			awaited->is_uncounted = false;
		main->reported_ns = wait->until_ns;
		report_wait(&main->caller, wait, (const void *)awaited->sk, NULL);
		return true;
	}
	return false;
}

static __always_inline void report_helpers_wait(const struct main_thread *main,
						const struct wait *sleep)
{
	struct task_struct *waker = bpf_get_current_task_btf();
	__u32 id = waker->pid;
	struct helper_thread *helper =
		waker->tgid == sleep->thread ? bpf_map_lookup_elem(&helper_threads, &id) : NULL;

	if (!helper || helper->sleep != main->woken_ns ||
	    sleep->until_ns - helper->until_ns > HAND_OVER_NS + helper->waited_ns / 4)
		return;

	/* In any other call, an interrupt is doing the waking, and only happens to be on this CPU.
	 */
	enum blocking_call waking_call = blocking_call_of(waker);
	struct wait wait = { helper->since_ns, helper->until_ns, helper->waited_ns,
			     sleep->thread,    helper->calls,	 true };

	if (waking_call == IN_FUTEX || waking_call == IN_WRITE)
		report_wait(&main->caller, &wait, NULL, &helper->service);
}

/* Runs for every wake-up on the host, so it passes over nearly all with no look-up. */
SEC("tp_btf/sched_waking")
int BPF_PROG(on_waking, struct task_struct *task)
{
	const struct probe_counters *all = all_counters();
	__u32 id = task->pid;

	if (!all || id != task->tgid || !all->may_be_caller[id & 0xff])
		return 0;

	struct main_thread *main = bpf_map_lookup_elem(&main_threads, &id);

	if (!main)
		return 0;

	enum blocking_call call = blocking_call_of(task);
	struct wait sleep = { fell_asleep_ns(main, task), bpf_ktime_get_ns(), .thread = id,
			      .is_sleep = true };

	sleep.waited_ns = sleep.until_ns - sleep.since_ns;
	if (call == IN_EPOLL && main->caller.role == ROLE_FRONT_END)
		main->loop_woken_ns = sleep.until_ns;
	else if (call != IN_SLEEP && sleep.since_ns < sleep.until_ns &&
		 (call == IN_FUTEX ||
		  !report_own_wait(main, &sleep, (__u64)task, call == IN_EPOLL)))
		report_helpers_wait(main, &sleep);
	main->woken_ns = sleep.until_ns;
	main->used_ns = runnable_ns(task);
	return 0;
}

/* The last thread of a process is exiting. Its server may no longer be traced. */
static __always_inline void forget_main_thread(const struct task_struct *task)
{
	__u32 id = task->tgid;

	bpf_map_delete_elem(&main_threads, &id);
}
