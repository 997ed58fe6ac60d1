// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The programs for the perf events that --profile opens on each of a server's threads. They run
 * only in those threads.
 *
 * BPF is used so that new threads can inherit the events and all threads can share one ring. With
 * perf's own rings, that would take a descriptor for each thread on each CPU.
 */
#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "bpf/profile.h"

static __always_inline int python_read(__attribute__((unused)) void *memory, void *to, __u32 size,
				       __u64 address)
{
	return (int)bpf_probe_read_user(to, size, (const void *)address);
}

#include "bpf/python_walk.h"

#define MAX_PID_LEVELS 8
/* Shorter waits are added up until they reach this length, which limits the rate of records. */
#define MIN_WAIT_NS 1000000
/* The kernel's __TASK_STOPPED and __TASK_TRACED. */
#define STOPPED_STATES 0xc

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

#if defined(__TARGET_ARCH_x86)
struct pt_regs {
	unsigned long ip, sp, bp, di;
};

struct thread_struct {
	unsigned long fsbase;
};

#define PC ip
#define FP bp
#define FIRST_ARGUMENT di
#define THREAD_POINTER fsbase
#else
struct pt_regs {
	__u64 regs[31], sp, pc, orig_x0;
};

struct thread_struct {
	struct {
		unsigned long tp_value;
	} uw;
};

#define PC pc
#define FP regs[29]
#define FIRST_ARGUMENT orig_x0
#define THREAD_POINTER uw.tp_value
#endif

struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct rq {
	__u64 clock;
};

struct cfs_rq {
	struct rq *rq;
};

struct sched_entity {
	struct cfs_rq *cfs_rq;
};

struct sched_info {
	unsigned long pcount;
	unsigned long long run_delay, last_arrival;
};

struct mm_struct {
	unsigned long start_stack;
};

struct task_struct {
	unsigned int __state; /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
	struct task_struct *group_leader, *real_parent;
	struct pid *thread_pid;
	struct mm_struct *mm;
	struct sched_entity se;
	struct sched_info sched_info;
	struct thread_struct thread;
	__u64 start_time, self_exec_id;
	char comm[TASK_NAME_BYTES];
};

#pragma clang attribute pop

char LICENSE[] SEC("license") = "Dual BSD/GPL";

const volatile struct sampler_settings settings;

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, SAMPLE_RING_BYTES);
} ring SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, MAX_SAMPLED_THREADS);
	__type(key, __u32);
	__type(value, struct thread_state);
} threads SEC(".maps");

/* By pid. User space adds a process once it has found the interpreter in it. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, MAX_PYTHON_PROCESSES);
	__type(key, __u32);
	__type(value, struct python_runtime);
} runtimes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} losses SEC(".maps");

/* CLOCK_MONOTONIC minus the scheduler's clock, as of the last reported wait. */
static __u64 clock_offset_ns;

/* The task's thread id in ttft's pid namespace, or 0. */
static __always_inline __u32 visible_id(const struct task_struct *task)
{
	const struct pid *pid = BPF_CORE_READ(task, thread_pid);
	const char *numbers = (const char *)pid + bpf_core_field_offset(pid->numbers);
	unsigned int level = BPF_CORE_READ(pid, level);

	for (unsigned int i = 0; i < MAX_PID_LEVELS && i <= level; i++) {
		const struct upid *number =
			(const void *)(numbers + (__u64)i * bpf_core_type_size(struct upid));

		if (BPF_CORE_READ(number, ns, ns.inum) == settings.pid_namespace)
			return BPF_CORE_READ(number, nr);
	}
	return 0;
}

