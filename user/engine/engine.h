/*
 * All that the rest of ttft knows about an inference engine. An engine is one folder here, which
 * defines a struct engine, and one row in list.c.
 *
 * An engine's code turns what ttft sees of a server into events: EVENT_SUBMIT, EVENT_MARK,
 * EVENT_OUTPUT, EVENT_STEP and the rest. It can see the server in either or both of two ways:
 *
 * - The engine channel is the ZeroMQ connection between the server's front end, which speaks HTTP,
 *   and its back end, which runs the model. ttft reads it from the front end's sockets.
 * - Uprobes on the engine's functions show each call, with its arguments.
 *
 * To be split, a job needs these events, in this order and all with its id:
 *
 * 1. EVENT_SUBMIT.
 * 2. MARK_SCHEDULED, with the stamp of when the scheduler put the job in a batch.
 * 3. EVENT_OUTPUT for every output, with its number of tokens and the stamp of their sampling. On
 *    an engine channel the last output also needs a finish_reason, which is "" if the engine gives
 *    no reason. timeline/check.h lists what is compared with the HTTP reply.
 *
 * Stamps are nanoseconds of CLOCK_MONOTONIC. Convert an engine's Unix times with
 * clock_wall_offset_ns(), and set has_own_clock if the stamps come from the back end's monotonic
 * clock. If the engine has no timestamps, use origin->time_ns, which is when the message or call
 * was seen. If nothing shows when a job was scheduled, send no mark. Its request is then not
 * split, and the time in the engine is unattributed.
 */
#pragma once

#include "base/lru_map.h"
#include "capture/event.h"
#include "engine/config.h"
#include "engine/kernels.h"
#include "engine/limits.h"
#include "engine/traits.h"
#include "wire/codec/zmtp.h"
#include "wire/sockets.h"

#define MAX_STAMP_S 4e9 /* a larger number is no timestamp */
#define ENGINE_TITLES_BYTES 256

enum process_kind {
	PROCESS_NONE,
	PROCESS_LAUNCHER,  /* the command that the user ran, which may serve HTTP itself */
	PROCESS_FRONT_END, /* a child that takes requests */
	PROCESS_RELAY,	   /* a child that passes outputs on; its engine channels are read too */
	PROCESS_BACK_END,  /* a child that schedules or runs the model */
};

/* Where and when a message or a call was seen, and where its events go. */
struct origin {
	const struct event_sink *sink; /* NULL if the message is only being recognised */
	struct lru_map *remembered;    /* for whatever the engine's code keeps between messages */
	int pid;
	int64_t time_ns;
	struct prompt_index *prompts; /* for a message's token ids, or NULL */
};

/* These send an event with the origin's pid and time. */
void origin_send(const struct origin *origin, struct event event);
void origin_mark(const struct origin *origin, const char *id, int64_t type, int64_t stamp_ns);
void origin_warn(const struct origin *origin, enum warning warning);

/*
 * These make an event from its required members, and leave the others as not seen. Set what else
 * the engine shows, and pass the event to origin_send(). A plain initialiser would give the other
 * members 0, and a record would then report 0 cached tokens, or rank 0, as a fact.
 */
static inline struct event submit_event(const char *id)
{
	return (struct event){
		.kind = EVENT_SUBMIT,
		.submit = { .id = id, .prompt_tokens = UNKNOWN, .thread = UNKNOWN },
	};
}

static inline struct event output_event(const char *id, int64_t stamp_ns, int64_t tokens)
{
	return (struct event){
		.kind = EVENT_OUTPUT,
		.output = { .id = id,
			    .rank = UNKNOWN,
			    .stamp_ns = stamp_ns,
			    .tokens = tokens,
			    .cached_tokens = UNKNOWN,
			    .external_cached_tokens = UNKNOWN },
	};
}

/* rank is 0 if there is only one. Give the step's outputs the same rank. */
static inline struct event step_event(int64_t rank, int64_t stamp_ns, int64_t outputs,
				      int64_t running)
{
	return (struct event){
		.kind = EVENT_STEP,
		.step = { .rank = rank,
			  .stamp_ns = stamp_ns,
			  .outputs = outputs,
			  .running = running,
			  .waiting = UNKNOWN,
			  .kv_usage_ppm = UNKNOWN,
			  .scheduled_ns = UNKNOWN,
			  .members = UNKNOWN },
	};
}

