#include "probe/profile/profiler.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "probe/procfs.h"
#include "probe/profile/sampler.h"
#include "probe/profile/backtrace.h"

/* A process takes its title, which tells its role, some time after its birth. */
#define DESCRIBE_EVERY_NS (2 * NS_PER_S)

struct sampled_process {
	UT_hash_handle hh;
	int pid;
	enum duty duty;
	int64_t rank, described_ns;
	uint64_t image;
	struct code_map map;
};

struct profiler {
	struct event_sink sink;
	struct sampler *sampler; /* NULL before the first scan, and after a refusal */
	int server;		 /* 0 before the first scan */
	const struct engine *engine;
	bool told_of_gaps;
	int64_t now_ns, swept_ns;
	struct sampled_process *processes;
	struct symbols *symbols;
	struct stacks sent;
};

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
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_DEL(profiler->processes, process);
	code_map_free(&process->map);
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

/* What an engine starts, such as a compiler, works for it. */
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

/* Sends the frame and its name, if they are new. */
static struct frame *enter(struct profiler *profiler, struct frame *caller, const char *title)
{
	struct stacks *sent = &profiler->sent;
	uint32_t names = HASH_COUNT(sent->names), frames = HASH_COUNT(sent->frames);
	const struct name *name = stacks_name(sent, title);
	struct frame *frame = stacks_frame(sent, caller, name);

	if (name->id == names)
		emit(profiler,
		     (struct event){ EVENT_PROFILE_NAME, .name = { name->id, name->text } });
	if (frame->id == frames)
		emit(profiler, (struct event){ EVENT_PROFILE_FRAME,
					       .frame = { frame->id, caller ? caller->id : UNKNOWN,
							  name->id } });
	return frame;
}

static struct frame *enter_thread(struct profiler *profiler, const struct sample *sample)
{
	char process[TASK_NAME_BYTES], thread[TASK_NAME_BYTES];

	/* The ids then begin again. */
	if (HASH_COUNT(profiler->sent.names) > MAX_FRAME_NAMES - MAX_STACK_DEPTH ||
	    HASH_COUNT(profiler->sent.frames) > MAX_FRAMES - MAX_STACK_DEPTH)
		stacks_free(&profiler->sent);
	text_copy(process, sizeof(process), sample->process_name, TASK_NAME_BYTES);
	text_copy(thread, sizeof(thread), sample->thread_name, TASK_NAME_BYTES);
	return enter(profiler, enter(profiler, NULL, process), thread);
}

static void take_sample(void *context, const struct sample *sample)
{
	struct profiler *profiler = context;
	bool is_wait = sample->kind == SAMPLE_WAIT;
	struct backtrace backtrace = {};

	/* A thread has no id in the last moments of its exit. */
	if (!sample->pid || !sample->thread)
		return;

	struct sampled_process *process = process_of(profiler, (int)sample->pid);
	struct frame *frame = enter_thread(profiler, sample);

	if (process->image != sample->image)
		code_map_free(&process->map);
	process->image = sample->image;
	if (profiler->now_ns - process->described_ns >= DESCRIBE_EVERY_NS)
		describe(profiler, process, (int)sample->parent);
	symbols_trim(profiler->symbols);
	if (!is_wait)
		unwind(profiler->symbols, &process->map, sample, &backtrace);
	while (backtrace.count)
		frame = enter(profiler, frame, backtrace.titles[--backtrace.count]);
	emit(profiler, (struct event){ is_wait ? EVENT_PROFILE_WAIT : EVENT_PROFILE_SAMPLE,
				       .sample = { sample->pid, sample->thread, frame->id,
						   profiler->now_ns - (int64_t)sample->time_ns,
						   is_wait ? (int64_t)sample->waited_ns :
							     SAMPLE_PERIOD_NS } });
}

/* Returns an error if some threads were left out. If all were, there is no sampler. */
static int start(struct profiler *profiler, const struct target *target)
{
	int error = sampler_start(take_sample, profiler, &profiler->sampler) ?:
			    sampler_follow(profiler->sampler, target);

	profiler->server = target->root;
	if (error && !(profiler->sampler && sampler_has_threads(profiler->sampler))) {
		sampler_free(profiler->sampler);
		profiler->sampler = NULL;
		emit_warning(profiler, WARNING_PROFILE_REFUSED, error);
		return error;
	}
	emit(profiler, (struct event){ EVENT_PROFILE_START });
	if (!cfi_load())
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
	if (error && !profiler->told_of_gaps)
		emit_warning(profiler, WARNING_PROFILE_PARTIAL, error);
	profiler->told_of_gaps |= error != 0;
	FOR_EACH_ITEM (const struct member, member, &target->members) {
		struct sampled_process *process = process_of(profiler, member->pid);

		process->duty = duty_of(member->kind) ?: process->duty;
		process->rank = MAX(process->rank, member->rank);
		emit_process(profiler, process);
	}
}

static void sweep(struct profiler *profiler)
{
	struct sampled_process *process, *next;

	profiler->swept_ns = profiler->now_ns;
	HASH_ITER(hh, profiler->processes, process, next)
	if (procfs_process_of(process->pid) < 0)
		drop_process(profiler, process);
}

void profiler_poll(struct profiler *profiler, int64_t now_ns)
{
	if (!profiler->sampler)
		return;
	profiler->now_ns = MAX(profiler->now_ns, now_ns);

	int64_t lost = sampler_drain(profiler->sampler, now_ns);

	if (lost)
		emit(profiler, (struct event){ EVENT_PROFILE_LOST, .lost = { lost } });
	if (now_ns - profiler->swept_ns >= DESCRIBE_EVERY_NS)
		sweep(profiler);
}

struct profiler *profiler_new(struct event_sink sink)
{
	struct profiler *profiler = xzalloc(sizeof(*profiler));

	profiler->sink = sink;
	profiler->symbols = symbols_new();
	return profiler;
}

void profiler_free(struct profiler *profiler)
{
	if (!profiler)
		return;
	sampler_free(profiler->sampler);
	while (profiler->processes)
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): HASH_DEL moves the head on */
		drop_process(profiler, profiler->processes);
	symbols_free(profiler->symbols);
	stacks_free(&profiler->sent);
	free(profiler);
}
