/* Loads the sampling programs through their skeleton, and attaches them to each thread. */
#include "probe/profile/sampler.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <dirent.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "probe/procfs.h"
#include "probe/profile/threads.h"
#include "profile.skel.h"

#define MAX_OPENED_THREADS 8192
/* Descriptors kept free for the server's libraries and for the rest of ttft. */
#define SPARE_DESCRIPTORS 256

/* A thread's events stay open after it exits, because its descendants' events depend on them. */
struct thread {
	uint32_t id;
	struct thread_state state;
	int tick_fd, switch_fd;
};

struct sampler {
	struct profile_bpf *bpf;
	struct ring_buffer *ring;
	struct buffer opened; /* struct thread */
	size_t max_opened;
	atomic_bool has_opened; /* since the last sampler_drain() */

	/* Used only by sampler_drain(). */
	struct sample_sink sink;
	int64_t until_ns;
	uint64_t lost;
};

static int on_sample(void *context, void *data, size_t size)
{
	struct sampler *sampler = context;
	const struct sample *sample = data;

	(void)size;
	if (!sampler->sink.take(sampler->sink.context, sample))
		return -EAGAIN;
	return (int64_t)sample->time_ns > sampler->until_ns ? -EAGAIN : 0;
}

static int load(struct sampler *sampler)
{
	struct profile_bpf *bpf = profile_bpf__open();

	if (!bpf)
		return -errno;
	sampler->bpf = bpf;
	bpf->rodata->settings.pid_namespace = procfs_namespace(getpid(), "pid");

	int error = profile_bpf__load(bpf);

	if (error)
		return error;
	sampler->ring = ring_buffer__new(bpf_map__fd(bpf->maps.ring), on_sample, sampler, NULL);
	return sampler->ring ? 0 : -errno;
}

/* Raises the limit on descriptors. Returns how many threads fit, at two descriptors each. */
static size_t room_for_threads(void)
{
	size_t limit = file_raise_limit();

	return MIN((limit - MIN(limit / 2, SPARE_DESCRIPTORS)) / 2, MAX_OPENED_THREADS);
}

int sampler_start(struct sampler **sampler)
{
	struct sampler *new = xzalloc(sizeof(*new));

	new->max_opened = room_for_threads();

	/* With --probes none, no tracer has silenced libbpf. */
	libbpf_print_fn_t printer = libbpf_set_print(NULL);
	int error = load(new);

	libbpf_set_print(printer);
	if (error)
		sampler_free(new);
	else
		*sampler = new;
	return error;
}

void sampler_free(struct sampler *sampler)
{
	if (!sampler)
		return;
	FOR_EACH_ITEM (const struct thread, thread, &sampler->opened) {
		close(thread->tick_fd);
		close(thread->switch_fd);
	}
	buffer_free(&sampler->opened);
	ring_buffer__free(sampler->ring);
	profile_bpf__destroy(sampler->bpf);
	free(sampler);
}

static int open_event(uint32_t thread, uint64_t counter, uint64_t period,
		      const struct bpf_program *program)
{
	struct perf_event_attr event = { .type = PERF_TYPE_SOFTWARE,
					 .size = PERF_ATTR_SIZE_VER0,
					 .config = counter,
					 .sample_period = period,
					 .disabled = 1,
					 .inherit = 1 };
	int fd = (int)syscall(SYS_perf_event_open, &event, thread, -1, -1, PERF_FLAG_FD_CLOEXEC);

	if (fd < 0)
		return -errno;
	if (!ioctl(fd, PERF_EVENT_IOC_SET_BPF, bpf_program__fd(program)) &&
	    !ioctl(fd, PERF_EVENT_IOC_ENABLE, 0))
		return fd;

	int error = -errno;

	close(fd);
	return error;
}

