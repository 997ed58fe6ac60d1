/* A small interpreter for the classic BPF of seccomp filters. */
#include "probe/inject/seccomp.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include "probe/capability.h"
#include "probe/procfs.h"

#define MODE_LINE "\nSeccomp:\t"

bool seccomp_is_filtered(int thread)
{
	char *status = procfs_read(thread, "status");
	const char *line = status ? strstr(status, MODE_LINE) : NULL;
	bool is_filtered = line && line[strlen(MODE_LINE)] != '0';

	free(status);
	return is_filtered;
}

bool seccomp_may_read_filters(void)
{
	return capability_is_held(CAP_SYS_ADMIN) && !seccomp_is_filtered(getpid());
}

static bool jumps(uint16_t code, uint32_t value, uint32_t operand)
{
	switch (BPF_OP(code)) {
	case BPF_JEQ:
		return value == operand;
	case BPF_JGT:
		return value > operand;
	case BPF_JGE:
		return value >= operand;
	default:
		return value & operand;
	}
}

/* Runs the instructions that libseccomp generates. Any other is assumed to kill the process. */
static uint32_t verdict(const struct sock_filter *program, long length,
			const struct seccomp_data *call)
{
	uint32_t value = 0;

	for (long at = 0; at < length; at++) {
		const struct sock_filter *next = &program[at];

		if (next->code == (BPF_RET | BPF_K))
			return next->k;
		if (next->code == (BPF_LD | BPF_W | BPF_ABS) &&
		    next->k <= sizeof(*call) - sizeof(value))
			memcpy(&value, (const char *)call + next->k, sizeof(value));
		else if (next->code == (BPF_ALU | BPF_AND | BPF_K))
			value &= next->k;
		else if (next->code == (BPF_JMP | BPF_JA))
			at += next->k;
		else if (BPF_CLASS(next->code) == BPF_JMP && BPF_SRC(next->code) == BPF_K)
			at += jumps(next->code, value, next->k) ? next->jt : next->jf;
		else
			break;
	}
	return SECCOMP_RET_KILL_PROCESS;
}

static bool is_tolerated(uint32_t action, bool may_fail)
{
	action &= SECCOMP_RET_ACTION_FULL;
	return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG ||
	       (action == SECCOMP_RET_ERRNO && may_fail);
}

bool seccomp_tolerates(int thread, uint32_t architecture, const int *calls, size_t count)
{
	static struct sock_filter program[BPF_MAXINSNS];

	for (long index = 0;; index++) {
		long length = ptrace(PTRACE_SECCOMP_GET_FILTER, thread, index, program);

		if (length < 0)
			return errno == ENOENT && index;
		for (size_t i = 0; i < count; i++) {
			struct seccomp_data call = { calls[i], architecture };

			if (!is_tolerated(verdict(program, length, &call), i))
				return false;
		}
	}
}
