/* Loads the socket programs through their skeleton, and reads and writes their maps. */
#include "probe/attach/tracer.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "probe/capability.h"
#include "probe/procfs.h"
#include "sockets.skel.h"

#define HOST_PID_NAMESPACE 0xeffffffcU

#define MAP_FD(tracer, name) bpf_map__fd((tracer)->bpf->maps.name)

struct tracer {
	struct tracer_options options;
	bool uses_sys_exit;
	struct sockets_bpf *bpf;
	struct probe_counters counted;
	uint32_t mute_count;
};

/* Calling bpf() would not tell: without CAP_SYS_ADMIN, gVisor answers that it is not permitted. */
bool tracer_kernel_lacks_bpf(void)
{
	return access(KERNEL_BTF, R_OK) && !access("/proc/sys/kernel", F_OK) &&
	       access("/proc/sys/kernel/unprivileged_bpf_disabled", F_OK);
}

int tracer_check(void)
{
	if (tracer_kernel_lacks_bpf())
		return log_error(-ENOSYS, NO_BPF "; " NO_BPF_HINT);
	if (!capability_is_held(CAP_SYS_ADMIN) &&
	    !(capability_is_held(CAP_BPF) && capability_is_held(CAP_PERFMON)))
		return log_error(-EPERM,
				 "BPF needs root, or CAP_BPF and CAP_PERFMON; run ttft with sudo");
	if (access(KERNEL_BTF, R_OK))
		return log_error(-ENOENT,
				 "this kernel has no BTF at " KERNEL_BTF "; use a kernel built "
				 "with CONFIG_DEBUG_INFO_BTF, or mount the host's /sys");
	if (!procfs_is_own())
		return log_error(-ENOENT,
				 "/proc belongs to another pid namespace than ttft's; mount a "
				 "new one (unshare --mount-proc)");
	return 0;
}

static bool kernel_has_socket_tracepoints(void)
{
	struct btf *btf = btf__load_vmlinux_btf();
	bool found = btf && btf__find_by_name_kind(btf, "btf_trace_sock_send_length",
						   BTF_KIND_TYPEDEF) > 0;

	btf__free(btf);
	return found;
}

static int configure(struct tracer *tracer)
{
	struct sockets_bpf *bpf = tracer->bpf;
	uint32_t pid_namespace = procfs_namespace(getpid(), "pid");
	struct timespec tick;

	clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
	bpf->rodata->settings = (struct probe_settings){
		.pid_namespace = pid_namespace == HOST_PID_NAMESPACE ? 0 : pid_namespace,
		.wake_bytes = tracer->options.ring_bytes / 4,
		.tick_ns = tick.tv_nsec,
	};
	tracer->uses_sys_exit = tracer->options.force_sys_exit || !kernel_has_socket_tracepoints();
	bpf_program__set_autoload(bpf->progs.on_sys_exit, tracer->uses_sys_exit);
	bpf_program__set_autoload(bpf->progs.on_send, !tracer->uses_sys_exit);
	bpf_program__set_autoload(bpf->progs.on_receive, !tracer->uses_sys_exit);
	return bpf_map__set_max_entries(bpf->maps.ring, tracer->options.ring_bytes);
}

/* Attaches the tracepoints too. libbpf skips the uprobe programs, which name no function. */
static int load(struct tracer *tracer)
{
	tracer->bpf = sockets_bpf__open();
	if (!tracer->bpf)
		return -errno;

	/* Not sockets_bpf__load(), which would keep the settings map mapped in the helper. */
	int error = configure(tracer) ?: bpf_object__load(tracer->bpf->obj);

	return error ?: sockets_bpf__attach(tracer->bpf);
}

static int print_libbpf(enum libbpf_print_level level, const char *format, va_list arguments)
{
	return level == LIBBPF_DEBUG ? 0 : vfprintf(stderr, format, arguments);
}

int tracer_start(const struct tracer_options *options, struct tracer **tracer)
{
	struct tracer *new = xzalloc(sizeof(*new));

	new->options = *options;
	libbpf_set_print(options->verbose ? print_libbpf : NULL);

	int error = load(new);

	if (!error) {
		*tracer = new;
		return 0;
	}
	tracer_free(new);
	if (error == -EPERM || error == -ENOSYS)
		return log_error(error,
				 "BPF is not allowed here (blocked by a container, seccomp or "
				 "lockdown); run ttft as root on the host");
	return log_error(error,
			 "the kernel refused the probes: %s; ttft needs Linux 5.15 or later, and "
			 "--verbose shows the reason",
			 strerror(-error));
}

