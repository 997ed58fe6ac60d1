/* Picks a waiting thread, and builds the signal frame that makes it call a function. */
#include "probe/inject/ptrace_inject.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "probe/procfs.h"

/* gVisor has no such file, for any process. */
bool ptrace_inject_can_see_waits(void)
{
	return !access("/proc/self/syscall", F_OK);
}

/* Reading /proc/PID/syscall needs the same permission as ptrace. */
bool ptrace_inject_is_allowed(int pid)
{
	char *call = procfs_read(pid, "syscall");
	bool is_allowed = call && *call;

	free(call);
	return is_allowed;
}

#if defined(__x86_64__)
#include <cpuid.h>
#include <dirent.h>
#include <elf.h>
#include <linux/audit.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "probe/inject/seccomp.h"

#define RED_ZONE_BYTES 128
#define SYSCALL_INSTRUCTION_BYTES 2
/* dlopen() takes a few tens of KiB. */
#define MIN_STACK_BYTES (96 * KIB)
#define STACK_LIMIT "Max stack size"
#define MAX_XSAVE_BYTES (32 * KIB)
#define XSAVE_AT_SW_BYTES 464 /* offset of struct _fpx_sw_bytes, which describes the state */
#define XSAVE_AT_FEATURES 512
#define XSAVE_MIN_BYTES 576
#define TILE_DATA 18 /* AMX state; a thread has room for it only after using it */
#define UC_STATE_AND_STRICT_SS 7
#define DIRECTION_AND_TRAP_FLAGS 0x500

/* The kernel's internal results for an interrupted system call. */
enum { ERESTARTSYS = 512, ERESTART_RESTARTBLOCK = 516 };

/* How good a thread is to inject into. The higher the better. */
enum rating { NOT_WAITING, MAIN_THREAD, TIMEOUT_RESTARTS, WAIT_UNCHANGED };

/* The kernel's rt_sigframe, followed by the data that it and the call point to. */
/* NOLINTNEXTLINE(clang-analyzer-optin.*): the order is the kernel's */
struct frame {
	uint64_t padding; /* a function starts with its return address 8 past a multiple of 16 */
	uint64_t return_address;
	ucontext_t context;
	char text[64];
	_Alignas(64) char state[MAX_XSAVE_BYTES + FP_XSTATE_MAGIC2_SIZE];
};

/*
 * The system calls in which a thread is safe to use. The wait is repeated after the injected call,
 * so the best ones are those whose timeout does not start over.
 */
static const struct {
	long number;
	/*
	 * The index of the argument with the timeout in ms; 0 if the kernel keeps the time left; -1
	 * if the timeout always starts over.
	 */
	int timeout_argument;
} waits[] = {
	{ SYS_epoll_wait, 3 }, { SYS_epoll_pwait, 3 },	    { SYS_poll, 2 },
	{ SYS_ppoll, 0 },      { SYS_select, 0 },	    { SYS_pselect6, 0 },
	{ SYS_nanosleep, -1 }, { SYS_clock_nanosleep, -1 },
};

/* Every system call needed to return from the injected call, load the agent and run it. */
/* clang-format off */
static const int needed_calls[] = {
	SYS_rt_sigreturn, SYS_memfd_create, SYS_openat, SYS_read, SYS_pread64, SYS_fstat,
	SYS_newfstatat, SYS_close, SYS_lseek, SYS_fcntl, SYS_ftruncate, SYS_mmap, SYS_munmap,
	SYS_mprotect, SYS_madvise, SYS_brk, SYS_rt_sigprocmask, SYS_rt_sigaction, SYS_clone,
	SYS_clone3, SYS_set_robust_list, SYS_rseq, SYS_prctl, SYS_futex, SYS_gettid,
	SYS_clock_nanosleep, SYS_pause,
};
/* clang-format on */

static int wait_index(long number)
{
	for (size_t i = 0; i < ARRAY_SIZE(waits); i++)
		if (waits[i].number == number)
			return (int)i;
	return -1;
}

