/*
 * Counts the clients that leave a front end with no job yet known against the aborts of jobs with
 * no request yet known and no token. An abort follows its client's leaving, so while just one
 * client is unaccounted for, the next abort is that client's.
 */
#pragma once

#include "base/base.h"

/* All zeros is none. */
struct departures {
	int64_t clients, aborts; /* since the two were last equal */
	int64_t last_exchange, last_left_ns;
	int64_t unexplained_ns; /* when there was last an abort that was no such client's */
};

void departures_add(struct departures *departures, int64_t exchange, int64_t now_ns);
/* Returns false if no client is unaccounted for. Sets *exchange to 0 unless just one was. */
bool departures_take_abort(struct departures *departures, int64_t *exchange);
/* The front end has served a request that it read then, so it has seen all who left before. */
void departures_forget_before(struct departures *departures, int64_t read_ns);
