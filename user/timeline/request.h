/* All that is known of one open HTTP request, and the steps from that to its record. */
#pragma once

#include "timeline/request_context.h"
#include "timeline/record.h"

enum join { JOIN_NONE, JOIN_EXACT, JOIN_INFERRED, JOIN_AMBIGUOUS, JOINS };

/* As records spell them. */
extern const char *const join_names[JOINS], *const role_words[SERVING_ROLES];

struct request {
	int64_t exchange;
	struct front_end *front_end;
	char *peer, *path, *header_id, *body_id, *trace_id, *response_id, *model, *finish_reason;
	char *parent_id;
	bool tcp, is_client, was_stalled;
	bool header_id_is_used; /* the engine may make header_id the key of its jobs */
	int64_t thread, stream, bytes, repeated_bytes, status;
	int64_t prompt_tokens, cached_tokens, output_tokens,
		prompt_ns; /* by the reply's own count */

	int64_t seen_ns, first_read_ns, arrived_ns, received_ns, held_back_ns, read_ns;
	int64_t first_byte_ns, preamble_ns, written_ns, transmitted_ns, rtt_ns, first_answer_ns;
	int64_t preamble_lag_ns; /* how long the preamble came after the output that it answered */
	int64_t finished_ns, left_ns, ended_ns, ending;
	bool awaits_transmit, held_by_nagle, failed, done;
	bool jobs_are_abandoned; /* its jobs know that they run for nobody, if they ever can */
	uint64_t choices_seen, choices_finished; /* a bit for each, modulo 64 */

	/* Of the choice that was written first. */
	int64_t choice, chunks, last_chunk_ns, max_gap_ns, choice_finished_ns;
	int64_t all_chunks;

	/* From ttft bench. */
	int64_t planned_ns, dns_ns, connect_ns, tls_ns, asked_prompt_tokens;

	int64_t channel_losses;
	int64_t wall_offset_ns; /* as it was then: the wall clock may step later */
	struct group *group;
	enum join join;
	/* These are join.c's own. */
	struct cohort *cohort; /* once a server has read it */
	bool is_counted_out;
	char *aborted_job_id;  /* of a job that was aborted while only this client had left */
	int64_t aborted_group; /* the serial of that job's group */

	bool is_misread;	/* what was read of its engine disagrees with its reply */
	bool prompt_is_misread; /* only the counts of its prompt do */
	int64_t withheld_ns, withheld_tokens;
	bool may_have_withheld;
	bool may_have_had_http; /* it has none, but that may be what was lost */

	struct request *prev, *next; /* among those that are about to be final */
	UT_hash_handle hh;
};

struct request *request_new(const struct event *event, struct front_end *front_end);
void request_free(struct request *request);
/* Takes a later event of its exchange. */
void request_take(struct request *request, const struct event *event, struct jobs *jobs);

static inline const struct engine_traits *request_traits(const struct request *request)
{
	return &request->front_end->engine->traits;
}

/* Whether it has choices beyond the first, of which probes and a reply's timings tell nothing. */
bool request_has_unseen_choices(const struct request *request);
/* Whether the jobs that it has are not known to be those of its choices, one for one. */
bool request_has_unmatched_choices(const struct request *request);
/* As its reply gives them, or UNKNOWN. */
int64_t request_cached_tokens(const struct request *request);

/* Fills in all of the record but its id, time, place and cause, and sets the scene for that. */
void request_split(const struct request *request, struct jobs *jobs, int64_t now_ns,
		   struct record *record, struct request_context *context);
/* Whether the stream has said that it is over, even if its body has not ended. */
bool request_is_finished(const struct request *request);
/* It stands for jobs that a program gave to an engine, and is numbered by their group. */
static inline bool request_has_no_http(const struct request *request)
{
	return request->exchange < 0;
}

/* The moment from which its times count. */
int64_t request_start_ns(const struct request *request);