static char *read_thread_file(int pid, int thread, const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "task/%d/%s", thread, name);
	return procfs_read(pid, path);
}

/*
 * Rates a thread from /proc, without stopping it. The main thread is the last choice, because a
 * signal that arrived during the injected call would fail to end its wait.
 */
static enum rating rate_thread(int pid, int thread)
{
	char *text = read_thread_file(pid, thread, "syscall"), *at = text;
	long number = text ? strtol(text, &at, 10) : -1;
	int index = at != text ? wait_index(number) : -1, timeout_ms = 0;
	int argument = index < 0 ? 0 : waits[index].timeout_argument;

	for (int i = 0; argument > 0 && i <= argument; i++)
		timeout_ms = (int)strtoull(at, &at, 16);
	free(text);
	if (index < 0)
		return NOT_WAITING;
	if (thread == pid)
		return MAIN_THREAD;
	return !argument || timeout_ms < 0 ? WAIT_UNCHANGED : TIMEOUT_RESTARTS;
}

/* The main thread's stack grows as it is used, up to its limit. */
static uint64_t main_stack_floor(int pid, const struct mapping *stack)
{
	char *limits = procfs_read(pid, "limits"), *end;
	const char *line = limits ? strstr(limits, STACK_LIMIT) : NULL;
	uint64_t floor = stack->start;

	if (line) {
		uint64_t bytes = strtoull(line + strlen(STACK_LIMIT), &end, 10);

		floor = end == line + strlen(STACK_LIMIT) ? 0 : stack->end - MIN(bytes, stack->end);
	}
	free(limits);
	return floor;
}

/*
 * A thread other than the main one has its control block at the top of its stack. Any other stack
 * belongs to a coroutine and may be tiny, so it is refused.
 */
static bool has_stack_room(int pid, const struct user_regs_struct *registers)
{
	char *maps = procfs_read(pid, "maps"), *rest = maps;
	uint64_t top = registers->rsp, floor = top;
	struct mapping stack;

	while (mapping_next(&rest, &stack)) {
		if (top < stack.start || top >= stack.end)
			continue;
		if (!strcmp(stack.path, "[stack]"))
			floor = main_stack_floor(pid, &stack);
		else if (top < registers->fs_base && registers->fs_base < stack.end)
			floor = stack.start;
	}
	free(maps);
	return top >= floor + MIN_STACK_BYTES;
}

/*
 * The poke makes the stack grow. Writing to /proc/PID/mem would too, but for another user's process
 * that needs CAP_DAC_OVERRIDE.
 */
static bool write_memory(int thread, uint64_t address, void *data, size_t size)
{
	struct iovec ours = { data, size }, theirs = { (void *)address, size };

	return !ptrace(PTRACE_POKEDATA, thread, address, 0L) &&
	       process_vm_writev(thread, &ours, 1, &theirs, 1, 0) == (ssize_t)size;
}

static int check_guards(int pid, int thread)
{
	char *status = read_thread_file(pid, thread, "status");
	int error = status ? 0 : -EAGAIN;

	if (status && strstr(status, SHADOW_STACK_STATUS))
		error = -ENOTSUP;
	else if (seccomp_is_filtered(thread) &&
		 !seccomp_tolerates(thread, AUDIT_ARCH_X86_64, needed_calls,
				    ARRAY_SIZE(needed_calls)))
		error = -EACCES;
	free(status);
	return error;
}

