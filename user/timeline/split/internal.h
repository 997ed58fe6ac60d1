/* What the files of split/ share while they fill in one record, whose unit is the microsecond. */
#pragma once

#include "timeline/request.h"

struct split {
	const struct request *request;
	const struct jobs *jobs;
	struct record *record;
	const struct job *job; /* of the choice that was written first, or NULL */
	bool streamed;
	bool marks_are_guess; /* the start is an estimate whatever GPU records show */
	bool start_is_guess, prefilled_is_guess;
	bool foreign_clock;   /* the engine's clock is not this host's */
	int64_t shift_ns;     /* from the engine's clock to the host's */
	int64_t marks[MARKS]; /* in microseconds, once split_place_marks() has returned */
	enum mark
		last; /* where the server's TTFT ends: WRITTEN, or SAMPLED if it is not streamed */
};

/* marks.c. The record must have its outcome. */
void split_place_marks(struct split *split, struct jobs *jobs);
/* times.c */
void split_fill_parts(const struct split *split, const struct request_context *context);
void split_fill_ttft(const struct split *split);
void split_fill_client(const struct split *split);
void split_fill_waits(const struct split *split, int64_t now_ns);
/* gpu.c */
void split_fill_gpu(const struct split *split);
/* cache.c. The record must have its counts and its parts. */
void split_fill_cache(const struct split *split, struct jobs *jobs);
/* tokens.c */
void split_fill_counts(const struct split *split);
void split_fill_pace(const struct split *split);

static inline int64_t to_us(int64_t ns)
{
	return known(ns) ? (ns + NS_PER_US / 2) / NS_PER_US : UNKNOWN;
}

/* UNKNOWN if either end is, and never negative. */
static inline int64_t elapsed(int64_t from, int64_t to)
{
	return known(from) && known(to) ? MAX(to - from, 0) : UNKNOWN;
}

/* An UNKNOWN sum counts as 0, and an UNKNOWN part changes nothing. */
static inline void add_known(int64_t *sum, int64_t part)
{
	if (known(part))
		*sum = MAX(*sum, 0) + part;
}

/* Moves this much time from one of the record's parts to another, or as much as the first has. */
static inline void move_time(struct record *record, enum field from, enum field to, int64_t ns)
{
	if (!known(record->number[from]))
		return;

	int64_t us = MIN(to_us(MAX(ns, 0)), record->number[from]);

	record->number[from] -= us;
	add_known(&record->number[to], us);
}
