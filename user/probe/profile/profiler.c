/* Connects the sampler to the unwinder, and describes each sampled process. */
#include "probe/profile/profiler.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/table.h"
#include "probe/procfs.h"
#include "probe/profile/cfi.h"
#include "probe/profile/unwinder.h"

/* A process is classified by its title, which it sets some time after it starts. */
#define DESCRIBE_EVERY_NS (2 * NS_PER_S)

struct sampled_process {
	UT_hash_handle hh;
	int pid;
	enum duty duty;
	int64_t rank, described_ns;
	bool was_gone; /* at the last sweep */
};

struct profiler {
	struct event_sink sink;
	struct sampler *sampler;   /* NULL before the first scan, and after a refusal */
	struct unwinder *unwinder; /* NULL if sampler is NULL */
	int server;		   /* 0 before the first scan */
	const struct engine *engine;
	bool warned_of_gaps;
	int64_t now_ns, swept_ns;
	struct sampled_process *processes;
};

/* Events are dated at the latest poll or scan, so that none falls behind the parser's watermark. */
static void emit(const struct profiler *profiler, struct event event)
{
	event.time_ns = profiler->now_ns;
	event.pid = profiler->server;
	event_send(&profiler->sink, &event);
}

static void emit_warning(const struct profiler *profiler, enum warning warning, int error)
{
	emit(profiler,
	     (struct event){ EVENT_WARNING,
			     .warning = { warning, -error, error ? strerror(-error) : NULL } });
}

static void drop_process(struct profiler *profiler, struct sampled_process *process)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): the analyzer misreads uthash's macros */
	HASH_DEL(profiler->processes, process);
	free(process);
}

static struct sampled_process *process_of(struct profiler *profiler, int pid)
{
	struct sampled_process *process;

	HASH_FIND_INT(profiler->processes, &pid, process);
	if (process)
		return process;
	if (HASH_COUNT(profiler->processes) == MAX_PROCESSES)
		drop_process(profiler, profiler->processes);
	process = xzalloc(sizeof(*process));
	*process = (struct sampled_process){ .pid = pid, .rank = UNKNOWN };
	HASH_ADD_INT(profiler->processes, pid, process);
	return process;
}

static enum duty duty_of(enum process_kind kind)
{
	return kind == PROCESS_BACK_END ? DUTY_ENGINE :
	       kind == PROCESS_RELAY	? DUTY_RELAY :
					  DUTY_OWN_REQUESTS;
}

static void emit_process(const struct profiler *profiler, const struct sampled_process *process)
{
	emit(profiler, (struct event){ EVENT_PROFILE_PROCESS,
				       .process = { process->pid, process->duty, process->rank } });
}

/* A child of an engine's back end, such as a compiler, counts as part of the engine. */
static void describe(struct profiler *profiler, struct sampled_process *process, int parent_pid)
{
	const struct engine *engine = profiler->engine;
	const struct sampled_process *parent;
	enum process_kind kind;

	HASH_FIND_INT(profiler->processes, &parent_pid, parent);
	if (parent && parent->duty == DUTY_ENGINE) {
		process->duty = DUTY_ENGINE;
		process->rank = MAX(process->rank, parent->rank);
	} else if (engine && !process->duty && (kind = process_kind_of(process->pid, NULL))) {
		char **argv = procfs_argv(process->pid);

		process->duty = duty_of(kind);
		process->rank =
			kind == PROCESS_BACK_END && engine->rank ? engine->rank(argv) : UNKNOWN;
		free(argv);
	}
	process->described_ns = profiler->now_ns;
	emit_process(profiler, process);
}

static void take_unwound(void *context, const struct event *unwound, int parent_pid)
{
	struct profiler *profiler = context;
	struct event event = *unwound;

	if (event.kind == EVENT_PROFILE_SAMPLE || event.kind == EVENT_PROFILE_WAIT ||
	    event.kind == EVENT_PROFILE_BLOCKED) {
		struct sampled_process *process = process_of(profiler, (int)event.sample.pid);

		if (profiler->now_ns - process->described_ns >= DESCRIBE_EVERY_NS)
			describe(profiler, process, parent_pid);
		event.sample.age_ns = profiler->now_ns - event.time_ns;
	}
	emit(profiler, event);
}

