/*
 * Matches a client's records with a server's. Three methods run in turn, the surest first, and each
 * looks only at requests that are still unpaired. A doubtful pair is never made.
 *
 * 1. By id. A request id, or else a response id, that exactly one request on each side has.
 *
 * 2. By number. Some load generators send ids that are a prefix and a count from 0, but do not save
 *    them. Each prefix that the servers saw is scored against the client's run, and if one clearly
 *    fits best, the client's Nth request is paired with PREFIX<N>.
 *
 * 3. By shape and time. A request's shape is its outcome, token counts and TTFT. The hosts' clocks
 *    are never assumed to agree, so the shift between them is found first, for each server capture:
 *    from the pairs that exist, or else by a vote among all requests whose shapes fit. Two requests
 *    are then paired if, after the shift, each is by far the other's nearest. If a voted shift
 *    pairs fewer than half of the requests, its pairs are undone.
 */
#pragma once

#include "analysis/pairs.h"

void match_by_ids(struct pairs *pairs);
void match_by_numbers(struct pairs *pairs);
void match_by_order(struct pairs *pairs);