static __always_inline void *reserve(const struct task_struct *task, __u32 thread,
				     const __u64 bytes)
{
	struct sample *sample = bpf_ringbuf_reserve(&ring, bytes, 0);
	const struct task_struct *leader = BPF_CORE_READ(task, group_leader);
	__u32 zero = 0;

	if (!sample) {
		__u64 *lost = bpf_map_lookup_elem(&losses, &zero);

		if (lost)
			__sync_fetch_and_add(lost, 1);
		return NULL;
	}
	sample->image = BPF_CORE_READ(leader, start_time) + BPF_CORE_READ(leader, self_exec_id);
	sample->pid = visible_id(leader);
	sample->thread = thread;
	sample->parent = visible_id(BPF_CORE_READ(leader, real_parent, group_leader));
	bpf_core_read(sample->process_name, TASK_NAME_BYTES, &leader->comm);
	bpf_core_read(sample->thread_name, TASK_NAME_BYTES, &task->comm);
	return sample;
}

/*
 * When the task last got a CPU. The scheduler's clock is exact only during a context switch, and
 * otherwise up to a tick old.
 */
static __always_inline __u64 arrival_ns(const struct task_struct *task, int is_switching)
{
	__u64 now_ns = bpf_ktime_get_ns();

	if (!bpf_core_field_exists(task->se.cfs_rq))
		return now_ns;
	if (is_switching || !clock_offset_ns)
		clock_offset_ns = now_ns - BPF_CORE_READ(task, se.cfs_rq, rq, clock);
	return task->sched_info.last_arrival + clock_offset_ns;
}

static __always_inline void send_interval(const struct task_struct *task, __u32 thread, __u32 kind,
					  __u64 end_ns, __u64 length_ns)
{
	struct sample *sample = reserve(task, thread, sizeof(*sample));

	if (!sample)
		return;
	sample->kind = kind;
	sample->time_ns = end_ns;
	sample->length_ns = length_ns;
	bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
}

/*
 * Starts afresh if the thread is unknown or has reused a dead thread's id. A thread that has run
 * before did its waiting before the trace, so that is not reported.
 */
static __always_inline struct thread_state *state_of(const struct task_struct *task, __u32 thread)
{
	struct thread_state *state = bpf_map_lookup_elem(&threads, &thread);
	__u64 waited_ns = task->sched_info.run_delay, runs = task->sched_info.pcount;

	if (state && runs >= state->runs && waited_ns >= state->waited_ns)
		return state;

	struct thread_state first = { runs > 1 ? waited_ns : 0, runs,
				      .pid = visible_id(BPF_CORE_READ(task, group_leader)) };

	bpf_map_update_elem(&threads, &thread, &first, BPF_ANY);
	send_interval(task, thread, SAMPLE_WOKEN, bpf_ktime_get_ns(), 0);
	return bpf_map_lookup_elem(&threads, &thread);
}

/* The thread woke, waited for a CPU, and has had that CPU ever since. */
static __always_inline void report_sleep(const struct task_struct *task, __u32 thread,
					 const struct sleep *sleep, int is_switching)
{
	if (bpf_ktime_get_ns() - sleep->from_ns < LONG_SLEEP_NS)
		return;

	__u64 woken_ns =
		arrival_ns(task, is_switching) - (task->sched_info.run_delay - sleep->waited_ns);

	if (woken_ns >= sleep->from_ns + LONG_SLEEP_NS)
		send_interval(task, thread, SAMPLE_WOKEN, woken_ns, woken_ns - sleep->from_ns);
}

/*
 * Reports the thread's time off a CPU. The scheduler totals each thread's run-queue time, so ttft
 * need not trace the host's wake-ups.
 */
static __always_inline void report_time_off(const struct task_struct *task, __u32 thread,
					    struct thread_state *state, int is_switching)
{
	__u64 waited_ns = task->sched_info.run_delay, runs = task->sched_info.pcount;

	if (state->sleep.from_ns && runs == state->runs + 1)
		report_sleep(task, thread, &state->sleep, is_switching);
	state->sleep.from_ns = 0;
	state->runs = runs;
	if (waited_ns - state->waited_ns < MIN_WAIT_NS)
		return;
	send_interval(task, thread, SAMPLE_WAIT, arrival_ns(task, is_switching),
		      waited_ns - state->waited_ns);
	state->waited_ns = waited_ns;
}

/*
 * The main thread's stack ends below the command line. Any other thread's stack ends at its thread
 * control block.
 */
