/* The cause cache_misses: what it cost, its evidence, and the advice for each kind of miss. */
#pragma once

#include "diagnose/cause_table.h"

measure_function measure_cache_misses;
void word_cache_misses(char to[SENTENCE_BYTES], const struct blame *blame);
void advise_cache_misses(struct advice *advice, const struct blame *blame);

/* Says why a record's tokens were not cached, whatever its cause. Adds nothing if that is unknown.
 */
void word_cache_miss(char to[SENTENCE_BYTES], const struct record *record);