static int64_t drain_sampler(void *sampler, int64_t until_ns, struct sample_sink sink)
{
	return sampler_drain(sampler, until_ns, sink);
}

static int refuse(struct profiler *profiler, int error)
{
	sampler_free(profiler->sampler);
	profiler->sampler = NULL;
	emit_warning(profiler, WARNING_PROFILE_REFUSED, error);
	return error;
}

/* Returns an error if some threads are not sampled. If none is, the sampler is left NULL. */
static int start(struct profiler *profiler, const struct target *target)
{
	int error = sampler_start(&profiler->sampler) ?: sampler_follow(profiler->sampler, target);

	profiler->server = target->root;
	if (error && !(profiler->sampler && sampler_has_threads(profiler->sampler)))
		return refuse(profiler, error);

	bool has_libdw = cfi_load();
	int thread_error = unwinder_start(
		(struct sample_source){ drain_sampler, profiler->sampler, profiler->sampler },
		(struct unwound_sink){ take_unwound, profiler }, &profiler->unwinder);

	if (thread_error)
		return refuse(profiler, thread_error);
	emit(profiler, (struct event){ EVENT_PROFILE_START, .profile_start = { 1 } });
	if (!has_libdw)
		emit_warning(profiler, WARNING_PROFILE_NO_LIBDW, 0);
	return error;
}

void profiler_follow(struct profiler *profiler, const struct target *target)
{
	profiler->now_ns = clock_now_ns();
	profiler->engine = target->engine;

	int error = !profiler->server ? start(profiler, target) :
		    profiler->sampler ? sampler_follow(profiler->sampler, target) :
					0;

	if (!profiler->sampler)
		return;
	if (error && !profiler->warned_of_gaps)
		emit_warning(profiler, WARNING_PROFILE_PARTIAL, error);
	profiler->warned_of_gaps |= error != 0;
	FOR_EACH_ITEM (const struct target_process, scanned, &target->processes) {
		struct sampled_process *process = process_of(profiler, scanned->pid);

		process->duty = duty_of(scanned->kind) ?: process->duty;
		process->rank = MAX(process->rank, scanned->rank);
		emit_process(profiler, process);
	}
}

/* An exited process is dropped at the second sweep, when its last samples have been delivered. */
static void sweep(struct profiler *profiler)
{
	struct sampled_process *process, *next;

	profiler->swept_ns = profiler->now_ns;
	HASH_ITER(hh, profiler->processes, process, next)
	{
		bool is_gone = procfs_process_of(process->pid) < 0;

		if (is_gone && process->was_gone)
			drop_process(profiler, process);
		else
			process->was_gone = is_gone;
	}
}

void profiler_poll(struct profiler *profiler, int64_t now_ns)
{
	if (!profiler->sampler)
		return;
	profiler->now_ns = MAX(profiler->now_ns, now_ns);

	int64_t delivered_ns = unwinder_poll(profiler->unwinder, profiler->now_ns);

	if (delivered_ns - profiler->swept_ns >= DESCRIBE_EVERY_NS)
		sweep(profiler);
}

struct profiler *profiler_new(struct event_sink sink)
{
	struct profiler *profiler = xzalloc(sizeof(*profiler));

	profiler->sink = sink;
	return profiler;
}

void profiler_free(struct profiler *profiler)
{
	if (!profiler)
		return;
	if (profiler->unwinder)
		unwinder_finish(profiler->unwinder, profiler->now_ns);
	sampler_free(profiler->sampler);
	while (profiler->processes)
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): HASH_DEL advances the head */
		drop_process(profiler, profiler->processes);
	free(profiler);
}
