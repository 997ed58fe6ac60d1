/* The cause model_loading: its evidence and its advice. */
#pragma once

#include "diagnose/cause_table.h"

/* What was loaded. The blame's name is one of these. */
#define LOADED_ADAPTER "adapter"
#define LOADED_MODEL "model"		     /* beside those that were loaded already */
#define LOADED_REPLACEMENT "model_replaced" /* in place of another */

void word_model_loading(char to[SENTENCE_BYTES], const struct blame *blame);
void advise_model_loading(struct advice *advice, const struct blame *blame);