/* Saves the XSAVE state in a signal frame's format. Returns its size, or 0 on failure. */
static size_t save_vector_state(int thread, char *state)
{
	struct iovec all = { state, MAX_XSAVE_BYTES };
	uint32_t magic = FP_XSTATE_MAGIC2, size = XSAVE_MIN_BYTES, bytes, offset, unused;
	uint64_t enabled, in_use;

	if (ptrace(PTRACE_GETREGSET, thread, NT_X86_XSTATE, &all) || all.iov_len == MAX_XSAVE_BYTES)
		return 0;
	memcpy(&enabled, state + XSAVE_AT_SW_BYTES, sizeof(enabled));
	memcpy(&in_use, state + XSAVE_AT_FEATURES, sizeof(in_use));
	if (!(in_use >> TILE_DATA & 1))
		enabled &= ~(UINT64_C(1) << TILE_DATA);
	for (int feature = 2; feature < 63; feature++)
		if (enabled >> feature & 1 &&
		    __get_cpuid_count(0xd, feature, &bytes, &offset, &unused, &unused))
			size = MAX(size, offset + bytes);
	if (size > all.iov_len)
		return 0;

	struct _fpx_sw_bytes sw_bytes = { FP_XSTATE_MAGIC1, size + sizeof(magic), enabled, size };

	memcpy(state + XSAVE_AT_SW_BYTES, &sw_bytes, sizeof(sw_bytes));
	/*
	 * Some kernels expect the magic number after the size stated above, and others after the
	 * thread's full state.
	 */
	memcpy(state + size, &magic, sizeof(magic));
	memcpy(state + all.iov_len, &magic, sizeof(magic));
	return all.iov_len + sizeof(magic);
}

/* Saves the registers so that the thread repeats its system call when they are restored. */
static void save_registers(const struct user_regs_struct *from, ucontext_t *context)
{
	const unsigned long long saved[] = {
		[REG_R8] = from->r8,
		[REG_R9] = from->r9,
		[REG_R10] = from->r10,
		[REG_R11] = from->r11,
		[REG_R12] = from->r12,
		[REG_R13] = from->r13,
		[REG_R14] = from->r14,
		[REG_R15] = from->r15,
		[REG_RDI] = from->rdi,
		[REG_RSI] = from->rsi,
		[REG_RBP] = from->rbp,
		[REG_RBX] = from->rbx,
		[REG_RDX] = from->rdx,
		[REG_RAX] = from->orig_rax,
		[REG_RCX] = from->rcx,
		[REG_RSP] = from->rsp,
		[REG_RIP] = from->rip - SYSCALL_INSTRUCTION_BYTES,
		[REG_EFL] = from->eflags,
		[REG_CSGSFS] = from->cs | from->ss << 48,
	};

	memcpy(context->uc_mcontext.gregs, saved, sizeof(saved));
	context->uc_flags = UC_STATE_AND_STRICT_SS;
	/* Zeros would remove the thread's alternate signal stack. Invalid flags leave it as is. */
	context->uc_stack.ss_flags = SS_ONSTACK | SS_DISABLE;
}

static bool is_interrupted_wait(const struct user_regs_struct *registers)
{
	long error = -(long)registers->rax;

	return wait_index((long)registers->orig_rax) >= 0 &&
	       (error == EINTR || (error >= ERESTARTSYS && error <= ERESTART_RESTARTBLOCK));
}

struct call {
	const struct library *libc;
	uint64_t function, sigreturn_code, number;
	const char *text;
};

static int start_call(int pid, int thread, const struct call *call)
{
	static struct frame frame;
	struct user_regs_struct registers;

	if (ptrace(PTRACE_GETREGS, thread, NULL, &registers) || !is_interrupted_wait(&registers) ||
	    !library_holds_code(call->libc, registers.rip) || !has_stack_room(pid, &registers))
		return -EAGAIN;
	memset(&frame, 0, sizeof(frame));

	int error = check_guards(pid, thread);
	size_t state_bytes = save_vector_state(thread, frame.state);
	size_t size = offsetof(struct frame, state) + state_bytes;
	uint64_t base = (registers.rsp - RED_ZONE_BYTES - size) & ~(uint64_t)63;

	if (error || !state_bytes ||
	    ptrace(PTRACE_GETSIGMASK, thread, sizeof(uint64_t), &frame.context.uc_sigmask))
		return error ?: -ENOTSUP;
	frame.return_address = call->sigreturn_code;
	save_registers(&registers, &frame.context);
	frame.context.uc_mcontext.fpregs = (void *)(base + offsetof(struct frame, state));
	snprintf(frame.text, sizeof(frame.text), "%s", call->text);
	if (!write_memory(thread, base, &frame, size))
		return -EPERM;
	registers.rip = call->function;
	registers.rsp = base + offsetof(struct frame, return_address);
	registers.rdi = base + offsetof(struct frame, text);
	registers.rsi = call->number;
	registers.rax = 0;
	registers.orig_rax = -1; /* or the kernel would restart the wait at the new address */
	registers.eflags &= ~DIRECTION_AND_TRAP_FLAGS;
	return ptrace(PTRACE_SETREGS, thread, NULL, &registers) ? -EAGAIN : 0;
}

