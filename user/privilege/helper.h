/*
 * The privileged helper, which owns the probes and answers the parser's queries. messages.h
 * explains the protocol.
 */
#pragma once

#include "probe/attach/follower.h"

/* The limits of what the parser may ask for. They are fixed before the parser reads any traffic. */
struct helper_options {
	struct buffer roots; /* int: the process trees to trace, or none for any known server */
	const char *capture_path; /* the name that captures are numbered after, or NULL */
	bool deletes;		  /* whether it may delete captures that it created */
	struct buffer earlier;	  /* struct closed_piece: and these, of earlier traces */
	struct follower_options following;
};

struct helper;

/* Takes ownership of the tracer, which may be NULL, and of the socket. */
struct helper *helper_new(const struct helper_options *options, struct tracer *tracer, int socket);
/*
 * Answers one query. Returns 0, -EPIPE if the parser has gone, or -EPERM if the query is not
 * allowed. The last is logged.
 */
int helper_answer(struct helper *helper);
/* Unloads the probes. */
void helper_free(struct helper *helper);
