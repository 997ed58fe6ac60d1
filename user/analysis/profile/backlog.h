/*
 * Holds samples until it is known which parts of TTFT they fell in. A request's record comes only
 * after its last token, long after the samples that were taken during its wait.
 */
#pragma once

#include "analysis/profile/spans.h"
#include "base/buffer.h"

#define MAX_WAITING_SAMPLES (512 * 1024)

/* One stack's time in each place. */
struct tally {
	int64_t thread; /* the thread, if this counts time waiting for a CPU; else 0 */
	int64_t ns[PLACES];
};

struct waiting_sample {
	struct actor actor;
	int64_t end_ns, length_ns;
	struct tally *tally; /* where its time will go */
};

/* All zeros is empty. */
struct backlog {
	struct buffer samples;
	struct spans spans;
	int64_t settled_ns; /* samples up to then were counted early, for lack of room */
};

void backlog_add_sample(struct backlog *backlog, const struct waiting_sample *sample);
/* Returns false if samples from the request's wait may have been counted already. */
bool backlog_add_record(struct backlog *backlog, int64_t server, const struct record *record);
/* Counts all of one server's samples. With UNKNOWN, counts every server's and frees the memory. */
void backlog_settle(struct backlog *backlog, int64_t server);
