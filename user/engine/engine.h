/* All that the rest of ttft knows of an inference engine. A new one is an adapter and a row. */
#pragma once

#include "capture/event.h"
#include "wire/sockets.h"
#include "wire/zmtp.h"

#define MAX_ID_BYTES 320

enum process_role {
	ROLE_NONE,
	ROLE_LAUNCHER,	/* the command that the user ran, which may serve HTTP itself */
	ROLE_FRONT_END, /* a child that serves HTTP */
	ROLE_BACK_END,
};

/* Where an engine's request belongs. */
struct job_name {
	char key[MAX_ID_BYTES]; /* the same for all jobs of one HTTP request */
	int prompt, sample;
};

/* A function to probe at its entry. */
struct call_probe {
	const char *symbol; /* or the start of a mangled one */
	const char *title;
	struct recipe recipe;
};

struct call {
	const struct event_sink *sink;
	size_t probe;
	int pid;
	int64_t thread, time_ns;
	int64_t values[RECIPE_VALUES]; /* UNKNOWN where a pointer led nowhere */
};

/* Turns probed calls into the events that a link would give. */
struct call_reader {
	const char *library;		 /* how the names of its libraries start */
	const struct call_probe *probes; /* the first is where a request comes in */
	size_t probe_count;
	size_t state_bytes; /* for each process: zeros at first, and after a loss */
	void (*take)(void *state, const struct call *call);
};

/* All but the first two names, role() and name_job() may be NULL, a group at a time. */
struct engine {
	const char *name;  /* in records */
	const char *title; /* for people */

	/* argv is a process's command line, and ends with NULL. */
	enum process_role (*role)(char *const *argv);
	void (*name_job)(const char *id, const char *external_id, struct job_name *name);

	const char *package; /* the Python package whose version is the engine's */
	/* The data-parallel rank that a back end works for, or UNKNOWN. */
	int64_t (*rank)(char *const *argv);
	/* The path of a file with more options, or NULL. */
	const char *(*config_path)(char *const *argv);
	/* An enum scheduling, or UNKNOWN. config is that file's text; it and version may be NULL.
	 */
	int64_t (*scheduling)(char *const *argv, const char *config, const char *version);

	/* Links are read in the front end: it writes requests and reads outputs. */
	bool (*recognise)(bool write, const struct zmtp_message *message, bool whole);
	/* Sends nothing and returns -EINVAL if any of the message has a layout it does not know. */
	int (*decode)(bool write, const struct zmtp_message *message, int pid,
		      const struct event_sink *sink);
	/* The key of the jobs behind a reply with that id. A client's own request id is a key. */
	const char *(*key_of_response)(const char *response_id);

	/* With no key to go by, a job belongs to the request that its thread has just read. */
	const struct call_reader *calls;
};

/* Ends with NULL. */
extern const struct engine *const engines[];
const struct engine *engine_named(const char *name);

/* Reads a link with whichever engine recognises it. */
extern const struct link_reader engine_links;
