/* Names the user's own capture files in a hint such as "ttft explain run.ttft --id 4dc92b94-38". */
#pragma once

#include "base/buffer.h"
#include "capture/chain.h"

/* Where the requests of a report can be read again. All zeros for a live run without -w. */
struct capture_names {
	/* For a replay. */
	const struct chain *inputs;
	size_t input_count;

	/* For a live run. */
	const char *written;  /* the argument of -w */
	bool is_stream;	      /* that argument is a pipe or a device */
	bool has_plain_name;  /* a capture has exactly that name */
	bool has_dated_names; /* captures have a time added to that name, as with --rotate and --all
			       */
	bool drops_old_pieces; /* as with --keep */
};

static inline bool capture_names_exist(const struct capture_names *names)
{
	return names->input_count || names->written;
}

/*
 * Returns the captures as arguments for a shell, quoted where needed and safe to print. A pipe
 * cannot be opened again, so it becomes "-". The caller frees the text.
 */
char *capture_names_for_shell(const struct capture_names *names);
/* Appends one more argument, quoted in the same way, with no closing zero. */
void capture_names_append(struct buffer *to, const char *path);
/* A sentence on what else a command with those arguments needs, or NULL. */
const char *capture_names_caveat(const struct capture_names *names);
