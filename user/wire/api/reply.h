/* Turns the JSON values of a generation's reply into events: chunks, ids, usage and the finish. */
#pragma once

#include "capture/event.h"
#include "wire/api/routes.h"
#include "wire/codec/body.h"

/* The keep_depth for a reply's body: deep enough for every path in formats.c. */
#define REPLY_JSON_DEPTH 5

/* The state of one reply. Set route and sink, and leave the rest zero. */
struct reply_reader {
	const struct api_route *route;
	struct event_sink sink;
	bool identified;		   /* EVENT_IDENTITY has been sent */
	int64_t last_choice, last_content; /* of the last EVENT_CHUNK */
	size_t events_sent;		   /* for the value that is being read */
};

/*
 * Sends the events that the value holds, with the time and the exchange of stamp. If the value held
 * a token's text and nothing else of interest, returns that string, as a body_handler may.
 */
struct json reply_read(struct reply_reader *reader, const struct body_value *value,
		       const struct event *stamp);
