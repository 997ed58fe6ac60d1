/* Checks what --gpu needs. It only reads /proc, and stops no thread of the server. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "cupti/records.h"
#include "probe/doctor/checks.h"
#include "probe/inject/agent_image.h"
#include "probe/inject/agents.h"
#include "probe/inject/ptrace_inject.h"
#include "probe/inject/seccomp.h"
#include "probe/procfs.h"
#include "probe/server_file.h"

#define USE_RUN "start the server with 'ttft run --gpu'"
#define CUPTI_FILE "/libcupti.so."
#define OLDEST_CUPTI 12
#define NEWEST_CUPTI 13
#define YAMA_SCOPE "/proc/sys/kernel/yama/ptrace_scope"
#define YAMA_FORBIDS_ALL '3'
#define SAFE_POINT_TRIES 50
#define RETRY_US 10000

/* The first process that would get an agent, or that ttft may not inspect; or 0. */
static int find_worker(const struct target *target)
{
	FOR_EACH_ITEM (const struct target_process, process, &target->processes)
		if (agents_may_serve(target, process) &&
		    (procfs_has_mapped(process->pid, "/libcuda.so") ||
		     procfs_is_hidden(process->pid)))
			return process->pid;
	return 0;
}

/* The major version in the name of the libcupti that the process has loaded, or 0. */
static long cupti_major(int pid)
{
	char *maps = procfs_read(pid, "maps");
	const char *name = maps ? strstr(maps, CUPTI_FILE) : NULL;
	long major = name ? strtol(name + strlen(CUPTI_FILE), NULL, 10) : 0;

	free(maps);
	return major;
}

static enum verdict check_cupti(struct check *check, const struct target *target, int worker)
{
	if (!agent_is_built())
		return conclude(check, VERDICT_WARN,
				"run scripts/install-cupti.sh, and build ttft again",
				"this ttft was built without CUPTI's headers, so it has no --gpu");
	if (!target->root)
		return conclude(check, VERDICT_UNKNOWN, "name a server", "there is no server");
	if (!worker)
		return conclude(check, VERDICT_WARN,
				"leave out --gpu, or trace the host that has the GPUs",
				"no process of the server has loaded CUDA");
	if (procfs_is_hidden(worker))
		return conclude(check, VERDICT_UNKNOWN, "run ttft as root",
				"the server's libraries cannot be seen");

	long major = cupti_major(worker);

	if (!major)
		return conclude(
			check, VERDICT_UNKNOWN,
			"if --gpu finds none, install NVIDIA's nvidia-cuda-cupti beside the server's CUDA runtime",
			"pid %d has loaded CUDA but no libcupti, so --gpu would search for one",
			worker);
	if (major < OLDEST_CUPTI)
		return conclude(check, VERDICT_WARN, "run the server on CUDA 12.1 or later",
				"pid %d has loaded libcupti.so.%ld, which is too old", worker,
				major);
	/*
	 * The CUDA toolkit names the file by year, so a larger number is not necessarily too new.
	 */
	if (major > NEWEST_CUPTI)
		return conclude(check, VERDICT_UNKNOWN, "try --gpu, which supports CUDA 12.1 to 13",
				"pid %d has loaded libcupti.so.%ld", worker, major);
	return conclude(check, VERDICT_OK, NULL, "pid %d has loaded CUDA and libcupti.so.%ld",
			worker, major);
}

static bool yama_forbids_all(void)
{
	FILE *file = fopen(YAMA_SCOPE, "re");
	bool forbids = file && fgetc(file) == YAMA_FORBIDS_ALL;

	if (file)
		fclose(file);
	return forbids;
}

static bool status_has(int pid, const char *text)
{
	char *status = procfs_read(pid, "status");
	bool found = status && strstr(status, text);

	free(status);
	return found;
}

static bool comes_to_safe_point(int pid)
{
	for (int i = 0; i < SAFE_POINT_TRIES; i++, usleep(RETRY_US))
		if (ptrace_inject_has_waiting_thread(pid))
			return true;
	return false;
}

/* Why the agent could not be injected even if ptrace is allowed, or NULL. */
static const char *obstacle_in(int pid)
{
	if (!procfs_has_mapped(pid, "/libc.so.6") && !procfs_has_mapped(pid, "/libc-2."))
		return "does not use glibc";
	if (status_has(pid, SHADOW_STACK_STATUS))
		return "has a shadow stack";
	if (!server_file_exists(pid, "/proc/version"))
		return "has no /proc to load the GPU agent from";
	if (!comes_to_safe_point(pid))
		return "has no thread that waits in poll, select or sleep, where the GPU agent can be loaded safely";
	return NULL;
}

static enum verdict check_filter(struct check *check, int pid)
{
	if (seccomp_may_read_filters())
		return conclude(
			check, VERDICT_UNKNOWN,
			"try --gpu, which reads the filter first and gives up if the server could be killed",
			"pid %d has a seccomp filter, which doctor cannot read without stopping a thread",
			pid);
	return conclude(check, VERDICT_WARN,
			"give ttft CAP_SYS_ADMIN and no seccomp filter of its own, or " USE_RUN,
			"pid %d has a seccomp filter that ttft may not read", pid);
}

static enum verdict check_ptrace(struct check *check, int pid)
{
	struct utsname system;

	uname(&system);
	if (pid && procfs_find_memfd(pid, AGENT_MEMORY_NAME) >= 0)
		return conclude(check, VERDICT_OK, NULL,
				"not needed, since pid %d already has the GPU agent", pid);
	if (strcmp(system.machine, "x86_64") != 0)
		return conclude(
			check, VERDICT_WARN, USE_RUN,
			"loading the GPU agent into a running server is x86-64 only, and this is %s",
			system.machine);
	if (!ptrace_inject_can_see_waits())
		return conclude(
			check, VERDICT_WARN, USE_RUN,
			"this kernel has no /proc/PID/syscall, as under gVisor, so no thread is known to be safe to load the GPU agent in");
	if (yama_forbids_all())
		return conclude(
			check, VERDICT_WARN, USE_RUN,
			"kernel.yama.ptrace_scope is 3, which forbids ptrace even for root");
	if (!pid)
		return conclude(
			check, VERDICT_UNKNOWN, "name a server that uses CUDA",
			"only --gpu needs ptrace, and there is no process to load the GPU agent into");
	if (!ptrace_inject_is_allowed(pid) || procfs_hides_descriptors(pid))
		return conclude(
			check, VERDICT_WARN,
			"run ttft as root, or give it CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH",
			"ptrace is refused for pid %d", pid);
	if (!status_has(pid, "\nTracerPid:\t0\n"))
		return conclude(check, VERDICT_WARN, "detach the debugger, or " USE_RUN,
				"a debugger is attached to pid %d", pid);

	const char *obstacle = obstacle_in(pid);

	if (obstacle)
		return conclude(check, VERDICT_WARN, USE_RUN, "pid %d %s", pid, obstacle);
	if (seccomp_is_filtered(pid))
		return check_filter(check, pid);
	return conclude(
		check, VERDICT_OK, NULL,
		"ptrace is allowed, and pid %d has a waiting thread that can load the GPU agent",
		pid);
}

void check_gpu(struct checkup *checkup, const struct target *target)
{
	int worker = find_worker(target);

	check_cupti(check_begin(checkup, "cupti"), target, worker);
	check_ptrace(check_begin(checkup, "ptrace"), worker);
}
