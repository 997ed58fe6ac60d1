/*
 * Matches aborts to the clients that caused them. It counts clients that left before their job was
 * known, against aborts of unclaimed jobs that had no token. An abort follows its client's leaving.
 * So while exactly one client is unaccounted for, the next abort is for that client.
 */
#pragma once

#include "base/base.h"

/* All zeros is none. */
struct departures {
	int64_t clients, aborts; /* since the two were last equal */
	int64_t last_exchange, last_left_ns;
	int64_t unexplained_ns; /* the last abort that no such client explains */
};

void departures_add(struct departures *departures, int64_t exchange, int64_t now_ns);
/*
 * Counts an abort. Returns false if no client was unaccounted for. Sets *exchange to the client's
 * if exactly one was, and to 0 otherwise.
 */
bool departures_take_abort(struct departures *departures, int64_t *exchange);
/*
 * The front end has submitted a request that it read at this time, so it is done with every client
 * that left before.
 */
void departures_forget_before(struct departures *departures, int64_t read_ns);
