/*
 * Checks what ttft read of an engine against what the server's HTTP replies say. Neither an
 * engine's messages nor the structs that uprobes read are a stable interface, so a new release can
 * change them with no other sign.
 *
 * With an engine channel, a reply that ended normally disagrees if:
 *
 * - It ended at the token limit, but the job's last output has no finish_reason, or one other than
 *   "length" or "".
 * - Its usage has more output tokens than the job's outputs hold. At the token limit the two must
 *   be equal.
 * - The job has marks, but no MARK_SCHEDULED.
 * - The engine's traits promise steps with its marks, or replies that name their jobs, and none has
 *   come.
 *
 * A different count of prompt or cached tokens discards only the engine's counts of those.
 *
 * With uprobes alone, the job must have a mark and an output. It must also have the reply's number
 * of output tokens, no more cached tokens than the reply, and about the same time for the prompt.
 *
 * A request whose reply disagrees loses the engine's figures. After three such requests in a row,
 * all of that front end's do: for good with uprobes, and until replies agree again with an engine
 * channel.
 */
#pragma once

#include "base/base.h"

struct jobs;
struct request;

/* The part of a front end that check.c writes. */
struct reading_check {
	/* How many replies in a row disagreed on events, on output tokens and on prompt tokens. */
	int misreads, count_misreads, prompt_misreads;
	bool is_misread;       /* too many did */
	bool ids_have_matched; /* some reply's id has named a job */
};

/* The part of a request that check.c writes. */
struct request_check {
	bool is_misread;	/* nothing that was read of its jobs is trusted */
	bool prompt_is_misread; /* only the counts of its prompt's tokens are not */
};

/* Call this after the last try to join the request, and before its record is made. */
void check_reading(struct request *request, const struct jobs *jobs);
