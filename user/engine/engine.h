/* All that the rest of ttft knows of an inference engine. A new one is an adapter and a row. */
#pragma once

#include "capture/event.h"
#include "engine/config.h"
#include "engine/kernels.h"
#include "engine/traits.h"
#include "base/lru_map.h"
#include "wire/sockets.h"
#include "wire/codec/zmtp.h"

#define MAX_STAMP_S 4e9
#define ENGINE_TITLES_BYTES 256

enum process_kind {
	PROCESS_NONE,
	PROCESS_LAUNCHER,  /* the command that the user ran, which may serve HTTP itself */
	PROCESS_FRONT_END, /* a child that serves HTTP */
	PROCESS_RELAY,	   /* a child through which outputs pass, and whose links are read too */
	PROCESS_BACK_END,
};

/* Where and when a message or a call was seen. */
struct origin {
	const struct event_sink *sink; /* NULL to check a layout only */
	struct lru_map *remembered;
	int pid;
	int64_t time_ns;
};

/* Sends the event with its pid and time. */
void origin_send(const struct origin *origin, struct event event);
void origin_mark(const struct origin *origin, const char *id, int64_t type, int64_t stamp_ns);
void origin_warn(const struct origin *origin, enum warning warning);

/* A function to probe at its entry. */
struct call_probe {
	const char *symbol; /* or the start of a mangled one */
	const char *title;
	struct uprobe_spec spec;
	bool is_optional; /* only some releases have it */
};

/* An argument of a function that returns a class. On x86-64 the result's address comes first. */
#ifdef __x86_64__
#define AFTER_RESULT(argument) ((argument) + 1)
#else
#define AFTER_RESULT(argument) (argument)
#endif

struct call {
	struct origin origin; /* its pid is that of the front end that the process works for */
	size_t probe;
	int64_t thread;
	int64_t probed_ns;     /* since when no call has been missed */
	int64_t scheduling;    /* by the server's options */
	const int64_t *values; /* UNKNOWN where a pointer led nowhere */
	const int64_t *items;
	size_t item_count;
};

/* Turns probed calls into the events that a link would give. */
struct call_reader {
	const char *library;		 /* how the names of its libraries start */
	const struct call_probe *probes; /* the first is where a request comes in */
	size_t probe_count;
	size_t state_bytes; /* for each process: zeros at first, and after a loss */
	void (*take)(void *state, const struct call *call);
};

/* What an operator can change. */
enum setting {
	SETTING_NONE,
	SETTING_BATCH,
	SETTING_BALANCE,
	SETTING_KV_CACHE,
	SETTING_CHUNKS,
	SETTING_PREFIX_CACHE,
	SETTING_GRAPHS,
	SETTING_LORAS,
	SETTING_FRONT_ENDS,
	SETTINGS
};

/* All but the first two names, role() and name_job() may be NULL, a group at a time. */
struct engine {
	const char *name;	     /* in records */
	const char *title;	     /* for people */
	const char *example_command; /* starts a server */

	/* argv is a process's command line, and ends with NULL. */
	enum process_kind (*kind)(char *const *argv);
	struct engine_traits traits;

	const char *package; /* the Python package whose version is the engine's */
	/* The data-parallel rank that a back end works for, or UNKNOWN. */
	int64_t (*rank)(char *const *argv);
	/* The port for HTTP, or UNKNOWN, if the front end listens on others too. */
	int64_t (*port)(char *const *argv);
	/* The path of a file with more options, or NULL. */
	const char *(*config_path)(char *const *argv);
	/* An enum scheduling, or UNKNOWN. config is that file; it and version may be NULL. */
	int64_t (*scheduling)(char *const *argv, const struct config *config, const char *version);
	/*
	 * Whether a launcher is only part of another server. outer is the command line of the
	 * launcher of this engine above it, or is empty.
	 */
	bool (*is_dependent)(char *const *argv, char *const *outer);

	/* Links are read in the front end: it writes requests and reads outputs. */
	bool (*recognise)(bool write, const struct zmtp_message *message, bool whole);
	/* Sends nothing and returns -EINVAL if any of the message has a layout it does not know, or
	 * -E2BIG if it is past a limit. */
	int (*decode)(bool write, const struct zmtp_message *message, const struct origin *origin);
	/* The default port for metrics of the engine's router, whose process title hides its flags.
	 */
	int router_metrics_port;	   /* or 0 */
	const struct kernel_rule *kernels; /* the GPU kernels that only this engine has */
	const char *settings[SETTINGS];	   /* each completes "Try: ...", or is NULL */
	const char *marks_hint; /* what to do if its link does not say when it schedules */
	const char *marks_flag; /* the option on which that depends */
	bool marks_need_flag;	/* or else they need it left out */
	bool has_own_clock; /* its stamps are its back ends' CLOCK_MONOTONIC, and not the host's */
	bool hides_steps;   /* as in traits, which replaces this */

	/*
	 * With no link, a job belongs to the request that its thread has just read. With one, the
	 * calls are those of its peer, and a back end is one only if it has loaded the library.
	 */
	const struct call_reader *calls;
};

/* Ends with NULL. */
extern const struct engine *const engines[];
const struct engine *engine_named(const char *name);
/* Like engine_named(), but in place of NULL it gives an engine with no name and default traits. */
const struct engine *engine_or_default(const char *name);
/*
 * Whether an id in a request's header can become the key of its jobs. All engines are asked,
 * because a server's first request is read before its engine is recognised. path may be NULL.
 */
bool engines_use_id_header(const char *path);
/* Parses a job's id by the engine's rule. */
void engine_name_job(const struct engine *engine, const char *id, const char *external_id,
		     struct job_name *name);
/* Lists the engines for a message. The conjunction "or" gives "A, B or C". Returns to. */
char *engine_titles(char to[ENGINE_TITLES_BYTES], const char *conjunction);
/* The same, for the engines whose requests cannot be split without uprobes. */
char *engine_titles_needing_uprobes(char to[ENGINE_TITLES_BYTES], const char *conjunction);
/* A command line that starts a server, for help and hints. */
const char *engine_example_command(void);

static inline bool engine_has_probed_peer(const struct engine *engine)
{
	return engine && engine->calls && engine->decode;
}

static inline bool engine_has_calls_only(const struct engine *engine)
{
	return engine && !engine->decode;
}

/* Reads a link with whichever engine recognises it. */
struct channel_reader engine_channels(struct lru_map *remembered);
