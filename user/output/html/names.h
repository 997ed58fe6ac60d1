/*
 * Gives blockers their ids in a single pass over the records. A blocker's own record can come
 * before or after the record of the request that it held up, so the latest records are remembered.
 */
#pragma once

#include "base/lru_map.h"
#include "diagnose/explanation.h"

/* About how many records are remembered. Each takes two entries of the map. */
#define NAMED_RECORDS (MAX_LRU_ENTRIES / 2)

/* Exchanges and groups are numbered within one server. This tells the servers apart. */
struct server_key {
	uintptr_t address;
	int64_t first_ns;
};

/* The record must still have its context. */
struct server_key server_key_of(const struct record *record);
void names_add(struct lru_map *names, const struct record *record);
/* Does nothing if the blocker is no request, or has its id, or its record is not remembered. */
void names_give(struct lru_map *names, struct server_key server, struct blocker *blocker);
