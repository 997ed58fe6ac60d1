/* The results of a profile: the functions and threads that took the most time in each place. */
#pragma once

#include "analysis/profile.h"
#include "analysis/profile/backlog.h"
#include "capture/stacks.h"

#define MAX_HOT_SPOTS 10

struct profile_results {
	struct stacks stacks; /* the innermost frame of each stack has a struct tally */
	bool has_blocked;     /* older captures have no stacks of blocked threads */
	int64_t samples;
	int64_t lost;	       /* samples and waits that the ring or a table had no room for */
	int64_t late_requests; /* they ended after some of their samples were counted as "other" */
	/* Omits PLACE_OTHER if requests were filtered out, because that place has their samples. */
	size_t places;
};

struct hot_spot {
	const struct frame *frame; /* the innermost frame of one of its stacks */
	const struct name
		*under; /* if the frame has no symbol, the nearest caller that has; or NULL */
	int64_t ns;
};

struct hot_list {
	int64_t total_ns;
	size_t count;
	struct hot_spot spots[MAX_HOT_SPOTS]; /* the largest first */
};

/* These two are valid after profile_finish(). */
const struct profile_results *profile_results(const struct profile *profile);
/* A struct stall for each stack that was wanted. Its frame is NULL if no stack held it. */
const struct buffer *profile_stalls(const struct profile *profile);
/* Ranks functions by their own time, without their callees. */
void hot_functions(const struct profile_results *results, size_t place, struct hot_list *list);
/* Ranks the functions in which threads slept: the innermost Python function, if there is one. */
void hot_sleeps(const struct profile_results *results, size_t place, struct hot_list *list);
/* Ranks threads by their time waiting for a CPU. */
void hot_threads(const struct profile_results *results, size_t place, struct hot_list *list);
/* Gives a name such as "socket_wait". Returns `to`. */
const char *place_name(char to[32], size_t place);
