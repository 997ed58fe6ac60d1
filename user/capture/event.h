/*
 * Events: what ttft observed, with no prompt or completion in it and no conclusion drawn.
 * Integers are UNKNOWN and strings NULL where nothing was seen. Times are the host's
 * CLOCK_MONOTONIC, but for stamp_ns, which is an engine's own and uncorrected.
 */
#pragma once

#include "base/base.h"

/* All the numbers in these enums are in captures: add to them, and change none. */
enum event_kind {
	EVENT_RUN = 1,
	EVENT_LABEL,
	EVENT_CLOCK,
	EVENT_SERVER,
	EVENT_WATERMARK, /* all that is older has been given */
	EVENT_LOST,
	EVENT_NOTE,
	EVENT_LIMIT,

	/* These name an exchange: one HTTP request and its reply. */
	EVENT_REQUEST = 16, /* its headers have been read */
	EVENT_READ,	    /* its last byte has */
	EVENT_REPLY,
	EVENT_IDENTITY,
	EVENT_CHUNK,	   /* a stream event, or a whole reply, was written */
	EVENT_TRANSMITTED, /* of the first chunk with content */
	EVENT_USAGE,
	EVENT_FINISH,
	EVENT_ERROR, /* reported in the reply's body */
	EVENT_LEFT,  /* the client closed or reset the connection */
	EVENT_END,

	/* These name the pid of the front end whose engine link showed them. */
	EVENT_LINK = 32,
	EVENT_LINK_LOST, /* some messages were not seen, or not understood */
	EVENT_SUBMIT,
	EVENT_ABORT,
	EVENT_STEP,
	EVENT_MARK,
	EVENT_OUTPUT,

	EVENT_KINDS
};

enum content { CONTENT_NONE, CONTENT_REASONING, CONTENT_ANSWER };
enum ending { ENDING_COMPLETE, ENDING_CUT, ENDING_LOST };
enum mark_type { MARK_QUEUED = 1, MARK_SCHEDULED, MARK_PREEMPTED };
enum scheduling { SCHEDULING_SYNC, SCHEDULING_ASYNC, SCHEDULING_DEEP };
enum note {
	NOTE_TLS,
	NOTE_BYPASSED,
	NOTE_HTTP2,
	NOTE_LINK_UNKNOWN,
	NOTE_LIMIT,
	NOTE_NO_MARKS,
	NOTES
};

struct event {
	enum event_kind kind;
	int64_t time_ns;
	int64_t exchange;
	int64_t pid;
	union {
		struct {
			const char *version, *host, *kernel, *probes;
		} run;
		struct {
			const char *key, *value;
		} label;
		struct {
			int64_t wall_offset_ns;
		} clock;
		struct {
			const char *engine, *version;
			int64_t port, processes, scheduling, clock_offset_ns;
		} server;
		struct {
			int64_t count;
		} lost;
		struct {
			int64_t code;
		} note;
		struct {
			int64_t records; /* the live run stopped after this many */
		} limit;
		struct {
			const char *peer, *path, *request_id, *trace_id;
			int64_t tcp, arrived_ns, first_read_ns, port;
		} request;
		struct {
			/* held_back_ns: the client waited for a window, or for 100 Continue. */
			int64_t received_ns, held_back_ns, bytes, stream;
			const char *model, *request_id;
		} read;
		struct {
			int64_t status, stream, first_byte_ns;
		} reply;
		struct {
			const char *response_id, *model;
		} identity;
		struct {
			int64_t choice, content;
		} chunk;
		struct {
			int64_t sent_ns, rtt_ns;
		} transmitted;
		struct {
			int64_t prompt_tokens, cached_tokens, output_tokens;
		} usage;
		struct {
			int64_t choice; /* UNKNOWN when the whole stream is finished */
			const char *reason;
		} finish;
		struct {
			int64_t left_ns; /* before the event's own time, if the request lay unread
					  */
		} left;
		struct {
			int64_t ending;
		} end;
		struct {
			const char *engine;
		} link;
		struct {
			const char *id, *external_id;
			int64_t prompt_tokens;
		} submit;
		struct {
			const char *id;
		} abort;
		struct {
			int64_t rank, stamp_ns, outputs, running, waiting, kv_usage_ppm;
		} step;
		struct {
			const char *id;
			int64_t type, stamp_ns;
		} mark;
		struct {
			const char *id, *finish_reason;
			int64_t rank, stamp_ns, tokens, cached_tokens;
		} output;
	};
};

/* Takes events. Their strings last only for the call. */
struct event_sink {
	void (*take)(void *context, const struct event *event);
	void *context;
};

static inline void event_send(const struct event_sink *sink, const struct event *event)
{
	sink->take(sink->context, event);
}