static int try_thread(int pid, int thread, const struct call *call)
{
	int status, error = -EAGAIN;

	/*
	 * Give up before stopping the thread. Once stopped, it would resume its wait as
	 * restart_syscall, in which nothing can be injected later.
	 */
	if (seccomp_is_filtered(thread) && !seccomp_may_read_filters())
		return -EACCES;
	if (ptrace(PTRACE_SEIZE, thread, NULL, NULL))
		return errno == ESRCH ? -EAGAIN : -EPERM;
	if (ptrace(PTRACE_INTERRUPT, thread, NULL, NULL) || waitpid(thread, &status, __WALL) < 0 ||
	    !WIFSTOPPED(status))
		return -EAGAIN;

	/* The thread may have stopped for a signal instead, which must still be delivered. */
	bool for_signal = status >> 16 != PTRACE_EVENT_STOP;

	if (!for_signal && WSTOPSIG(status) == SIGTRAP)
		error = start_call(pid, thread, call);
	ptrace(PTRACE_DETACH, thread, NULL, for_signal ? WSTOPSIG(status) : 0);
	return error;
}

/* Tries each thread with that rating. If call is NULL, only checks that such a thread exists. */
static int try_threads(int pid, enum rating rating, const struct call *call)
{
	char path[64];
	int error = -EAGAIN;

	snprintf(path, sizeof(path), "/proc/%d/task", pid);

	DIR *folder = opendir(path);

	for (const struct dirent *entry; folder && error == -EAGAIN && (entry = readdir(folder));) {
		int thread = (int)strtol(entry->d_name, NULL, 10);

		if (thread && rate_thread(pid, thread) == rating)
			error = call ? try_thread(pid, thread, call) : 0;
	}
	if (folder)
		closedir(folder);
	return error;
}

bool ptrace_inject_has_waiting_thread(int pid)
{
	return !try_threads(pid, WAIT_UNCHANGED, NULL) ||
	       !try_threads(pid, TIMEOUT_RESTARTS, NULL) || !try_threads(pid, MAIN_THREAD, NULL);
}

int ptrace_inject(int pid, const struct library *libc, uint64_t function, const char *text,
		  uint64_t number)
{
	/* mov $SYS_rt_sigreturn, %rax; syscall: where glibc's signal handlers return to. */
	static const unsigned char sigreturn_code[] = {
		0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05
	};
	const struct call call = { libc, function,
				   library_find_code(libc, sigreturn_code, sizeof(sigreturn_code)),
				   number, text };
	int error = ptrace_inject_is_allowed(pid) ? -EAGAIN : -EPERM;

	if (!call.function || !call.sigreturn_code)
		return -ENOTSUP;
	for (enum rating rating = WAIT_UNCHANGED; rating && error == -EAGAIN; rating--)
		error = try_threads(pid, rating, &call);
	return error;
}
#else
bool ptrace_inject_has_waiting_thread(int pid)
{
	(void)pid;
	return false;
}

int ptrace_inject(int pid, const struct library *libc, uint64_t function, const char *text,
		  uint64_t number)
{
	(void)pid, (void)libc, (void)function, (void)text, (void)number;
	return -ENOTSUP;
}
#endif
