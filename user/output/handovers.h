/*
 * What the text and the JSON both show of requests that one server prefilled and another decoded.
 */
#pragma once

#include "output/output.h"

/* Such as "prefill: queue". */
const char *leg_label(enum leg leg);
/* The number of requests that were found on both servers. */
int64_t handover_pair_count(const struct handovers *handovers);
struct distribution leg_distribution(const struct handovers *handovers, enum leg leg);
