/*
 * Finds the worker's sequence for a request on the engine channel. The channel names a request by
 * the front end's id, and the worker's calls by the engine's own.
 *
 * The engine id in the response is tried first, but a postprocess worker leaves it out, and some
 * releases before 1.2 send garbage. With one front end, engine ids are given in the order of
 * submission, so the offset from an earlier binding is tried next. Last comes a search of the
 * latest steps for the only sequence that fits. In every case the prompts' lengths must agree.
 */
#pragma once

#include "engine/trtllm/worker.h"

/* A request that has just had its first response. */
struct wanted {
	int64_t submitted_ns, prompt_tokens;
	int64_t position; /* in the order of submission, or UNKNOWN if that says nothing of ids */
	int64_t engine_id, tokens; /* in the response; either may be UNKNOWN */
	bool streams;
};

/*
 * origin is the worker's. Returns NULL if no sequence is surely the request's, and then sets
 * *is_unseen if the calls should have shown one and did not.
 */
struct sequence *bind_sequence(struct worker *worker, const struct origin *origin,
			       const struct wanted *wanted, bool *is_unseen);
