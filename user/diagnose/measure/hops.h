/*
 * The causes that lie in a proxy, or in how requests are spread over replicas. analysis/hops.h
 * gathers the evidence once the record has its own cause. Each function here replaces that cause if
 * its own explains the wait better, and then puts the new blame in `storage`. A name is that of a
 * proxy or a replica, and is safe to print.
 */
#pragma once

#include "diagnose/cause_table.h"

struct proxy_times {
	const char *name;
	int64_t own_us, calls_us, retry_us, reply_us; /* reply_us may be UNKNOWN */
	int64_t attempts;
};

struct roomy_replica {
	const char *name;
	double own_open,
		open; /* the mean open requests of the request's replica, and of this one */
	bool served_nothing;
};

/* A quick test, which needs no name. */
bool proxy_may_be_to_blame(const struct proxy_times *times);
void blame_proxy(struct record *record, const struct proxy_times *times, struct blame *storage);
/* Whether a replica with room would have spared the request that cause. */
bool cause_is_queueing(enum cause cause);
void blame_imbalance(struct record *record, const struct roomy_replica *other,
		     struct blame *storage);
void blame_slow_replica(struct record *record, double times, const char *twin,
			struct blame *storage);
/* That replica had computed the prompt's first `tokens`. This also sets the record's cache miss. */
void blame_other_replica(struct record *record, int64_t tokens, const char *name, bool is_guess,
			 struct blame *storage);

void word_slow_proxy(char to[SENTENCE_BYTES], const struct blame *blame);
void advise_slow_proxy(struct advice *advice, const struct blame *blame);
void word_retries(char to[SENTENCE_BYTES], const struct blame *blame);
void word_imbalance(char to[SENTENCE_BYTES], const struct blame *blame);
void word_slow_replica(char to[SENTENCE_BYTES], const struct blame *blame);
