/* Checks the kernel and ttft's privileges. Probes are really loaded, but trace only ttft itself. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "probe/attach/tracer.h"
#include "probe/capability.h"
#include "probe/doctor/checks.h"
#include "probe/libraries.h"
#include "probe/procfs.h"
#include "probe/profile/cfi.h"
#include "probe/profile/sampler.h"

#define LOCKDOWN "/sys/kernel/security/lockdown"
#define HOST_USER_NAMESPACE 0xeffffffdU
#define OLDEST_MAJOR 5
#define OLDEST_MINOR 15
#define TRIAL_RING_BYTES (64 * KIB)
#define FIX_FIRST "fix what failed above, and run 'ttft doctor' again"

static const struct {
	unsigned int number;
	const char *name;
} capabilities[] = {
	{ CAP_BPF, "BPF" },
	{ CAP_PERFMON, "PERFMON" },
	{ CAP_SYS_PTRACE, "SYS_PTRACE" },
	{ CAP_DAC_READ_SEARCH, "DAC_READ_SEARCH" },
	{ CAP_SYS_ADMIN, "SYS_ADMIN" },
};

/* An old kernel is only a warning, because distributions backport BPF features. */
static void check_kernel(struct check *check)
{
	struct utsname system;
	char *rest;

	uname(&system);

	long major = strtol(system.release, &rest, 10), minor = strtol(rest + !!*rest, NULL, 10);

	if (major > OLDEST_MAJOR || (major == OLDEST_MAJOR && minor >= OLDEST_MINOR))
		conclude(check, VERDICT_OK, NULL, "Linux %s on %s", system.release, system.machine);
	else
		conclude(check, VERDICT_WARN, "if the probes do not load, boot a later kernel",
			 "Linux %s on %s is older than %d.%d", system.release, system.machine,
			 OLDEST_MAJOR, OLDEST_MINOR);
}

static enum verdict check_btf(struct check *check)
{
	if (!access(KERNEL_BTF, R_OK))
		return conclude(check, VERDICT_OK, NULL, KERNEL_BTF);
	if (tracer_kernel_lacks_bpf())
		return conclude(check, VERDICT_FAIL, NO_BPF_HINT, NO_BPF);
	return conclude(check, VERDICT_FAIL,
			"use a kernel built with CONFIG_DEBUG_INFO_BTF, or mount the host's /sys",
			"there is no BTF at " KERNEL_BTF);
}

static enum verdict check_proc(struct check *check)
{
	if (procfs_is_own())
		return conclude(check, VERDICT_OK, NULL, "/proc belongs to ttft's pid namespace");
	return conclude(check, VERDICT_FAIL, "mount a new /proc (unshare --mount-proc)",
			"/proc belongs to another pid namespace than ttft's");
}

static enum verdict check_privileges(struct check *check)
{
	uint32_t users = procfs_namespace(getpid(), "user");
	char held[128] = "";
	size_t used = 0;

	if (users && users != HOST_USER_NAMESPACE)
		return conclude(
			check, VERDICT_FAIL,
			"run ttft on the host, or in a container with no user namespace",
			"ttft is in a user namespace, whose capabilities do not count for BPF");
	for (size_t i = 0; i < ARRAY_SIZE(capabilities); i++)
		if (capability_is_held(capabilities[i].number))
			used += snprintf(held + used, sizeof(held) - used, " %s",
					 capabilities[i].name);
	if (capability_is_held(CAP_SYS_ADMIN) ||
	    (capability_is_held(CAP_BPF) && capability_is_held(CAP_PERFMON)))
		return conclude(check, VERDICT_OK, NULL, "uid %u, with%s", geteuid(), held);
	return conclude(
		check, VERDICT_FAIL, "run ttft with sudo, or give it CAP_BPF and CAP_PERFMON",
		"uid %u, with%s, may not use BPF", geteuid(), used ? held : " no capability");
}

/* The file lists the modes, with brackets around the one in force. */
static void check_lockdown(struct check *check, bool probes_load)
{
	FILE *file = fopen(LOCKDOWN, "re");
	char mode[32] = "";

	if (file) {
		char line[128] = "";
		const char *start = fgets(line, sizeof(line), file) ? strchr(line, '[') : NULL;

		if (start)
			snprintf(mode, sizeof(mode), "%.*s", (int)strcspn(start + 1, "]"),
				 start + 1);
		fclose(file);
	}
	if (!strcmp(mode, "confidentiality"))
		conclude(check, VERDICT_FAIL, "boot with lockdown=integrity",
			 "confidentiality mode, in which BPF may not read kernel memory");
	else if (*mode)
		conclude(check, VERDICT_OK, NULL, "%s", mode);
	else if (probes_load)
		conclude(check, VERDICT_OK, NULL,
			 "the mode is not visible, but the BPF programs load");
	else
		conclude(check, VERDICT_UNKNOWN, "read that file on the host",
			 "there is no " LOCKDOWN " here");
}

