/*
 * The stalls of slow requests, each with the stack that held it (holder.h).
 *
 * A request's stall is the span that its cause gives, or else the longest part of its wait that the
 * cause can be about. The part says which processes to search: see the workers in parts.h.
 */
#pragma once

#include "analysis/profile/samples.h"
#include "base/buffer.h"

#define MAX_STALLS 1000

struct stall {
	char *request; /* its id */
	int64_t wait_us;
	enum field part;
	int64_t server;
	int64_t start_ns; /* of the request */
	int64_t from_ns, until_ns;
	struct spans processes; /* has this one span, under the processes to search */
	bool is_settled;	/* the samples of its time are no longer all held */

	/* The best candidate so far. */
	const struct frame *frame; /* or NULL */
	int64_t pid, thread;
	int64_t ns[ACTIVITIES]; /* how long the thread was in that frame, within the stall */
	double doubt;		/* the lower, the better */
};

/* All zeros is empty. */
struct stall_list {
	struct buffer all; /* struct stall */
};

/* Adds the request's stall, if it has one. When full, keeps those of the slowest requests. */
void stall_list_add(struct stall_list *stalls, int64_t server, const struct record *record);
bool stall_waits_for(const struct stall *stall, const struct actor *actor);
/* Settles the stalls that began by that time: those of one server, or of all if it is UNKNOWN. */
void stall_list_settle(struct stall_list *stalls, int64_t server, int64_t time_ns);
void stall_list_free(struct stall_list *stalls);
