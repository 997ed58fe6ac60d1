/* Follows each thread from one sleep to the next, and reads its stack while it sleeps. */
#include "probe/profile/sleeps.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "probe/profile/threads.h"

#define MIN_LOOK_GAP_NS (LONG_SLEEP_NS / 2)
/* A thread's waking is not reported if it exits at once, or if the ring is full. */
#define RECHECK_EVERY_NS (2 * NS_PER_S)
#define MAX_STACK_BYTES ((size_t)MAX_STACK_PAGES * STACK_PAGE_BYTES)

/* A sleep whose stack has been read. All zeros is none. */
struct seen_sleep {
	int64_t from_ns, seen_ns; /* seen_ns: when it was last known to be going on */
	int64_t frame;
};

struct sleeper {
	UT_hash_handle hh;
	struct sample thread; /* the latest from it, for its ids and names */
	bool is_parked;	      /* in a long sleep whose stack has been read */
	/* The report of one sleep's end can still be in the ring when the next sleep is seen. */
	struct seen_sleep latest, before;
	uint64_t python_state;
};

struct sleeps {
	struct spaces *spaces;
	struct sleep_sink sink;
	struct sleeper *threads; /* the one whose stack was read longest ago is first */
	int64_t looked_ns, rechecked_ns;
	struct memory memory;
	struct stack_sample *sample;
};

static void send(struct sleeps *sleeps, const struct sleeper *sleeper, int64_t frame,
		 int64_t from_ns, int64_t until_ns)
{
	struct sample sample = sleeper->thread;

	sample.time_ns = until_ns;
	sample.length_ns = until_ns - from_ns;
	if (until_ns > from_ns)
		sleeps->sink.take(sleeps->sink.context, &sample, frame);
}

/* Sends the measured part of a sleep, and forgets the sleep. */
static void end_sleep(struct sleeps *sleeps, const struct sleeper *sleeper,
		      struct seen_sleep *sleep, int64_t until_ns)
{
	if (sleep->from_ns)
		send(sleeps, sleeper, sleep->frame, sleep->from_ns + LONG_SLEEP_NS, until_ns);
	*sleep = (struct seen_sleep){};
}

static void drop(struct sleeps *sleeps, struct sleeper *sleeper, int64_t until_ns)
{
	end_sleep(sleeps, sleeper, &sleeper->before, MIN(sleeper->before.seen_ns, until_ns));
	end_sleep(sleeps, sleeper, &sleeper->latest, MIN(sleeper->latest.seen_ns, until_ns));
	/* NOLINTNEXTLINE(clang-analyzer-*): the analyzer misreads uthash's macros */
	HASH_DEL(sleeps->threads, sleeper);
	free(sleeper);
}

static void put_last(struct sleeps *sleeps, struct sleeper *sleeper)
{
	HASH_ADD(hh, sleeps->threads, thread.thread, sizeof(sleeper->thread.thread), sleeper);
}

void sleeps_take(struct sleeps *sleeps, const struct sample *sample)
{
	int64_t until_ns = (int64_t)sample->time_ns,
		from_ns = until_ns - (int64_t)sample->length_ns;
	struct sleeper *sleeper;

	HASH_FIND(hh, sleeps->threads, &sample->thread, sizeof(sample->thread), sleeper);
	if (!sleeper && HASH_COUNT(sleeps->threads) == MAX_SAMPLED_THREADS)
		return;
	if (!sleeper) {
		sleeper = xzalloc(sizeof(*sleeper));
		sleeper->thread = *sample;
		put_last(sleeps, sleeper);
	}
	sleeper->thread = *sample;
	sleeper->is_parked = false;
	if (sample->kind == SAMPLE_WOKEN && from_ns == sleeper->before.from_ns)
		end_sleep(sleeps, sleeper, &sleeper->before, until_ns);
	if (sample->kind == SAMPLE_WOKEN && from_ns == sleeper->latest.from_ns)
		end_sleep(sleeps, sleeper, &sleeper->latest, until_ns);
}

/* The state is read again too, since the kernel may have been writing it the first time. */
static bool has_not_run(const struct sleeps *sleeps, const struct sleeper *sleeper,
			const struct thread_state *state)
{
	struct thread_state again;
	struct thread_times times;

	return sampler_thread(sleeps->spaces->sampler, sleeper->thread.thread, &again) &&
	       !memcmp(&again.sleep, &state->sleep, sizeof(again.sleep)) &&
	       thread_read_times(sleeper->thread.pid, sleeper->thread.thread, &times) &&
	       times.runs == state->runs;
}

/* Any thread but the main one has its control block just past its stack. */
static size_t stack_bytes(const struct sleep *sleep)
{
	return sleep->thread_pointer > sleep->sp ?
		       MIN(sleep->thread_pointer - sleep->sp, MAX_STACK_BYTES) :
		       MAX_STACK_BYTES;
}