/* Returns the loaded tracer, which traces no process, or NULL. */
static struct tracer *check_probes(struct check *check, bool may_try)
{
	const struct tracer_options options = { .ring_bytes = TRIAL_RING_BYTES };
	struct tracer *tracer = NULL;
	int error = may_try ? tracer_check() ?: tracer_start(&options, &tracer) : 0;
	bool is_forbidden = error == -EPERM || error == -ENOSYS;

	if (!may_try)
		conclude(check, VERDICT_UNKNOWN, FIX_FIRST, "not tried");
	else if (!error)
		conclude(check, VERDICT_OK, NULL, "the BPF programs load, and use '%s' probes",
			 tracer_probes(tracer));
	else if (is_forbidden && prctl(PR_GET_SECCOMP) > 0)
		conclude(check, VERDICT_FAIL,
			 "allow bpf() in the seccomp filter, or run ttft on the host",
			 "BPF is not allowed, and ttft is under a seccomp filter");
	else
		conclude(
			check, VERDICT_FAIL,
			"run 'ttft attach --verbose' for the reason, and look in the audit log for SELinux or AppArmor",
			"the kernel refused the BPF programs: %s", strerror(-error));
	return tracer;
}

/* The function on which the trial uprobe is set. */
static __attribute__((noinline)) void never_called(void)
{
	abort();
}

static bool can_probe_self(struct tracer *tracer)
{
	char *maps = procfs_read(getpid(), "maps"), *rest = maps;
	uint64_t address = (uintptr_t)never_called;
	int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	struct bpf_link *link = NULL;
	struct mapping code;

	while (fd >= 0 && mapping_next(&rest, &code))
		if (address >= code.start && address < code.end)
			link = tracer_probe(tracer, getpid(), fd,
					    address - code.start + code.offset, 0,
					    &(struct uprobe_spec){});
	tracer_unprobe(link);
	if (fd >= 0)
		close(fd);
	free(maps);
	return link;
}

static enum verdict check_uprobes(struct check *check, struct tracer *tracer)
{
	if (!tracer)
		return conclude(check, VERDICT_UNKNOWN, FIX_FIRST, "not tried");
	if (can_probe_self(tracer))
		return conclude(check, VERDICT_OK, NULL, "uprobes can be set");
	return conclude(
		check, VERDICT_WARN,
		capability_is_held(CAP_SYS_ADMIN) ?
			"use a kernel with CONFIG_UPROBE_EVENTS, and allow perf_event_open() in any seccomp filter" :
			"give ttft CAP_SYS_ADMIN",
		"uprobes are refused; TLS and some engines need them");
}

static void check_profile(struct check *check, bool may_try)
{
	struct target self = { getpid() };
	struct sampler *sampler = NULL;

	if (!may_try) {
		conclude(check, VERDICT_UNKNOWN, FIX_FIRST, "not tried");
		return;
	}
	buffer_append(&self.processes, &(struct target_process){ self.root },
		      sizeof(struct target_process));

	int error = sampler_start(&sampler) ?: sampler_follow(sampler, &self);

	sampler_free(sampler);
	target_free(&self);
	if (error)
		conclude(check, VERDICT_WARN,
			 "run ttft as root, and allow perf_event_open() in any seccomp filter",
			 "perf events are refused: %s", strerror(-error));
	else if (!cfi_load())
		conclude(check, VERDICT_WARN,
			 "install libdw1, and use a ttft that does not link libelf statically",
			 "libdw cannot be used, so stacks stop at code with no frame pointers");
	else
		conclude(check, VERDICT_OK, NULL, "perf events open, and libdw loads");
}

struct host check_host(struct checkup *checkup)
{
	struct host host = {};

	check_kernel(check_begin(checkup, "kernel"));
	check_btf(check_begin(checkup, "btf"));
	host.has_own_proc = check_proc(check_begin(checkup, "proc")) == VERDICT_OK;
	check_privileges(check_begin(checkup, "privileges"));

	bool may_try = checkup_passes(checkup);
	struct check *lockdown = check_begin(checkup, "lockdown");
	struct tracer *tracer = check_probes(check_begin(checkup, "probes"), may_try);

	check_lockdown(lockdown, tracer);
	host.uprobes = check_uprobes(check_begin(checkup, "uprobes"), tracer);
	check_profile(check_begin(checkup, "profile"), tracer);
	tracer_free(tracer);
	return host;
}
