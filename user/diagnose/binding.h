/*
 * Which of the scheduler's limits kept a waiting request out of the batch.
 *
 * Each step that passed the request over is put down to one limit, and the limit with the most time
 * is named:
 * - the cap on sequences, if the batch was at it;
 * - the KV cache, if it was nearly full, or if the step only decoded a batch that was under the
 *   cap, or if blocks were in use while nothing ran;
 * - the token budget, if the step left a prompt unfinished or started only some of the queue.
 *
 * A larger budget would not have started a request that another limit kept out afterwards, so its
 * earlier steps go to that limit too. Time spent preempted goes to the KV cache.
 *
 * A cap that the options do not give is taken to be the largest batch so far, but only in steps
 * that had no other reason to leave the request waiting.
 *
 * If the steps are not all visible, a request was kept out if it waited through several decodes
 * or started just as another ended: by the KV cache if the batch was well under its cap, and
 * otherwise by the cap.
 */
#pragma once

struct request_context;

enum binding {
	BINDING_NONE,
	BINDING_SEQUENCES,
	BINDING_TOKENS,
	BINDING_KV_CACHE,
	BINDING_ADAPTERS,
	BINDINGS
};

/* As records spell them, and as sentences do. Both have NULL for BINDING_NONE. */
extern const char *const binding_names[BINDINGS], *const binding_phrases[BINDINGS];

/* BINDING_NONE if the request was not passed over, or if the steps do not show why. */
enum binding binding_find(const struct request_context *context);
/* The same for the part of the wait in which it was not deferred. The context must have a job. */
enum binding binding_of_queue(const struct request_context *context);