/* Makes the sample that the kernel would make of the thread. */
static bool read_stack(struct sleeps *sleeps, struct sleeper *sleeper, const struct sleep *sleep)
{
	struct stack_sample *sample = sleeps->sample;
	int pid = (int)sleeper->thread.pid;

	*sample = (struct stack_sample){ sleeper->thread, sleep->pc, sleep->sp, sleep->fp,
					 sleep->sp };
	sample->head.time_ns = clock_now_ns();

	const struct python *python =
		&spaces_find(sleeps->spaces, &sample->head, sleep->pc)->python;
	ssize_t size = memory_copy(pid, sample->stack, stack_bytes(sleep), sleep->sp);

	if (size == -EPERM)
		spaces_warn(sleeps->spaces, WARNING_PROFILE_NO_MEMORY, NULL);
	if (size < 0)
		return false;
	sample->stack_bytes = size & -sizeof(uint64_t);
	memory_reset(&sleeps->memory, pid);
	if (python->runtime.address)
		sleeper->python_state =
			python_read_stack(python, &sleeps->memory, sleep->thread_pointer,
					  sleeper->python_state, &sample->python);

	bool is_on_gil =
		sample->python.gil && sleep->argument - sample->python.gil < PYTHON_GIL_BYTES;

	sample->head.kind = sleep->is_stopped ? SAMPLE_STOPPED :
			    is_on_gil	      ? SAMPLE_BLOCKED_ON_GIL :
						SAMPLE_BLOCKED;
	return true;
}

static bool note_new_sleep(struct sleeps *sleeps, struct sleeper *sleeper,
			   const struct thread_state *state)
{
	HASH_DEL(sleeps->threads, sleeper);
	put_last(sleeps, sleeper);
	if (!read_stack(sleeps, sleeper, &state->sleep) || !has_not_run(sleeps, sleeper, state))
		return false;

	int64_t frame = sleeps->sink.unwind(sleeps->sink.context, sleeps->sample);

	end_sleep(sleeps, sleeper, &sleeper->before, sleeper->before.seen_ns);
	sleeper->before = sleeper->latest;
	sleeper->latest = (struct seen_sleep){ (int64_t)state->sleep.from_ns, .frame = frame };
	return true;
}

/* A short sleep counts for weight_ns. Returns whether it tried to read a stack. */
static bool look_at(struct sleeps *sleeps, struct sleeper *sleeper, int64_t weight_ns,
		    bool may_read)
{
	struct thread_state state;
	struct thread_times times;
	bool is_known = sampler_thread(sleeps->spaces->sampler, sleeper->thread.thread, &state);
	int64_t now_ns = clock_now_ns();

	if (!is_known || !thread_read_times(sleeper->thread.pid, sleeper->thread.thread, &times)) {
		drop(sleeps, sleeper, now_ns);
		return false;
	}

	int64_t from_ns = (int64_t)state.sleep.from_ns;
	bool is_new = from_ns != sleeper->latest.from_ns;

	if (!from_ns || times.runs != state.runs || (is_new && !may_read))
		return false;
	if (is_new && !note_new_sleep(sleeps, sleeper, &state))
		return true;
	sleeper->latest.seen_ns = now_ns;
	sleeper->is_parked = now_ns - from_ns >= LONG_SLEEP_NS;
	if (!sleeper->is_parked)
		send(sleeps, sleeper, sleeper->latest.frame, from_ns, from_ns + weight_ns);
	return is_new;
}

static void look_at_all(struct sleeps *sleeps, int64_t weight_ns, bool rechecks)
{
	struct sleeper *sleeper = sleeps->threads, *next;
	size_t stacks = 0;

	/* The count keeps it from meeting a thread again that it has moved to the end. */
	for (size_t left = HASH_COUNT(sleeps->threads); left; left--, sleeper = next) {
		next = sleeper->hh.next;
		sleeper->is_parked &= !rechecks;
		if (!sleeper->is_parked)
			stacks += look_at(sleeps, sleeper, weight_ns, stacks < MAX_STACKS_PER_LOOK);
	}
}

void sleeps_look(struct sleeps *sleeps)
{
	int64_t now_ns = clock_now_ns(), gap_ns = now_ns - sleeps->looked_ns;
	bool rechecks = now_ns - sleeps->rechecked_ns >= RECHECK_EVERY_NS;

	if (gap_ns < MIN_LOOK_GAP_NS)
		return;
	sleeps->looked_ns = now_ns;
	sleeps->rechecked_ns = rechecks ? now_ns : sleeps->rechecked_ns;
	/* If ttft was held up, one short sleep must not stand for all of that time. */
	look_at_all(sleeps, MIN(gap_ns, LONG_SLEEP_NS), rechecks);
}

void sleeps_finish(struct sleeps *sleeps, int64_t until_ns)
{
	look_at_all(sleeps, 0, true);
	while (sleeps->threads)
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): HASH_DEL advances the head */
		drop(sleeps, sleeps->threads, until_ns);
}

/* A sleep that is still going on is read again at the next look. */
void sleeps_forget_frames(struct sleeps *sleeps)
{
	for (struct sleeper *sleeper = sleeps->threads; sleeper; sleeper = sleeper->hh.next) {
		sleeper->latest = sleeper->before = (struct seen_sleep){};
		sleeper->is_parked = false;
	}
}

struct sleeps *sleeps_new(struct spaces *spaces, struct sleep_sink sink)
{
	struct sleeps *sleeps = xzalloc(sizeof(*sleeps));

	sleeps->spaces = spaces;
	sleeps->sink = sink;
	sleeps->sample = xzalloc(sizeof(*sleeps->sample) + MAX_STACK_BYTES);
	return sleeps;
}

void sleeps_free(struct sleeps *sleeps)
{
	while (sleeps->threads)
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): HASH_DEL advances the head */
		drop(sleeps, sleeps->threads, 0);
	free(sleeps->sample);
	free(sleeps);
}
