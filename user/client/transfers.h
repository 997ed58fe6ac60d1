/* Runs the requests of ttft bench on one thread with libcurl, and turns each into events. */
#pragma once

#include "capture/event.h"
#include "client/endpoint.h"

#define MAX_TRANSFERS 16384

struct transfer_request {
	struct json_object *body; /* transfers_start() takes ownership */
	int64_t planned_ns, asked_prompt_tokens;
	bool is_recorded;
	/* If over 0, the lengths that the server should report. */
	int64_t expected_prompt_tokens, expected_output_tokens;
};

/* How a request ended. */
struct transfer_result {
	bool failed;
	bool has_event, is_unstreamed; /* is_unstreamed: the reply was one JSON value */
	CURLcode code;
	long status;
	int64_t prompt_tokens, output_tokens;
	char reply[1024]; /* the start of the reply */
};

/* The requests for which the server reported another length than the expected one. */
struct length_misses {
	int64_t count, most_tokens;
};

struct transfer_counts {
	size_t open, max_open; /* max_open follows from the limit on open files */
	int64_t ended, failed;
	int64_t recorded, sent_late; /* sent_late: recorded, and well after the planned time */
	int64_t resent;		     /* recorded, and sent again on a new connection */
	struct length_misses prompt_misses, output_misses;
	struct transfer_result last, first_failure;
};

struct transfers;

/* transfers_wait() returns early if stop_fd is readable. */
struct transfers *transfers_new(const struct endpoint *endpoint, struct event_sink sink,
				int stop_fd);
/* Requests that are still open are left unfinished. */
void transfers_free(struct transfers *transfers);
void transfers_start(struct transfers *transfers, const struct transfer_request *request);
/* Waits for socket activity or until_ns, and handles it. Returns false if stop_fd is readable. */
bool transfers_wait(struct transfers *transfers, int64_t until_ns);
struct transfer_counts *transfers_counts(struct transfers *transfers);
