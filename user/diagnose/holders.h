/* Finds the jobs that held what a request waited for, where that was not a place in the batch. */
#pragma once

#include "timeline/request_context.h"

/*
 * These give a buffer of struct interval, each a job's.
 *
 * A deferred request waits for the running jobs of other adapters, if it needs an adapter slot,
 * or for all running jobs, if it may not share a batch with them.
 */
struct buffer deferral_holders(const struct request_context *context);
/*
 * Blocks are pinned by jobs that ended without freeing them, as a prefill server's do until the
 * decode server fetches them. The engine shows only that its usage did not fall when they ended.
 * This is empty unless nothing ran for most of the request's wait.
 */
struct buffer pinned_block_holders(const struct request_context *context);