void tracer_free(struct tracer *tracer)
{
	if (!tracer)
		return;
	sockets_bpf__destroy(tracer->bpf);
	free(tracer);
}

const char *tracer_probes(const struct tracer *tracer)
{
	return tracer->uses_sys_exit ? "sys_exit" : "tracepoint";
}

static enum process_role role_of(const struct target *target, const struct target_process *process)
{
	if (process->kind == PROCESS_BACK_END)
		return target->engine->steps_on_main_thread ? ROLE_STEPS : ROLE_NONE;
	return process->kind || process->has_back_end ? ROLE_FRONT_END : ROLE_NONE;
}

static void set_hint(int hints, uint32_t key)
{
	bpf_map_update_elem(hints, &(uint32_t){ HINT_OF(key) }, &(uint64_t){ true }, BPF_ANY);
}

void tracer_follow(struct tracer *tracer, const struct target *target)
{
	const struct port_key *ports = (const struct port_key *)target->ports.data;

	/* Ports first, so that no request is read whose arrival was not traced. */
	for (size_t i = 0; i < target->ports.size / sizeof(*ports); i++) {
		set_hint(MAP_FD(tracer, port_hints), ports[i].port);
		bpf_map_update_elem(MAP_FD(tracer, ports), &ports[i], &target->tag, BPF_ANY);
	}
	for (size_t i = 0; i < target_process_count(target); i++) {
		const struct target_process *process = target_process_at(target, i);
		struct process_state state = { target->tag };

		set_hint(MAP_FD(tracer, process_hints), (uint32_t)process->pid);
		bpf_map_lookup_elem(MAP_FD(tracer, processes), &process->pid, &state);

		/* A child inherits its parent's tag, even if it then becomes another server. */
		bool changes_server = process->is_in_server && state.server != target->tag;

		if (changes_server)
			state.server = target->tag;
		state.is_engine = process->kind;
		state.role = role_of(target, process);
		state.rank =
			(int16_t)(process->rank >= 0 && process->rank <= INT16_MAX ? process->rank :
										     -1);
		/*
		 * The BPF programs mark any other process as a front end when it reads a request.
		 */
		state.front_end = process->kind ? process->kind != PROCESS_BACK_END :
						  state.front_end || process->has_back_end;
		bpf_map_update_elem(MAP_FD(tracer, processes), &process->pid, &state,
				    process->kind || process->has_back_end || changes_server ?
					    BPF_ANY :
					    BPF_NOEXIST);
		/*
		 * If the process exited after the scan, a later process with its pid would be
		 * traced.
		 */
		if (procfs_has_exited(process->pid))
			bpf_map_delete_elem(MAP_FD(tracer, processes), &process->pid);
	}
}

/* Appends the keys whose value has the tag. The map's values must begin with a tag. */
static void list_tagged(int map, size_t key_bytes, uint32_t tag, int max_entries,
			struct buffer *keys)
{
	struct process_state value;
	uint64_t key = 0;

	for (int i = 0; i < max_entries && !bpf_map_get_next_key(map, i ? &key : NULL, &key); i++)
		if (!bpf_map_lookup_elem(map, &key, &value) && value.server == tag)
			buffer_append(keys, &key, key_bytes);
}

/* Lists the keys first, because deleting a key would restart the iteration. */
static void delete_tagged(int map, uint32_t tag, int max_entries)
{
	struct buffer keys = {};

	list_tagged(map, sizeof(uint64_t), tag, max_entries, &keys);
	FOR_EACH_ITEM (const uint64_t, tagged, &keys)
		bpf_map_delete_elem(map, tagged);
	buffer_free(&keys);
}

void tracer_list_processes(const struct tracer *tracer, uint32_t tag, struct buffer *pids)
{
	list_tagged(MAP_FD(tracer, processes), sizeof(int), tag, 2 * MAX_PROCESSES, pids);
}

void tracer_forget(struct tracer *tracer, const struct target *target)
{
	delete_tagged(MAP_FD(tracer, processes), target->tag, 2 * MAX_PROCESSES);
	delete_tagged(MAP_FD(tracer, ports), target->tag, 2 * MAX_PORTS);
}

