/*
 * The options that limit an engine's scheduler. They are the only part of a server's command line
 * that reaches a capture, and only as numbers.
 */
#pragma once

#include "engine/config.h"

enum limit {
	LIMIT_SEQUENCES,       /* requests that run at once */
	LIMIT_TOKENS,	       /* the token budget of one step */
	LIMIT_THRESHOLD,       /* tokens of one prompt in one step, or 0 for no such limit */
	LIMIT_BLOCKS,	       /* the size of the KV cache */
	LIMIT_BLOCK_TOKENS,    /* the size of one block */
	LIMIT_CACHE_BYTES,     /* another way to give the size of the KV cache */
	LIMIT_CONTEXT,	       /* tokens in the KV cache, which the sequences divide up */
	LIMIT_CHUNKED_PREFILL, /* 1 or 0: a prompt may be spread over several steps */
	LIMIT_PREFIX_CACHING,  /* 1 or 0 */
	LIMITS
};

/* How an engine spells one limit. An engine that lacks the limit leaves this empty. */
struct limit_option {
	const char *flag;	/* with its dashes */
	const char *other_flag; /* another name for it, or NULL */
	const char *off_flag;	/* for a switch: the flag that turns it off */
	/* The lowest default of any release or GPU, or 0. It stands in for a limit never reached.
	 */
	int64_t least_default;
};

/* Where the schedulers that model/simulate.h describes differ from each other. */
struct scheduler_habits {
	bool reserves_prompt; /* a job starts only if its whole prompt fits in the KV cache */
	bool lifts_threshold_when_alone;
};

enum limit_source { SOURCE_NONE, SOURCE_GIVEN, SOURCE_OBSERVED };

/* All zeros means that none is known. */
struct limits {
	int64_t value[LIMITS];
	enum limit_source source[LIMITS];
};

/* Reads the limits that a command line or a config file gives. config may be NULL. */
struct limits limits_read(const struct limit_option options[LIMITS], char *const *argv,
			  const struct config *config);
/* The limit with this name, which may have dashes before it and '_' for '-'. LIMITS if none. */
enum limit limit_named(const struct limit_option options[LIMITS], const char *name);
/* Reads 2048, 2k (2,000) or 2K (2,048), and likewise m, M, g and G. UNKNOWN for other text. */
int64_t limit_parse(const char *text);

/* The option's name without its dashes, or NULL if the engine lacks the limit. */
static inline const char *limit_name(const struct limit_option *option)
{
	return option->flag ? option->flag + 2 : NULL;
}

static inline int64_t limit_value(const struct limits *limits, enum limit limit)
{
	return limits->source[limit] ? limits->value[limit] : UNKNOWN;
}

/* For any limit but LIMIT_CACHE_BYTES. */
static inline int32_t limit_or(const struct limits *limits, enum limit limit, int32_t otherwise)
{
	return limits->source[limit] ? (int32_t)limits->value[limit] : otherwise;
}

static inline void limit_set(struct limits *limits, enum limit limit, int64_t value,
			     enum limit_source source)
{
	limits->value[limit] = value;
	limits->source[limit] = known(value) ? source : SOURCE_NONE;
}

/* Whether a limit can have this value. Only a threshold or a switch can be 0. */
static inline bool limit_allows(enum limit limit, int64_t value)
{
	bool may_be_zero = limit == LIMIT_THRESHOLD || limit >= LIMIT_CHUNKED_PREFILL;

	return value >= !may_be_zero && (value <= INT32_MAX || limit == LIMIT_CACHE_BYTES);
}
