/*
 * Makes a random run of vLLM with sync scheduling, as the probes would record it: the HTTP
 * connections, and both sockets of the engine channel.
 */
#pragma once

#include "tests/unit/rig.h"

#define TRAFFIC_REQUESTS 10
#define TRAFFIC_END_MS 5000

struct traffic {
	struct buffer calls; /* struct traffic_call, in time order */
	struct job_truth {
		int64_t arrived_ns, submitted_ns, started_ns, sampled_ns, written_ns;
		int prompt_tokens, output_tokens, produced;
	} jobs[TRAFFIC_REQUESTS]; /* what really happened; a job's index is its request id */
};

struct damage {
	unsigned int seed;
	bool cuts;	   /* cut each read and write into records at random */
	int lost_per_1000; /* of the records */
};

struct traffic traffic_make(unsigned int seed);
/* Plays the traffic as one whole run of the rig. Returns how many records were lost. */
int traffic_play(const struct traffic *traffic, struct damage damage);
void traffic_discard(struct traffic *traffic);
