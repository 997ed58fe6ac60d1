/*
 * Include this for uthash. It sets a faster hash function, with a random seed so that a client
 * cannot choose ids that collide.
 */
#pragma once

#include <string.h>

#include "base/base.h"

/* Random in each run. No result depends on it, since uthash iterates in order of insertion. */
extern uint64_t table_seed;

static inline uint64_t table_mix(uint64_t hash, uint64_t word)
{
	__uint128_t product = (__uint128_t)(hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline unsigned int table_hash(const void *key, size_t size)
{
	const unsigned char *bytes = key;
	uint64_t hash = table_seed + size, word = 0;

	if (size < sizeof(word)) {
		memcpy(&word, bytes, size);
		return (unsigned int)table_mix(hash, word);
	}
	for (size_t at = 0; at < size; at += sizeof(word)) {
		memcpy(&word, bytes + MIN(at, size - sizeof(word)), sizeof(word));
		hash = table_mix(hash, word);
	}
	return (unsigned int)table_mix(hash, 0);
}

#define HASH_FUNCTION(key, size, hash) ((hash) = table_hash(key, size))
#include <uthash.h>

/* Grow sooner: at uthash's default of ten items a bucket, a lookup is mostly cache misses. */
#undef HASH_BKT_CAPACITY_THRESH
#define HASH_BKT_CAPACITY_THRESH 6U

/* Empties the table, and gives each item that it had to the loop's body, which may free it. */
/* NOLINTBEGIN(bugprone-macro-parentheses): item is a declaration */
#define FOR_EACH_REMOVED(item, table) \
	for (typeof(table) after_, item = ({ \
					   typeof(table) first_ = (table); \
					   HASH_CLEAR(hh, table); \
					   first_; \
				   }); \
	     item && (after_ = item->hh.next, true); item = after_)
/* NOLINTEND(bugprone-macro-parentheses) */
