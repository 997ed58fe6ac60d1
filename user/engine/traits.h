/*
 * What an engine's events promise, in the timeline's terms. The timeline knows engines only through
 * this struct. Zero is the default of every member, so an engine sets only what applies to it.
 *
 * A job is one request to an engine. A mark is the engine's own timestamp of something that it did
 * with a job, such as scheduling it.
 */
#pragma once

#include "base/base.h"

#define MAX_ID_BYTES 320

/* What a job's id says about the HTTP request that the job belongs to. */
struct job_name {
	char key[MAX_ID_BYTES]; /* the same for all jobs of one HTTP request */
	int prompt, sample;	/* which of the request's prompts, and which of its n samples */
	/* The key with the prompt's number left on. It is the real key if a client gave this id. */
	char whole_key[MAX_ID_BYTES];
	const char *parent_id; /* the end of the id, which the samples of a prompt share, or NULL */
	bool is_of_other_api;  /* the request gets no record: a transcription, for example */
	bool is_beam;	       /* one of the many short jobs of a beam search */
};

enum event_source { FROM_CHANNEL, FROM_UPROBES };

struct engine_traits {
	/* These decide how events are checked, and what is blamed when they are missing. */
	enum event_source job_source;  /* of submissions and outputs */
	enum event_source mark_source; /* of marks and steps */

	/* How jobs are joined to HTTP requests. timeline/join/join.h has the algorithm. */

	/* Parses a job's id. external_id may be NULL. By default the whole id is the key. */
	void (*name_job)(const char *id, const char *external_id, struct job_name *name);
	/* The key of the jobs behind a reply that has this id. By default reply ids say nothing. */
	const char *(*key_of_response)(const char *response_id);
	/* A client's own request id becomes the key, and then a reply's id always gives the key. */
	bool uses_client_ids;
	/* On paths that end with this, a client's id counts in the body but not in a header. */
	const char *path_ignoring_id_header;
	/* The thread that read a request submits its job, and nothing else can join the two. */
	bool joins_by_thread;
	/* Programs embed the engine, so a process that serves no HTTP can have jobs to record. */
	bool runs_without_http;

	/* What happens to a request with several choices: n>1, or a list of prompts. */

	/* Its jobs have no key in common, so they cannot be matched to its choices. */
	bool choices_have_own_keys;
	/* With choices_have_own_keys: how many jobs it gets besides one for each choice. */
	int extra_jobs;
	/* The events show only one of its choices. */
	bool shows_one_choice;

	/* What the events of a job hold. */

	/* One option turns on both marks and steps, so either one alone was misread. */
	bool marks_come_with_steps;
	/* Every job comes with the length of its prompt, and how much of that was cached. */
	bool counts_prompt_tokens;
	/* It sends no EVENT_STEP, and is sync. Its steps can be inferred from its outputs. */
	bool reports_no_steps;
	/* A step that streams no token gives no event, and its tokens come with a later step's. */
	bool hides_steps;
	/* A step's running counts the batches in flight. Only its members, if known, counts jobs.
	 */
	bool running_counts_batches;
	/* Tokens of a reply that is not streamed are reported late, so only a final count holds. */
	bool delays_unstreamed_outputs;
	/* The server may write nothing at all for a first output that has no text. */
	bool may_skip_empty_outputs;

	/*
	 * A router calls a prefill server and a decode server at once, and not one after the other.
	 * So the decode server's wait includes all of the prefill server's time.
	 */
	bool decode_waits_through_prefill;

	/* Each slot keeps its own last prompt, which a job in another slot cannot use. */
	bool caches_by_slot;
};
