/* All that is known of one HTTP request while it is open. Times are UNKNOWN until they are seen. */
#pragma once

#include "timeline/gaps.h"
#include "timeline/join/join.h"
#include "timeline/record.h"
#include "timeline/request_context.h"

/* As records spell them. */
extern const char *const serving_role_names[SERVING_ROLES];

struct request {
	int64_t exchange; /* the number by which events name it */
	struct front_end *front_end;
	char *peer, *path, *model, *finish_reason;
	char *header_id, *body_id; /* the client's own id, from a header or from the body */
	char *response_id, *trace_id, *parent_id, *tenant;
	int64_t thread;		  /* the one that read it */
	int64_t others_preparing; /* requests that had been read and not submitted at that time */
	int64_t stream, bytes, repeated_bytes, status;
	int64_t port;	       /* the server's, or 0 */
	int64_t prompt_number; /* of its body's prompt in the cache's history, or 0 */
	/* As the reply reports them. */
	int64_t prompt_tokens, cached_tokens, output_tokens, prompt_ns;

	/* The request's way in. */
	int64_t seen_ns;		 /* the time of its first event */
	int64_t arrived_ns, received_ns; /* its first and last bytes reached the kernel */
	int64_t first_read_ns, read_ns;	 /* the server read those bytes */
	int64_t held_back_ns;		 /* how long the server kept the client from sending */

	/* The reply's way out. */
	int64_t first_byte_ns;
	int64_t written_ns, transmitted_ns; /* the first token went to the kernel, and left it */
	int64_t first_answer_ns;	    /* the first token that is not reasoning was written */
	int64_t rtt_ns;
	int64_t all_chunks;			 /* EVENT_CHUNKs with a token, of all choices */
	uint64_t choices_seen, choices_finished; /* a bit for each, modulo 64 */
	/* Of the choice that was written first. */
	int64_t choice, chunks, last_chunk_ns, max_gap_ns, choice_finished_ns;
	struct gaps gaps;

	/* Its end. */
	int64_t finished_ns; /* the stream last said that a choice, or the whole reply, is over */
	int64_t left_ns;     /* the client hung up before the reply was over */
	int64_t ended_ns, ending; /* the exchange ended, and how: an enum ending */

	/* Only ttft bench gives these. */
	int64_t planned_ns, dns_ns, connect_ns, tls_ns, asked_prompt_tokens;

	/* As they were when it began. */
	int64_t channel_losses; /* its front end's count */
	int64_t wall_offset_ns; /* the wall clock may be stepped later */

	bool header_id_is_used; /* the engine may make header_id the key of its jobs */
	bool tcp;
	bool is_client;			     /* it was seen at the client, and not at the server */
	bool awaits_transmit, held_by_nagle; /* both are about the first token */
	bool failed;			     /* the reply's body reported an error */
	bool done;			     /* the stream has said that the whole reply is over */
	bool was_stalled;	/* ttft bench itself was stalled before the first token */
	bool half_was_lost;	/* see router.h: events of the child's half were lost */
	bool may_have_had_http; /* see embedded.h: its HTTP request may have been in a loss */

	/* Each of these is written only by the module of its name. */
	struct request_join join;
	struct request_check check;
	struct withheld withheld;
	struct routing routing; /* router.c */
	struct forwarding forwarding;
	struct upstream_call *call; /* forwarding.c: what it keeps of a proxy's call, or NULL */

	struct request *prev, *next; /* in the timeline's list of closing requests */
	UT_hash_handle hh;
};

/* Starts a request from its EVENT_REQUEST. */
struct request *request_new(const struct event *event, struct front_end *front_end);
void request_free(struct request *request);
/* Takes a later event of its exchange. */
void request_take(struct request *request, const struct event *event, struct jobs *jobs);

/* The moment from which its times are counted, or UNKNOWN if that was before the trace. */
int64_t request_start_ns(const struct request *request);
/* Whether the stream has said that it is over, even if the reply's body has not ended. */
bool request_is_finished(const struct request *request);
/* Whether it has several choices, and the engine's events and the reply's counts cover only one. */
bool request_has_unseen_choices(const struct request *request);
/* Whether its jobs cannot be matched to its choices, one for one. */
bool request_has_unmatched_choices(const struct request *request);
bool request_uses_responses_api(const struct request *request);
/* As its reply reports them, or UNKNOWN. */
int64_t request_cached_tokens(const struct request *request);

static inline const struct engine_traits *request_traits(const struct request *request)
{
	return &request->front_end->engine->traits;
}

/* See embedded.h. The exchange of such a request is the serial of its group, negated. */
static inline bool request_has_no_http(const struct request *request)
{
	return request->exchange < 0;
}

/* Whether its front end has missed messages of the engine channel since the request began. */
static inline bool request_spans_channel_loss(const struct request *request)
{
	return request->channel_losses != request->front_end->channel_losses;
}

/* Whether the whole reply was written, with no error, to a client that was still there. */
static inline bool request_ended_normally(const struct request *request)
{
	return request->ending == ENDING_COMPLETE && request->status == 200 && !request->failed &&
	       !known(request->left_ns);
}
