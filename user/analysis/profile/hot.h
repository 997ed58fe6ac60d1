/* What a profile came to, and where its time went in each component. */
#pragma once

#include "analysis/profile.h"
#include "analysis/profile/backlog.h"
#include "capture/stacks.h"

#define MAX_HOT_SPOTS 10

struct profile_results {
	struct stacks stacks; /* a frame in which a stack has ended has a struct tally */
	int64_t samples;
	int64_t lost;	       /* samples and waits that the ring or a table had no room for */
	int64_t late_requests; /* some of their samples had gone to PLACE_OTHER before they ended */
	size_t places; /* without PLACE_OTHER if requests were left out, as it holds theirs too */
};

struct hot_spot {
	const struct frame *frame; /* the end of one of its stacks */
	const char *under;	   /* if that has no symbol, the nearest caller with one, or NULL */
	int64_t ns;
};

struct hot_list {
	int64_t total_ns;
	size_t count;
	struct hot_spot spots[MAX_HOT_SPOTS]; /* the largest first */
};

/* Once it is finished. */
const struct profile_results *profile_results(const struct profile *profile);
/* By the time in the function itself. */
void hot_functions(const struct profile_results *results, size_t place, struct hot_list *list);
/* By the time runnable. */
void hot_threads(const struct profile_results *results, size_t place, struct hot_list *list);
/* Such as "socket_wait". Returns to. */
const char *place_name(char to[32], size_t place);
