/* The part of a trace that keeps its privilege: it holds the probes, and answers the parser. */
#pragma once

#include "probe/attach/follower.h"

/* All that the parser can have done is within these. */
struct helper_options {
	int root; /* with any servers under it; 0 for any server of a known engine */
	const char *capture_path; /* from which the names of captures are made, or NULL */
	bool deletes;		  /* those that it has made */
	struct follower_options following;
};

struct helper;

/* It takes over the tracer, which may be NULL, and its end of a stream socket. */
struct helper *helper_new(const struct helper_options *options, struct tracer *tracer, int socket);
/* Answers one query. -EPIPE if the parser has gone, and a logged -EPERM if it may not ask that. */
int helper_answer(struct helper *helper);
/* Unloads the probes. */
void helper_free(struct helper *helper);
