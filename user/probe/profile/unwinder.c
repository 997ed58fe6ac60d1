/* Unwinds and names a server's stack samples on a thread of its own. */
#include "probe/profile/unwinder.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "base/text.h"
#include "probe/procfs.h"
#include "probe/profile/backtrace.h"

#define SWEEP_EVERY_NS (2 * NS_PER_S)
/* The demangler recurses deeply on the longest names. */
#define THREAD_STACK_BYTES (8 * MIB)

struct mapped_process {
	UT_hash_handle hh;
	int pid;
	uint64_t image;
	struct code_map map;
};

struct queued_event {
	struct event event; /* an EVENT_PROFILE_NAME owns its text */
	int parent_pid;
};

struct batch {
	int64_t until_ns;
	bool is_last;	      /* the thread is to exit instead of filling it */
	struct buffer events; /* struct queued_event */
};

struct unwinder {
	pthread_t thread;
	sem_t requested, finished; /* each hands the batch to the other thread */
	struct batch batch;

	/* Used only by the thread that polls. */
	struct unwound_sink sink;
	int64_t delivered_ns;

	/* Used only by the unwinder's thread. */
	struct sample_source source;
	struct mapped_process *processes;
	int64_t swept_ns;
	struct symbols *symbols;
	struct stacks sent;
};

static void enqueue(struct unwinder *unwinder, struct event event, int parent_pid)
{
	buffer_append(&unwinder->batch.events, &(struct queued_event){ event, parent_pid },
		      sizeof(struct queued_event));
}

static bool is_full(const struct batch *batch)
{
	return ITEM_COUNT(struct queued_event, &batch->events) >= FULL_BATCH_EVENTS;
}

static void drop_process(struct unwinder *unwinder, struct mapped_process *process)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): the analyzer misreads uthash's macros */
	HASH_DEL(unwinder->processes, process);
	code_map_free(&process->map);
	free(process);
}

static struct code_map *code_map_of(struct unwinder *unwinder, const struct sample *sample)
{
	struct mapped_process *process;
	int pid = (int)sample->pid;

	HASH_FIND_INT(unwinder->processes, &pid, process);
	if (!process) {
		if (HASH_COUNT(unwinder->processes) == MAX_PROCESSES)
			drop_process(unwinder, unwinder->processes);
		process = xzalloc(sizeof(*process));
		process->pid = pid;
		HASH_ADD_INT(unwinder->processes, pid, process);
	}
	if (process->image != sample->image)
		code_map_free(&process->map);
	process->image = sample->image;
	return &process->map;
}

static void drop_exited_processes(struct unwinder *unwinder)
{
	struct mapped_process *process, *next;

	HASH_ITER(hh, unwinder->processes, process, next)
	if (procfs_process_of(process->pid) < 0)
		drop_process(unwinder, process);
}

/* Returns the frame for that call, and queues events for the frame and its name if they are new. */
static struct frame *enter(struct unwinder *unwinder, struct frame *caller, const char *title)
{
	struct stacks *sent = &unwinder->sent;
	uint32_t names = HASH_COUNT(sent->names), frames = HASH_COUNT(sent->frames);
	const struct name *name = stacks_name(sent, title);
	struct frame *frame = stacks_frame(sent, caller, name);

	if (name->id == names)
		enqueue(unwinder,
			(struct event){ EVENT_PROFILE_NAME,
					.name = { name->id, xstrdup(name->text) } },
			0);
	if (frame->id == frames)
		enqueue(unwinder,
			(struct event){
				EVENT_PROFILE_FRAME,
				.frame = { frame->id, caller ? caller->id : UNKNOWN, name->id } },
			0);
	return frame;
}

/* Every stack starts with two frames that name its process and its thread. */
static struct frame *enter_thread(struct unwinder *unwinder, const struct sample *sample)
{
	char process[TASK_NAME_BYTES], thread[TASK_NAME_BYTES];

	/* When a table is nearly full, both are emptied and the ids restart at 0. */
	if (HASH_COUNT(unwinder->sent.names) > MAX_FRAME_NAMES - MAX_STACK_DEPTH ||
	    HASH_COUNT(unwinder->sent.frames) > MAX_FRAMES - MAX_STACK_DEPTH)
		stacks_free(&unwinder->sent);
	text_copy(process, sizeof(process), sample->process_name, TASK_NAME_BYTES);
	text_copy(thread, sizeof(thread), sample->thread_name, TASK_NAME_BYTES);
	return enter(unwinder, enter(unwinder, NULL, process), thread);
}

