/* The cause model_loading: its evidence and its advice. */
#pragma once

#include "diagnose/cause_table.h"

/* The blame's name, if what was loaded is not a model. */
#define LOADED_ADAPTER "adapter"

/*
 * Measures the wait for a model, and takes that time out of slow_preprocess. So its row
 * must come after that one. A change of adapter is measured with the step that it made slow.
 */
measure_function measure_model_loading;

void word_model_loading(char to[SENTENCE_BYTES], const struct blame *blame);
void advise_model_loading(struct advice *advice, const struct blame *blame);
