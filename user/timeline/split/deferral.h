/*
 * Finds the part of a job's wait in which the engine had room for it, but passed it over.
 *
 * A scheduler skips a job that waits for a remote KV cache, a grammar or a LoRA slot, and does not
 * report that. So for a job that has such a need, the moments at which it must have been skipped
 * are collected: a later job overtook it, the engine was idle, or a step ran with room to spare.
 * For any job, a step at which the engine counted every waiting job as skipped is such a moment.
 * The longest run of such moments with few steps between them is the deferred time.
 *
 * None of that is needed if the engine reports when it fetched the job's KV cache, or when it
 * gave the job a slot.
 */
#pragma once

#include "timeline/request_context.h"

/* Sets deferred_from_ns, deferred_until_ns and deferral, if the job was deferred. */
void context_find_deferral(struct request_context *context);
