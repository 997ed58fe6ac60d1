/* Reads the files in /proc/PID/task/TID. */
#include "probe/profile/threads.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "probe/procfs.h"

static char *read_file(uint32_t pid, uint32_t thread, const char *name)
{
	char path[48];

	snprintf(path, sizeof(path), "task/%u/%s", thread, name);
	return procfs_read((int)pid, path);
}

bool thread_read_times(uint32_t pid, uint32_t thread, struct thread_times *times)
{
	char *text = read_file(pid, thread, "schedstat"), *at;

	if (!text)
		return false;
	times->ran_ns = strtoll(text, &at, 10);
	times->waited_ns = strtoull(at, &at, 10);
	times->runs = strtoull(at, &at, 10);
	free(text);
	return true;
}

/* The file is "TID (NAME) STATE PARENT ...", and a name can hold any character. */
static bool read_name(uint32_t pid, uint32_t thread, char name[TASK_NAME_BYTES], uint32_t *parent)
{
	char *text = read_file(pid, thread, "stat");
	const char *from = text ? strchr(text, '(') : NULL,
		   *until = from ? strrchr(from, ')') : NULL;
	bool is_whole = until && strlen(until) > strlen(") S ");

	if (is_whole) {
		text_copy(name, TASK_NAME_BYTES, from + 1, until - from - 1);
		*parent = strtoul(until + strlen(") S "), NULL, 10);
	}
	free(text);
	return is_whole;
}

bool thread_describe(uint32_t pid, uint32_t thread, struct sample *sample)
{
	*sample = (struct sample){ clock_now_ns(), .kind = SAMPLE_WOKEN, .pid = pid,
				   .thread = thread };
	return read_name(pid, thread, sample->thread_name, &sample->parent) &&
	       read_name(pid, pid, sample->process_name, &sample->parent);
}

/* The file is "running", or a system call's number, its arguments if it has any, sp and pc. */
static bool read_registers(uint32_t pid, uint32_t thread, struct sleep *sleep)
{
	char *text = read_file(pid, thread, "syscall"), *at = text ? strchr(text, ' ') : NULL;

	for (int count = 0; at && *at == ' ' && count < 8; count++) {
		sleep->sp = sleep->pc;
		sleep->pc = strtoull(at + 1, &at, 16);
		sleep->argument = count ? sleep->argument : sleep->pc;
	}
	free(text);
	return sleep->sp;
}

void thread_read_state(uint32_t thread, struct thread_state *state)
{
	struct thread_times times = {};
	struct sleep sleep = { clock_now_ns() };
	size_t unused;

	thread_read_times(state->pid, thread, &times);
	state->waited_ns = sleep.waited_ns = times.waited_ns;
	state->runs = times.runs;
	/* glibc keeps this list in the thread's control block, so it can stand for the pointer. */
	syscall(SYS_get_robust_list, thread, &sleep.thread_pointer, &unused);
	if (read_registers(state->pid, thread, &sleep))
		state->sleep = sleep;
}
