/*
 * The causes of a slow request that ttft can name. All that is known about a cause is in its row of
 * the table in causes.c. To add a cause, add a member here, a row there, and a function in
 * measure/.
 */
#pragma once

#include "base/base.h"

/* A delay that a user can feel. */
#define NOTICEABLE_NS (100 * NS_PER_MS)

/* Metrics and help list the causes in this order. No decision depends on the order. */
enum cause {
	CAUSE_NONE,
	CAUSE_SATURATED,
	CAUSE_RANK,
	CAUSE_KV_CACHE,
	CAUSE_LONG_PROMPTS,
	CAUSE_ABANDONED,
	CAUSE_DEFERRED,
	CAUSE_ENGINE_STALL,
	CAUSE_CACHE_MISSES,
	CAUSE_GPU_IDLE,
	CAUSE_COMPILING,
	CAUSE_THROTTLED,
	CAUSE_FRONT_END_STALL,
	CAUSE_FRONT_END_BUSY,
	CAUSE_PREPROCESS,
	CAUSE_WITHHELD,
	CAUSE_NAGLE,
	CAUSE_IO,
	CAUSE_MODEL_LOADING,
	CAUSE_COSTLY_REQUEST,
	CAUSE_SMALL_CHUNKS,
	CAUSE_IMBALANCE,
	CAUSE_SLOW_REPLICA,
	CAUSE_SLOW_PROXY,
	CAUSE_RETRIES,
	/* This is about the time after the first token. So it can be a finding, but no record's
	   cause. */
	CAUSE_STREAMS_STALLED,
	CAUSES
};
#define RECORD_CAUSES CAUSE_STREAMS_STALLED

/* The name that records, findings and metrics give the cause. NULL for CAUSE_NONE. */
const char *cause_id(enum cause cause);
/* Whether the model of the scheduler gives the advice for this cause, where there is a model. */
bool cause_is_modelled(enum cause cause);
/* The processes in which a stack can explain the cause, as bits of enum part_worker. */
unsigned int cause_held_by(enum cause cause);
/* Whether `cause` ranks above `other`: by cost or count, and in a tie by priority. */
bool cause_outranks(enum cause cause, int64_t amount, enum cause other, int64_t other_amount);
