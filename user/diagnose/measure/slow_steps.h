/* The causes of slow steps, and the words for those that have no other evidence. */
#pragma once

#include "diagnose/cause_table.h"
#include "diagnose/slow_runs.h"

/* Makes the delay the evidence of a blame. */
void blame_set_slow_delay(struct blame *blame, const struct record *record,
			  const struct slow_delay *delay);

void word_engine_stall(char to[SENTENCE_BYTES], const struct blame *blame);
void word_costly_request(char to[SENTENCE_BYTES], const struct blame *blame);
void advise_costly_request(struct advice *advice, const struct blame *blame);
