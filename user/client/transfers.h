/* The requests that ttft bench has in flight, on one thread. Each gives the events of an exchange.
 */
#pragma once

#include "capture/event.h"
#include "client/endpoint.h"

#define MAX_TRANSFERS 16384

struct order {
	struct json_object *body; /* it is taken over */
	int64_t planned_ns, asked_prompt_tokens;
	bool is_recorded;
};

/* How the last to end did. */
struct verdict {
	bool failed;
	bool has_event, is_whole; /* the second, if it was not streamed */
	CURLcode code;
	long status;
	int64_t prompt_tokens;
	char reply[1024]; /* its start */
};

struct tally {
	size_t open, most_open; /* the second is what the limit on descriptors allows */
	int64_t ended, failed;
	int64_t recorded, sent_late; /* of those, how many went out well after their time */
	int64_t resent;		     /* and how many had to go out again, on a new connection */
	struct verdict last, first_failure;
};

struct transfers;

/* A wait ends early if stop_fd is readable. */
struct transfers *transfers_new(const struct endpoint *endpoint, struct event_sink sink,
				int stop_fd);
/* Those that are still open are left unfinished. */
void transfers_free(struct transfers *transfers);
void transfers_start(struct transfers *transfers, const struct order *order);
/* Works until something has happened, or until that time. False if it is to stop. */
bool transfers_wait(struct transfers *transfers, int64_t until_ns);
struct tally *transfers_tally(struct transfers *transfers);