static bool take_sample(void *context, const struct sample *sample)
{
	struct unwinder *unwinder = context;
	bool is_wait = sample->kind == SAMPLE_WAIT;
	struct backtrace backtrace = {};

	/* A thread has no id in the last moments of its exit. */
	if (!sample->pid || !sample->thread)
		return true;

	struct frame *frame = enter_thread(unwinder, sample);

	symbols_trim(unwinder->symbols);
	if (!is_wait)
		unwind(unwinder->symbols, code_map_of(unwinder, sample), sample, &backtrace);
	while (backtrace.count)
		frame = enter(unwinder, frame, backtrace.titles[--backtrace.count]);
	enqueue(unwinder,
		(struct event){ is_wait ? EVENT_PROFILE_WAIT : EVENT_PROFILE_SAMPLE,
				(int64_t)sample->time_ns,
				.sample = { sample->pid, sample->thread, frame->id,
					    .length_ns = is_wait ? (int64_t)sample->waited_ns :
								   SAMPLE_PERIOD_NS } },
		(int)sample->parent);
	return !is_full(&unwinder->batch);
}

static void fill_batch(struct unwinder *unwinder)
{
	int64_t until_ns = unwinder->batch.until_ns;
	int64_t lost = unwinder->source.drain(unwinder->source.context, until_ns,
					      (struct sample_sink){ take_sample, unwinder });

	if (lost)
		enqueue(unwinder, (struct event){ EVENT_PROFILE_LOST, .lost = { lost } }, 0);
	/* Samples that a full batch left in the ring may need the map of an exited process. */
	if (!is_full(&unwinder->batch) && until_ns - unwinder->swept_ns >= SWEEP_EVERY_NS) {
		unwinder->swept_ns = until_ns;
		drop_exited_processes(unwinder);
	}
}

static void await_batch(sem_t *handed_over)
{
	while (sem_wait(handed_over))
		; /* interrupted by a signal */
}

static void *run(void *context)
{
	struct unwinder *unwinder = context;

	pthread_setname_np(pthread_self(), "ttft-unwinder");
	/* Otherwise this thread, on waking, could preempt the poll that woke it. */
	pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){});
	for (;;) {
		await_batch(&unwinder->requested);
		if (unwinder->batch.is_last)
			return NULL;
		fill_batch(unwinder);
		sem_post(&unwinder->finished);
	}
}

static void deliver_batch(struct unwinder *unwinder)
{
	struct batch *batch = &unwinder->batch;

	FOR_EACH_ITEM (const struct queued_event, queued, &batch->events) {
		unwinder->sink.take(unwinder->sink.context, &queued->event, queued->parent_pid);
		if (queued->event.kind == EVENT_PROFILE_NAME)
			free((char *)queued->event.name.text);
	}
	if (!is_full(batch))
		unwinder->delivered_ns = batch->until_ns;
	batch->events.size = 0;
}

static void request_batch(struct unwinder *unwinder, int64_t until_ns)
{
	unwinder->batch.until_ns = until_ns;
	sem_post(&unwinder->requested);
}

static void release(struct unwinder *unwinder)
{
	while (unwinder->processes)
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): HASH_DEL advances the head */
		drop_process(unwinder, unwinder->processes);
	symbols_free(unwinder->symbols);
	stacks_free(&unwinder->sent);
	buffer_free(&unwinder->batch.events);
	sem_destroy(&unwinder->requested);
	sem_destroy(&unwinder->finished);
	free(unwinder);
}

int unwinder_start(struct sample_source source, struct unwound_sink sink,
		   struct unwinder **unwinder)
{
	struct unwinder *new = xzalloc(sizeof(*new));
	pthread_attr_t attributes;

	*new = (struct unwinder){ .sink = sink, .source = source, .symbols = symbols_new() };
	sem_init(&new->requested, 0, 0);
	sem_init(&new->finished, 0, 1); /* the first poll finds an empty batch */
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);

	int error = -pthread_create(&new->thread, &attributes, run, new);

	pthread_attr_destroy(&attributes);
	if (error)
		release(new);
	else
		*unwinder = new;
	return error;
}

int64_t unwinder_poll(struct unwinder *unwinder, int64_t now_ns)
{
	if (!sem_trywait(&unwinder->finished)) {
		deliver_batch(unwinder);
		request_batch(unwinder, now_ns);
	}
	return unwinder->delivered_ns;
}

void unwinder_finish(struct unwinder *unwinder, int64_t until_ns)
{
	while (!unwinder->batch.is_last) {
		await_batch(&unwinder->finished);
		deliver_batch(unwinder);
		unwinder->batch.is_last = unwinder->delivered_ns >= until_ns;
		request_batch(unwinder, until_ns);
	}
	pthread_join(unwinder->thread, NULL);
	release(unwinder);
}
