/* The cause cache_misses: what it cost, its evidence, and the advice for each kind of miss. */
#pragma once

#include "diagnose/cause_table.h"

measure_function measure_cache_misses;
void word_cache_misses(char to[SENTENCE_BYTES], const struct blame *blame);
void advise_cache_misses(struct advice *advice, const struct blame *blame);
