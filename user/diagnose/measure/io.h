/* The cause waiting_on_io: its evidence and its advice. */
#pragma once

#include "diagnose/cause_table.h"

/*
 * Adds cost_ns to the blame for CAUSE_IO. The wait becomes the blame's evidence if it cost more than
 * all that the blame held before. The cost can exceed the wait, by the queue that the wait left.
 */
void blame_add_io(struct blame *blame, enum waiter waiter, const struct service_wait *wait,
		  int64_t cost_ns);

void word_io(char to[SENTENCE_BYTES], const struct blame *blame);
void advise_io(struct advice *advice, const struct blame *blame);
