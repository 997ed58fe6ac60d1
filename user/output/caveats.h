/* Sentences that say what a summary's figures leave out, for the text, the JSON and the page. */
#pragma once

#include "output/output.h"

#define MAX_CAVEATS (6 + UNSPLIT_REASONS)
#define CAVEAT_BYTES 160

/* Each caveat is one sentence that fits on a line. Returns how many there are. */
size_t caveats_describe(const struct summary *summary, char caveats[MAX_CAVEATS][CAVEAT_BYTES]);