static int open_thread(struct sampler *sampler, struct thread *thread)
{
	if (ITEM_COUNT(struct thread, &sampler->opened) == sampler->max_opened)
		return -EMFILE;
	thread->tick_fd = open_event(thread->id, PERF_COUNT_SW_CPU_CLOCK, SAMPLE_PERIOD_NS,
				     sampler->bpf->progs.on_tick);
	if (thread->tick_fd < 0)
		return thread->tick_fd;
	/* A thread that is asleep already may never switch, so the kernel's program cannot note it.
	 */
	thread_read_state(thread->id, &thread->state);
	bpf_map_update_elem(bpf_map__fd(sampler->bpf->maps.threads), &thread->id, &thread->state,
			    BPF_NOEXIST);
	thread->switch_fd = open_event(thread->id, PERF_COUNT_SW_CONTEXT_SWITCHES, 1,
				       sampler->bpf->progs.on_switch);
	if (thread->switch_fd < 0) {
		close(thread->tick_fd);
		return thread->switch_fd;
	}
	buffer_append(&sampler->opened, thread, sizeof(*thread));
	return 0;
}

/*
 * Whether the thread is known to have no perf events. Inherited events add a thread to the threads
 * map once it has run twice, or for a few sampling periods. Until then the answer is false.
 */
static bool lacks_events(const struct sampler *sampler, const struct thread *thread)
{
	struct thread_state unused;
	struct thread_times times;

	FOR_EACH_ITEM (const struct thread, opened, &sampler->opened)
		if (opened->id == thread->id)
			return false;
	if (!thread_read_times(thread->state.pid, thread->id, &times))
		return false;
	return !sampler_has_threads(sampler) ||
	       ((times.runs > 1 || times.ran_ns > 3 * SAMPLE_PERIOD_NS) &&
		!sampler_thread(sampler, thread->id, &unused));
}

static void list_unsampled_threads(const struct sampler *sampler, int pid, struct buffer *threads)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/task", pid);

	DIR *folder = opendir(path);

	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		struct thread thread = { strtoul(entry->d_name, NULL, 10), .state.pid = pid };

		if (thread.id && lacks_events(sampler, &thread))
			buffer_append(threads, &thread, sizeof(thread));
	}
	if (folder)
		closedir(folder);
}

int sampler_follow(struct sampler *sampler, const struct target *target)
{
	struct buffer threads = {};
	int error = 0;

	/*
	 * List all threads before opening any, or a thread could both inherit events and get its
	 * own.
	 */
	FOR_EACH_ITEM (const struct target_process, process, &target->processes)
		list_unsampled_threads(sampler, process->pid, &threads);
	FOR_EACH_ITEM (struct thread, thread, &threads) {
		int status = open_thread(sampler, thread);

		if (status && status != -ESRCH)
			error = status;
	}
	if (threads.size)
		sampler->has_opened = true;
	buffer_free(&threads);
	return error;
}

bool sampler_has_threads(const struct sampler *sampler)
{
	return sampler->opened.size;
}

bool sampler_thread(const struct sampler *sampler, uint32_t thread, struct thread_state *state)
{
	return !bpf_map_lookup_elem(bpf_map__fd(sampler->bpf->maps.threads), &thread, state);
}

void sampler_set_python(const struct sampler *sampler, uint32_t pid,
			const struct python_runtime *runtime)
{
	int map = bpf_map__fd(sampler->bpf->maps.runtimes);

	if (runtime)
		bpf_map_update_elem(map, &pid, runtime, BPF_ANY);
	else
		bpf_map_delete_elem(map, &pid);
}

/* The kernel's programs announce only the threads that they add to the map themselves. */
static void announce_threads(const struct sampler *sampler)
{
	int map = bpf_map__fd(sampler->bpf->maps.threads);
	struct thread_state state;
	struct sample sample;
	uint32_t thread;

	for (int count = 0; count < MAX_SAMPLED_THREADS &&
			    !bpf_map_get_next_key(map, count ? &thread : NULL, &thread);
	     count++)
		if (sampler_thread(sampler, thread, &state) &&
		    thread_describe(state.pid, thread, &sample))
			sampler->sink.take(sampler->sink.context, &sample);
}

int64_t sampler_drain(struct sampler *sampler, int64_t until_ns, struct sample_sink sink)
{
	uint64_t before = sampler->lost;
	uint32_t zero = 0;

	sampler->sink = sink;
	sampler->until_ns = until_ns;
	if (atomic_exchange(&sampler->has_opened, false))
		announce_threads(sampler);
	ring_buffer__consume(sampler->ring);
	bpf_map_lookup_elem(bpf_map__fd(sampler->bpf->maps.losses), &zero, &sampler->lost);
	return (int64_t)(sampler->lost - before);
}