uint32_t tracer_tag_of(const struct tracer *tracer, int pid)
{
	struct process_state state;

	return bpf_map_lookup_elem(MAP_FD(tracer, processes), &pid, &state) ? 0 : state.server;
}

void tracer_mute(struct tracer *tracer, uint64_t socket)
{
	uint32_t yes = 1;

	bpf_map_update_elem(MAP_FD(tracer, mutes), &socket, &yes, BPF_ANY);
	tracer->mute_count++;
	bpf_map_update_elem(MAP_FD(tracer, mute_count), &(uint32_t){ 0 }, &tracer->mute_count,
			    BPF_ANY);
}

static struct bpf_link *attach_uprobe(const struct bpf_program *program, int pid, int fd,
				      uint64_t offset, uint32_t cookie)
{
	LIBBPF_OPTS(bpf_uprobe_opts, options, .bpf_cookie = cookie);
	char path[64];

	/* Use the descriptor, because the path is valid only in the server's mount namespace. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return bpf_program__attach_uprobe_opts(program, pid, path, offset, &options);
}

struct bpf_link *tracer_probe(struct tracer *tracer, int pid, int fd, uint64_t offset,
			      uint32_t index, const struct uprobe_spec *spec)
{
	if (bpf_map_update_elem(MAP_FD(tracer, uprobe_specs), &index, spec, BPF_ANY))
		return NULL;
	return attach_uprobe(tracer->bpf->progs.on_entry, pid, fd, offset, index);
}

struct bpf_link *tracer_probe_cipher(struct tracer *tracer, enum cipher_program program, int pid,
				     int fd, uint64_t offset)
{
	const struct sockets_bpf *bpf = tracer->bpf;
	const struct bpf_program *programs[] = {
		[ON_ENCRYPT] = bpf->progs.on_encrypt,	  [ON_DECRYPT] = bpf->progs.on_decrypt,
		[ON_UPDATE] = bpf->progs.on_update,	  [ON_ENCRYPTED] = bpf->progs.on_encrypted,
		[ON_DECRYPTED] = bpf->progs.on_decrypted,
	};

	return attach_uprobe(programs[program], pid, fd, offset, 0);
}

void tracer_unprobe(struct bpf_link *link)
{
	bpf_link__destroy(link);
}

int tracer_ring_map(const struct tracer *tracer)
{
	return MAP_FD(tracer, ring);
}

void tracer_count_losses(struct tracer *tracer, struct losses *losses)
{
	struct probe_counters counters = {};
	struct bpf_program *program;
	uint32_t zero = 0;

	bpf_map_lookup_elem(MAP_FD(tracer, counters), &zero, &counters);
	/*
	 * The kernel skips a program that is already running on the same CPU, which is a loss too.
	 * Skips of on_segment are not counted: the segment may be any process's, and at worst one
	 * request's arrival time is null.
	 */
	bpf_object__for_each_program (program, tracer->bpf->obj) {
		struct bpf_prog_info info = {};
		uint32_t size = sizeof(info);

		if (bpf_program__autoload(program) && program != tracer->bpf->progs.on_segment &&
		    !bpf_obj_get_info_by_fd(bpf_program__fd(program), &info, &size))
			counters.lost += info.recursion_misses;
	}

	int64_t of_no_server = (int64_t)(counters.lost - tracer->counted.lost);

	losses->total = of_no_server;
	for (size_t i = 0; i < MAX_SERVERS; i++) {
		int64_t own = (int64_t)(counters.lost_by_slot[i] - tracer->counted.lost_by_slot[i]);

		losses->by_slot[i] = own + of_no_server;
		losses->total += own;
	}
	tracer->counted = counters;
}

void tracer_list_dropped(const struct tracer *tracer, struct buffer *names)
{
	struct socket_state state;
	struct socket_name name;
	uint64_t key;

	for (int i = 0; i < MAX_SOCKETS &&
			!bpf_map_get_next_key(MAP_FD(tracer, sockets), i ? &key : NULL, &key);
	     i++)
		if (!bpf_map_lookup_elem(MAP_FD(tracer, sockets), &key, &state) && state.dropped)
			buffer_append(names, &(struct socket_name){ state.id, state.server },
				      sizeof(name));
	for (int i = 0; i < MAX_SOCKETS && !bpf_map_lookup_and_delete_elem(
						   MAP_FD(tracer, replaced_sockets), NULL, &name);
	     i++)
		buffer_append(names, &name, sizeof(name));
}
