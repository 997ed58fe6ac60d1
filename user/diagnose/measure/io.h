/* The cause waiting_on_io: its evidence and its advice. */
#pragma once

#include "diagnose/cause_table.h"

/*
 * Adds cost_ns to the blame for CAUSE_IO. The wait becomes the blame's evidence if it cost more
 * than all that the blame held before. The cost can exceed the wait, by the queue that the wait
 * left.
 */
void blame_add_io(struct blame *blame, enum waiter waiter, const struct service_wait *wait,
		  int64_t cost_ns);

/* What one request lost to the front end's calls. */
struct front_end_io {
	struct service_wait own; /* the calls that were made for it */
	/* The event loop slept on anyone's calls, while the request was in each of these states. */
	struct service_wait unread, unprepared, unwritten;
};

/* As the evidence and explain name them in JSON. */
const char *waiter_name(enum waiter waiter);

struct front_end_io find_front_end_io(const struct record *record);
/*
 * Measures the front end's calls, and takes their time out of the front end's other causes. So its
 * row must come after theirs. The engine's calls are measured with the steps that they made slow.
 */
measure_function measure_io;

void word_io(char to[SENTENCE_BYTES], const struct blame *blame);
void advise_io(struct advice *advice, const struct blame *blame);
