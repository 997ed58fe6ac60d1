/* How busy a replica was in each second, and how long its steps took at each size of batch. */
#pragma once

#include "base/buffer.h"
#include "timeline/steps.h"

#define BATCH_CLASSES 44 /* four to a doubling */
#define TIME_BINS_PER_DOUBLING 16
#define TIME_BINS (24 * TIME_BINS_PER_DOUBLING)

/* All zeros is empty. */
struct replica_load {
	struct buffer seconds; /* struct busy_second, from first_s to the latest */
	int64_t first_s;
	int64_t noted_us, open;	  /* when the open requests were last counted, and how many */
	struct step_times *steps; /* NULL until the first step */
	int64_t step_count;
};

/* Means over a stretch of time. */
struct busyness {
	double open;	     /* requests */
	double queued_share; /* of its steps: those that left a request waiting */
};

/* Times are Unix times. most_seconds bounds how much is remembered. */
void load_note_open(struct replica_load *load, int64_t now_us, int64_t open, size_t most_seconds);
void load_take_step(struct replica_load *load, const struct event *step);
void load_free(struct replica_load *load);

/* Whether the replica was watched for all of that time. */
bool load_covers(const struct replica_load *load, int64_t from_us, int64_t until_us);
/* Over as much of that time as was watched. */
struct busyness load_during(const struct replica_load *load, int64_t from_us, int64_t until_us);
bool loads_overlap(const struct replica_load *one, const struct replica_load *other);
/* How many times as long one's steps take as the other's, at equal batches. NAN if not known. */
double load_step_ratio(const struct replica_load *one, const struct replica_load *other);