static __always_inline __u64 stack_end(const struct task_struct *task, __u64 sp)
{
	__u64 first = BPF_CORE_READ(task, mm, start_stack), other = task->thread.THREAD_POINTER;

	return other > sp && other < first ? other : first;
}

/* A global function, so that the verifier goes through its loops only once. */
__attribute__((noinline)) int walk_python(struct python_stack *stack, __u32 pid, __u32 thread,
					  __u64 thread_pointer)
{
	const struct python_runtime *runtime = bpf_map_lookup_elem(&runtimes, &pid);
	struct thread_state *state = bpf_map_lookup_elem(&threads, &thread);

	if (stack && runtime && state)
		state->python_state =
			python_walk(NULL, runtime, thread_pointer, state->python_state, stack);
	return 0;
}

/* A reservation's size must be a constant. A page that cannot be read becomes zeros. */
static __always_inline void send_stack(const struct task_struct *task, __u32 thread, __u32 kind,
				       const struct pt_regs *user, __u64 bytes, const __u64 pages)
{
	struct stack_sample *sample =
		reserve(task, thread, sizeof(*sample) + pages * STACK_PAGE_BYTES);
	__u64 at = 0;

	if (!sample)
		return;
	sample->head.kind = kind;
	sample->head.time_ns = bpf_ktime_get_ns();
	sample->pc = user->PC;
	sample->sp = user->sp;
	sample->fp = user->FP;
	sample->stack_start = sample->sp & -(__u64)STACK_PAGE_BYTES;
	for (; at < pages * STACK_PAGE_BYTES && at < bytes; at += STACK_PAGE_BYTES)
		bpf_probe_read_user(sample->stack + at, STACK_PAGE_BYTES,
				    (const char *)sample->stack_start + at);
	sample->stack_bytes = at;
	sample->python.runtime = 0;
	walk_python(&sample->python, sample->head.pid, thread, task->thread.THREAD_POINTER);
	bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
}

/* Takes a stack sample. The context begins with the registers at the timer interrupt. */
SEC("perf_event")
int on_tick(struct pt_regs *interrupted)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const struct pt_regs *user = (const void *)bpf_task_pt_regs(task);
	__u32 thread = visible_id(task);
	__u32 kind = interrupted->PC == user->PC ? SAMPLE_IN_USER : SAMPLE_IN_KERNEL;
	__u64 bytes = stack_end(task, user->sp) - (user->sp & -(__u64)STACK_PAGE_BYTES);
	struct thread_state *state = state_of(task, thread);

	if (state)
		report_time_off(task, thread, state, 0);
	if (bytes <= MAX_STACK_PAGES / 8 * STACK_PAGE_BYTES)
		send_stack(task, thread, kind, user, bytes, MAX_STACK_PAGES / 8);
	else if (bytes <= MAX_STACK_PAGES / 4 * STACK_PAGE_BYTES)
		send_stack(task, thread, kind, user, bytes, MAX_STACK_PAGES / 4);
	else
		send_stack(task, thread, kind, user, bytes, MAX_STACK_PAGES);
	return 0;
}

/*
 * Runs when the thread leaves its CPU. If it goes to sleep, only its registers are noted: user
 * space reads its stack if the sleep lasts, and so the server does not pay for a copy.
 */
SEC("perf_event")
int on_switch(__attribute__((unused)) void *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const struct pt_regs *user = (const void *)bpf_task_pt_regs(task);
	__u32 thread = visible_id(task);
	struct thread_state *state = state_of(task, thread);

	if (!state)
		return 0;
	report_time_off(task, thread, state, 1);
	if (task->__state)
		state->sleep = (struct sleep){ .from_ns = bpf_ktime_get_ns(),
					       .waited_ns = task->sched_info.run_delay,
					       .pc = user->PC,
					       .sp = user->sp,
					       .fp = user->FP,
					       .argument = user->FIRST_ARGUMENT,
					       .thread_pointer = task->thread.THREAD_POINTER,
					       .is_stopped = task->__state & STOPPED_STATES };
	return 0;
}
