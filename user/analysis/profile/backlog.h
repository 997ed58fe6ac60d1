/*
 * Holds samples until it is known which parts of TTFT they fell in. A request's record comes only
 * after its last token, long after the samples that were taken during its wait.
 */
#pragma once

#include "analysis/profile/stalls.h"

#define MAX_WAITING_SAMPLES (512 * 1024)

/* All zeros is empty. */
struct backlog {
	struct buffer samples; /* struct held_sample */
	uint32_t frames;       /* every sample's frame has a lower id than this */
	struct spans spans;
	struct stall_list stalls; /* each gets its stack when its samples are counted */
	int64_t settled_ns;	  /* samples up to then were counted early, for lack of room */
};

void backlog_add_sample(struct backlog *backlog, const struct held_sample *sample);
/*
 * Only a request that is counted gets samples in its parts. Returns false if samples from its wait
 * may have been counted already.
 */
bool backlog_add_record(struct backlog *backlog, int64_t server, const struct record *record,
			bool is_counted);
/* Counts all of one server's samples. With UNKNOWN, counts every server's and frees their memory.
 */
void backlog_settle(struct backlog *backlog, int64_t server);
