/* The ways to make a pair, from the surest down. Each leaves alone what has a partner. */
#pragma once

#include "analysis/pairs.h"

/* By a request id, or a reply's, that just one request on each side has. */
void match_by_ids(struct pairs *pairs);
/* By request ids at the servers that are one prefix and then the client's places, from 0. */
void match_by_numbers(struct pairs *pairs);
/* By shape, and by the gaps between starts. The two hosts' clocks are never taken to agree. */
void match_by_order(struct pairs *pairs);
