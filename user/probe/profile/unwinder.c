/* Unwinds and names a server's stack samples on a thread of its own. */
#include "probe/profile/unwinder.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "base/text.h"
#include "probe/profile/backtrace.h"
#include "probe/profile/sleeps.h"

#define SWEEP_EVERY_NS (2 * NS_PER_S)
/* The demangler recurses deeply on the longest names. */
#define THREAD_STACK_BYTES (8 * MIB)

struct queued_event {
	struct event event; /* it owns its strings */
	int parent_pid;
};

struct batch {
	int64_t until_ns;
	bool ends_trace;      /* the sleeps that are still going on belong in it */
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
	struct spaces spaces;
	struct sleeps *sleeps;
	int64_t swept_ns;
	struct symbols *symbols;
	struct python_codes *codes;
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

static void take_warning(void *context, const struct event *warning)
{
	struct event event = *warning;

	event.warning.subject = xstrdup(warning->warning.subject);
	enqueue(context, event, 0);
}

/* Returns the frame for that call, and queues events for the frame and its name if they are new. */
static struct frame *enter(struct unwinder *unwinder, struct frame *caller, struct location call)
{
	struct stacks *sent = &unwinder->sent;
	uint32_t names = HASH_COUNT(sent->names), frames = HASH_COUNT(sent->frames);
	const struct name *name = stacks_name(sent, call);
	struct frame *frame = stacks_frame(sent, caller, name);

	if (name->id == names)
		enqueue(unwinder,
			(struct event){ EVENT_PROFILE_NAME,
					.name = { name->id, xstrdup(name->text),
						  xstrdup(name->file), name->line } },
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
	    HASH_COUNT(unwinder->sent.frames) > MAX_FRAMES - MAX_STACK_DEPTH) {
		stacks_free(&unwinder->sent);
		sleeps_forget_frames(unwinder->sleeps);
	}
	text_copy(process, sizeof(process), sample->process_name, TASK_NAME_BYTES);
	text_copy(thread, sizeof(thread), sample->thread_name, TASK_NAME_BYTES);
	return enter(unwinder, enter(unwinder, NULL, (struct location){ process }),
		     (struct location){ thread });
}

static int64_t enter_stack(void *context, const struct stack_sample *sample)
{
	struct unwinder *unwinder = context;
	struct frame *frame = enter_thread(unwinder, &sample->head);
	struct backtrace backtrace;

	symbols_trim(unwinder->symbols);
	python_codes_trim(unwinder->codes);
	unwind(unwinder->symbols, unwinder->codes,
	       spaces_find(&unwinder->spaces, &sample->head, sample->pc), sample, &backtrace);
	while (backtrace.count)
		frame = enter(unwinder, frame, backtrace.calls[--backtrace.count]);
	return frame->id;
}

static void enqueue_sample(struct unwinder *unwinder, enum event_kind kind,
			   const struct sample *sample, int64_t frame, int64_t length_ns)
{
	enqueue(unwinder,
		(struct event){
			kind, (int64_t)sample->time_ns,
			.sample = { sample->pid, sample->thread, frame, .length_ns = length_ns } },
		(int)sample->parent);
}

static void take_sleep(void *context, const struct sample *sample, int64_t frame)
{
	enqueue_sample(context, EVENT_PROFILE_BLOCKED, sample, frame, (int64_t)sample->length_ns);
}

static bool take_sample(void *context, const struct sample *sample)
{
	struct unwinder *unwinder = context;

	/* A thread has no id in the last moments of its exit. */
	if (!sample->pid || !sample->thread)
		return true;
	if (unwinder->source.sampler)
		sleeps_take(unwinder->sleeps, sample);
	if (sample->kind == SAMPLE_WAIT)
		enqueue_sample(unwinder, EVENT_PROFILE_WAIT, sample,
			       enter_thread(unwinder, sample)->id, (int64_t)sample->length_ns);
	else if (sample->kind != SAMPLE_WOKEN)
		enqueue_sample(unwinder, EVENT_PROFILE_SAMPLE, sample,
			       enter_stack(unwinder, (const struct stack_sample *)sample),
			       SAMPLE_PERIOD_NS);
	return !is_full(&unwinder->batch);
}

static void fill_batch(struct unwinder *unwinder)
{
	int64_t until_ns = unwinder->batch.until_ns;
	int64_t lost = unwinder->source.drain(unwinder->source.context, until_ns,
					      (struct sample_sink){ take_sample, unwinder });

	if (lost)
		enqueue(unwinder, (struct event){ EVENT_PROFILE_LOST, .lost = { lost } }, 0);
	/* Samples that a full batch left in the ring may end a sleep, or be of an exited process.
	 */
	if (is_full(&unwinder->batch))
		return;
	if (unwinder->batch.ends_trace)
		sleeps_finish(unwinder->sleeps, until_ns);
	else
		sleeps_look(unwinder->sleeps);
	if (until_ns - unwinder->swept_ns >= SWEEP_EVERY_NS) {
		unwinder->swept_ns = until_ns;
		spaces_drop_exited(&unwinder->spaces);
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

static void free_strings(const struct event *event)
{
	if (event->kind == EVENT_WARNING)
		free((char *)event->warning.subject);
	if (event->kind == EVENT_PROFILE_NAME) {
		free((char *)event->name.text);
		free((char *)event->name.file);
	}
}

static void deliver_batch(struct unwinder *unwinder)
{
	struct batch *batch = &unwinder->batch;

	FOR_EACH_ITEM (const struct queued_event, queued, &batch->events) {
		unwinder->sink.take(unwinder->sink.context, &queued->event, queued->parent_pid);
		free_strings(&queued->event);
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
	sleeps_free(unwinder->sleeps);
	spaces_free(&unwinder->spaces);
	python_codes_free(unwinder->codes);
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

	*new = (struct unwinder){
		.sink = sink,
		.source = source,
		.spaces = { source.sampler, { take_warning, new } },
		.sleeps = sleeps_new(&new->spaces,
				     (struct sleep_sink){ enter_stack, take_sleep, new }),
		.symbols = symbols_new(),
		.codes = python_codes_new(),
	};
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

		bool was_full = is_full(&unwinder->batch);

		deliver_batch(unwinder);
		unwinder->batch.is_last = unwinder->batch.ends_trace && !was_full;
		unwinder->batch.ends_trace = true;
		request_batch(unwinder, until_ns);
	}
	pthread_join(unwinder->thread, NULL);
	release(unwinder);
}
