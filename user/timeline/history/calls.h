/*
 * Logs the server's waits for other services, such as an image host, a KV store or a database.
 * bpf/outbound.bpf.h says what counts as one. All times are on the host's clock.
 *
 * The kernel shows when a main thread slept on a call, so those waits are certain. Which request a
 * front end's other calls were for is never shown, and calls_of_request() has to infer it.
 */
#pragma once

#include "capture/event.h"
#include "timeline/history/intervals.h"

struct jobs;

/* All zeros is empty. An interval's place is a rank for WAITER_ENGINE, and otherwise a pid. */
struct calls {
	struct interval_log logs[WAITERS];
};

/* The waits within some span of time. All zeros if there were none. */
struct service_wait {
	int64_t ns;		   /* waits that overlap count once */
	int64_t calls;		   /* round trips; at least 1 if there was a wait */
	int64_t from_ns, until_ns; /* when the first began, and the last ended */
	char peer[PEER_BYTES];	   /* the one that took the most time; safe to print */
};

/* Takes an EVENT_SERVICE_WAIT. */
void calls_take(struct jobs *jobs, const struct event *event);
void calls_free(struct calls *calls);

/*
 * How long the threads that run steps, in the scheduler and the workers, slept on other services.
 * rank may be UNKNOWN. A process whose own rank is unknown counts for every rank.
 */
struct service_wait calls_of_engine(const struct calls *calls, int64_t rank, int64_t from_ns,
				    int64_t until_ns);
/* How long a front end's event loop, which runs on that thread, slept on other services. */
struct service_wait calls_of_event_loop(const struct calls *calls, int64_t pid, int64_t thread,
					int64_t from_ns, int64_t until_ns);

/* The time in which a front end prepared one request. */
struct preparation {
	int64_t pid;
	int64_t thread;			/* if the request had one to itself; or UNKNOWN */
	int64_t first_read_ns, read_ns; /* of its first byte and its last */
	int64_t until_ns;		/* it was submitted, or refused */
};

/*
 * The calls that a front end made for one request. Calls that follow each other with no pause form
 * a chain, and a request gets only one chain, so that it cannot collect the calls of its
 * neighbours. The chain must end within the preparation. It must also either begin just as the
 * request was read, or fill most of the preparation.
 */
struct service_wait calls_of_request(const struct calls *calls,
				     const struct preparation *preparation);
