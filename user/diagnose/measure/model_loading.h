/* The cause model_loading: its evidence and its advice. */
#pragma once

#include "diagnose/cause_table.h"

/* What was loaded. The blame's name is one of these. */
#define LOADED_ADAPTER "adapter"
#define LOADED_MODEL "model"		    /* beside those that were loaded already */
#define LOADED_REPLACEMENT "model_replaced" /* in place of another */

/*
 * Measures the wait for a router's child, and takes that time out of slow_preprocess. So its row
 * must come after that one. A change of adapter is measured with the step that it made slow.
 */
measure_function measure_model_loading;

void word_model_loading(char to[SENTENCE_BYTES], const struct blame *blame);
void advise_model_loading(struct advice *advice, const struct blame *blame);
