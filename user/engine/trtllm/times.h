/*
 * Splits a request by the times that its responses carry, when return_perf_metrics is on.
 *
 * The times say when the request was first scheduled, and when it had its first token. That is all
 * that a worker without overlap needs. With overlap, a request is scheduled while the step before
 * its own still runs, and starts only when that step ends. The worker's rounds (worker.h) show each
 * step's end, so their one uprobe stays. The others, which list each batch, are then needless.
 *
 * Where the rounds are not seen, or do not fit the times, the start is taken to be the scheduling
 * and is marked as a guess.
 */
#pragma once

#include "engine/trtllm/worker.h"
#include "wire/codec/value.h"

/* On the first worker's CLOCK_MONOTONIC. Each is UNKNOWN until the engine has set it. */
struct request_times {
	int64_t scheduled_ns, first_token_ns, last_token_ns;
	int64_t kv_requested_ns, kv_received_ns; /* on a generation server */
	bool are_given;
};

/* Takes a response's map of times, or any other value if it has none. */
struct request_times times_read(struct value map);
/* Whether the times can be true of a request that was submitted and answered at those moments. */
bool times_fit(const struct request_times *times, int64_t submitted_ns, int64_t answered_ns);
/* Whether what the uprobes showed of a sequence's first token agrees with its times. */
bool times_confirm(const struct request_times *times, const struct worker *worker,
		   const struct sequence *sequence);
/*
 * These send the marks of a request that has its first token, and return that token's stamp. worker
 * is NULL if its rounds cannot be used, and only then may sequence be. The second is for a request
 * that another server prefilled.
 */
int64_t times_mark_prefill(const struct origin *origin, const char *id,
			   const struct request_times *times, struct worker *worker,
			   const struct sequence *sequence);
int64_t times_mark_handover(const struct origin *origin, const char *id,
			    const struct request_times *times);
