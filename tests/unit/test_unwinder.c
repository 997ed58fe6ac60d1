/* The hand-over between the thread that polls and the thread that unwinds, on made-up samples. */
#include "tests/unit/unit.h"

#include <sched.h>
#include <semaphore.h>

#include "probe/profile/unwinder.h"

/* Stands for the kernel's ring. Sample number n is a wait at time n, in a thread named n. */
struct mock_ring {
	int64_t taken, count, lost;
	sem_t *gate; /* if set, each drain waits for it */
};

struct received {
	int64_t events, names, frames, samples, lost;
};

static int64_t drain(void *context, int64_t until_ns, struct sample_sink sink)
{
	struct mock_ring *ring = context;
	int64_t lost = ring->lost;

	if (ring->gate)
		sem_wait(ring->gate);
	for (bool wants_more = true; wants_more && ring->taken < MIN(ring->count, until_ns);) {
		struct sample sample = { ++ring->taken, .kind = SAMPLE_WAIT, .pid = 1,
					 .thread = 1 };

		snprintf(sample.thread_name, sizeof(sample.thread_name), "%d", (int)ring->taken);
		wants_more = sink.take(sink.context, &sample);
	}
	ring->lost = 0;
	return lost;
}

/* Checks that samples come in order, and that each name and frame comes before its first use. */
static void receive(void *context, const struct event *event, int parent_pid)
{
	struct received *received = context;

	(void)parent_pid;
	received->events++;
	if (event->kind == EVENT_PROFILE_NAME) {
		assert_int_equal(event->name.id, received->names++);
	} else if (event->kind == EVENT_PROFILE_FRAME) {
		assert_int_equal(event->frame.id, received->frames++);
		assert_true(event->frame.name < received->names);
	} else if (event->kind == EVENT_PROFILE_LOST) {
		received->lost += event->lost.count;
	} else {
		assert_int_equal(event->time_ns, ++received->samples);
		assert_true(event->sample.frame < received->frames);
	}
}

static struct unwinder *start(struct mock_ring *ring, struct received *received)
{
	struct unwinder *unwinder;

	assert_int_equal(unwinder_start((struct sample_source){ drain, ring },
					(struct unwound_sink){ receive, received }, &unwinder),
			 0);
	return unwinder;
}

TEST(a_poll_does_not_wait_for_a_slow_unwinder_and_the_finish_does)
{
	sem_t gate;
	struct mock_ring ring = { .count = 30, .lost = 7, .gate = &gate };
	struct received received = {};

	sem_init(&gate, 0, 0);

	struct unwinder *unwinder = start(&ring, &received);

	assert_int_equal(unwinder_poll(unwinder, 10), 0);
	assert_int_equal(unwinder_poll(unwinder, 20), 0);
	assert_int_equal(received.events, 0);
	sem_post(&gate);
	sem_post(&gate);
	unwinder_finish(unwinder, 20);
	assert_int_equal(received.samples, 20);
	assert_int_equal(received.lost, 7);
}

TEST(a_full_batch_leaves_the_other_samples_for_later_and_drops_none)
{
	struct mock_ring ring = { .count = FULL_BATCH_EVENTS };
	struct received received = {};
	struct unwinder *unwinder = start(&ring, &received);

	while (!received.events) {
		assert_int_equal(unwinder_poll(unwinder, ring.count), 0);
		sched_yield();
	}
	/* Each sample brings a name and a frame with it. */
	assert_in_range(received.events, FULL_BATCH_EVENTS, FULL_BATCH_EVENTS + 2);
	unwinder_finish(unwinder, ring.count);
	assert_int_equal(received.samples, ring.count);
}