/* A function that gets a uprobe at its entry. */
struct call_probe {
	const char *symbol;	 /* or the start of a mangled one */
	const char *title;	 /* for messages */
	struct uprobe_spec spec; /* what to read from its arguments */
	bool is_optional;	 /* only some releases have it */
	bool is_alternative;	 /* it is optional, but one of those with this flag is needed */
};

/* The number of an argument, if the function returns a class. On x86-64 a pointer comes first. */
#ifdef __x86_64__
#define AFTER_RESULT(argument) ((argument) + 1)
#else
#define AFTER_RESULT(argument) (argument)
#endif

/* One call of a probed function. */
struct call {
	struct origin origin; /* its pid is that of the front end that the caller works for */
	size_t probe;	      /* an index in the reader's probes */
	int64_t thread;
	int64_t probed_ns;     /* no call has been missed since this time */
	int64_t scheduling;    /* by the server's options: an enum scheduling, or UNKNOWN */
	const int64_t *values; /* those in the spec, each UNKNOWN if it could not be read */
	const int64_t *items;  /* of the spec's std::vectors, if it has any */
	size_t item_count;
	uint32_t dropped;   /* a bit for each probe that has been taken off as needless */
	bool wants_batches; /* GPU time is traced, which needs the members of every step */
};

/* Turns probed calls into the same events that an engine channel would give. */
struct call_reader {
	const char *library; /* how the names of the libraries with those functions start */
	const struct call_probe *probes; /* the first is where a request comes in */
	size_t probe_count;
	size_t state_bytes; /* each process has a state, all zeros at first and after a loss */
	void (*take)(void *state, const struct call *call);
	/*
	 * A bit for each probe that the engine channel has made needless for now. Those probes are
	 * taken off, and put back if their bits clear. This function may be NULL.
	 */
	uint32_t (*needless)(const struct origin *origin);
};

/* found has a bit for each probe that a process has. Returns one that it must not lack, or NULL. */
const struct call_probe *call_reader_missing(const struct call_reader *reader, uint32_t found);

/* What an operator can change to remove a cause of delay. */
enum setting {
	SETTING_NONE,
	SETTING_SEQUENCES,     /* run more requests at once */
	SETTING_BALANCE,       /* spread requests evenly over ranks */
	SETTING_KV_CACHE,      /* make room in the KV cache */
	SETTING_PREFIX_CACHE,  /* turn prefix caching on */
	SETTING_PREFIX_ROOM,   /* keep more prefixes */
	SETTING_SHARING,       /* let requests that run together share a prefix */
	SETTING_GRAPHS,	       /* use CUDA graphs */
	SETTING_LORAS,	       /* hold more LoRA adapters at once */
	SETTING_FRONT_ENDS,    /* handle HTTP with more processes or threads */
	SETTING_MODELS,	       /* hold more models at once */
	SETTING_PRELOAD,       /* load a model before its first request */
	SETTING_BATCHING,      /* start prompts while other requests decode */
	SETTING_STAY_AWAKE,    /* keep the model loaded while the server is idle */
	SETTING_PREPROCESSORS, /* tokenise several requests at once */
	SETTING_CHUNKS,	       /* put less of a prompt in a step that also decodes */
	SETTING_LARGER_CHUNKS, /* put more of a prompt in each step */
	SETTINGS
};

/* In these functions, argv is a process's command line, and ends with NULL. */
struct engine {
	/* Every engine has these four, and an engine channel or calls. The rest may be zero. */
	const char *name;	     /* in records and captures */
	const char *title;	     /* for people */
	const char *example_command; /* one that starts a server */
	enum process_kind (*kind)(char *const *argv);

	/* The data-parallel rank that a back end works for, or UNKNOWN. */
	int64_t (*rank)(char *const *argv);
	/*
	 * Whether a launcher is only a part of another server. outer is the command line of this
	 * engine's launcher above it in the process tree, and is empty if there is none.
	 */
	bool (*is_dependent)(char *const *argv, char *const *outer);
	/* Whether a launcher passes each request on to a child, which it starts for the model. */
	bool (*is_router)(char *const *argv);
	/* Its back ends run steps on their main threads, whose waits for services are then timed.
	 */
	bool steps_on_main_thread;
	/* The default metrics port of the engine's router, whose process title hides its flags. */
	int router_metrics_port;

	/*
	 * The Python package that has the engine's version. With it, config_path() and scheduling()
	 * are required. Without it, discovery calls none of the next three, so leave them NULL.
	 */
	const char *package;
	/* The path of a YAML file with more options, or NULL. */
	const char *(*config_path)(char *const *argv);
	/* An enum scheduling, or UNKNOWN. config is that file. It and version may be NULL. */
	int64_t (*scheduling)(char *const *argv, const struct config *config, const char *version);
	/* The HTTP port, or UNKNOWN. This is for a front end that listens on other ports too. */
	int64_t (*port)(char *const *argv);
	/* Whether the options make the channel carry times that can stand in for the uprobes. */
	bool (*reports_times)(char *const *argv, const struct config *config);

