/* Why a record does not split the engine's time into queue and prefill. */
#pragma once

enum unsplit_reason {
	UNSPLIT_NOT, /* it is split, or it is a client's record */
	UNSPLIT_NO_TOKEN,
	UNSPLIT_UNKNOWN_ENGINE,
	UNSPLIT_PROXIED,
	UNSPLIT_CHANNEL_UNREAD,
	UNSPLIT_MISREAD,
	UNSPLIT_NOT_PROBED,
	UNSPLIT_NO_MARKS,
	UNSPLIT_BAD_STAMPS,
	UNSPLIT_EVENTS_LOST,
	UNSPLIT_AMBIGUOUS,
	UNSPLIT_NO_MATCH,
	UNSPLIT_REUSED_ID,
	UNSPLIT_SEVERAL_CHOICES,
	UNSPLIT_REASONS
};

extern const struct unsplit_info {
	const char *name; /* as records spell it */
	const char *why;  /* completes "Not split: ..." */
} unsplit_reasons[UNSPLIT_REASONS];

struct jobs;
struct record;
struct request;
struct run;

/*
 * For a record that is otherwise complete. Sets its reason, and adds a warning to the run if the
 * reason will hold for other requests too.
 */
void unsplit_explain(struct record *record, const struct request *request, const struct jobs *jobs,
		     struct run *run);