	/* The gRPC methods that its servers have. Ends with an empty row, or is NULL. */
	const struct grpc_method *grpc_methods;

	/*
	 * The engine channel. write is true for a message that the front end wrote. A message's
	 * body is one ZeroMQ frame. A one-byte frame before the body becomes its tag, and the
	 * frame after the body is its attachment.
	 *
	 * recognise() finds where messages start, so it is offered arbitrary bytes from any socket.
	 * It first sees at most ZMTP_GLIMPSE_BYTES of a body, with whole false, and says whether
	 * the message could be this engine's. If so, it sees the whole body and decides. From then
	 * on, messages in that direction go straight to decode(). wire/codec/zmtp.h has more.
	 */
	bool (*recognise)(bool write, const struct zmtp_message *message, bool whole);
	/*
	 * Sends a message's events, and returns 0. Sends none and returns -EINVAL if any part of
	 * the message has an unknown layout, or -E2BIG if the message is past a limit.
	 */
	int (*decode)(bool write, const struct zmtp_message *message, const struct origin *origin);
	/* Takes a written message again, with its attachment. This function may be NULL. */
	void (*decode_attachment)(const struct zmtp_message *message, struct bytes attachment,
				  const struct origin *origin);
	/*
	 * The uprobes. With no engine channel they go on the front end. With one they go on the
	 * back end at its other end, and a process counts as a front end or a back end only if it
	 * has loaded the library.
	 */
	const struct call_reader *calls;
	/* Its stamps are a back end's CLOCK_MONOTONIC, which a time namespace can shift. */
	bool has_own_clock;
	struct engine_traits traits;
	const struct kernel_rule *kernels; /* the GPU kernels that only this engine has */

	/* The scheduler's limits, which are kept in captures. */
	struct limit_option limits[LIMITS];
	/*
	 * Set this only once predictions have been checked on the engine, since it lets ttft make
	 * them. version may be NULL.
	 */
	struct scheduler_habits (*habits)(const char *version);

	/* Advice. */
	const char *settings[SETTINGS]; /* each completes "Try: ...", or is NULL */
	const char *marks_flag;		/* the option that decides whether the engine sends marks */
	bool marks_need_flag;		/* it must be given; if false, it must be left out */
	const char *marks_hint;		/* tells the user that */
	const char *times_hint; /* tells the user how to make reports_times() true, and why */
};

/* Ends with NULL. A process or a message belongs to the first engine that recognises it. */
extern const struct engine *const engines[];
/* NULL if there is no such engine, or if name is NULL. */
const struct engine *engine_named(const char *name);
/* Like engine_named(), but in place of NULL it gives an engine with no name and default traits. */
const struct engine *engine_or_default(const char *name);
/*
 * Whether an id in a request's header can become the key of its jobs. All engines are asked,
 * because a server's first request is read before its engine is recognised. path may be NULL.
 */
bool engines_use_id_header(const char *path);
/* A grpc_method_list of all engines' methods. A router calls them too, and has no engine. */
const struct grpc_method *engines_grpc_method(size_t index);
/* Parses a job's id by the engine's rule. */
void engine_name_job(const struct engine *engine, const char *id, const char *external_id,
		     struct job_name *name);
/* Lists the engines for a message. The conjunction "or" gives "A, B or C". Returns to. */
char *engine_titles(char to[ENGINE_TITLES_BYTES], const char *conjunction);
/* The same, for the engines whose requests cannot be split without uprobes. */
char *engine_titles_needing_uprobes(char to[ENGINE_TITLES_BYTES], const char *conjunction);
/* A command line that starts a server, for help and hints. */
const char *engine_example_command(void);

/* Whether the engine has a channel, and uprobes on the back end too. engine may be NULL. */
static inline bool engine_has_probed_peer(const struct engine *engine)
{
	return engine && engine->calls && engine->decode;
}

/* Whether the engine is seen through uprobes alone. engine may be NULL. */
static inline bool engine_has_calls_only(const struct engine *engine)
{
	return engine && !engine->decode;
}

/* A reader for sockets that may be engine channels. It offers their messages to every engine. */
struct channel_reader engine_channels(struct lru_map *remembered);
