/*
 * Events: the vocabulary between the stages of ttft, and the content of a capture.
 *
 * An event is an observation. It holds no prompt or completion and draws no conclusion: the
 * timeline does all joining and correcting, so a fix there improves old captures too.
 *
 * An integer is UNKNOWN and a string NULL where nothing was seen. Times are in the host's
 * CLOCK_MONOTONIC, except that a stamp_ns is the engine's own timestamp, uncorrected. These words
 * recur:
 * - exchange: one HTTP request and its reply.
 * - engine channel: the connection between an engine's HTTP front end and its scheduler.
 * - job: a request as the engine knows it, under the engine's own id.
 * - step: one run of the model over a batch of jobs.
 * - rank: one data-parallel replica of the engine.
 */
#pragma once

#include "base/base.h"
#include "capture/warning.h"

/*
 * The numbers of every enum in this file are stored in captures, so add to them and change none.
 * Each kind's comment starts with its member of the union in struct event, unless the two have the
 * same name or the kind has no fields. codec.c lists the fields that each kind stores.
 */
enum event_kind {
	EVENT_RUN = 1,	 /* the host, and the ttft that traced it */
	EVENT_LABEL,	 /* a key and value that the user gave */
	EVENT_CLOCK,	 /* the offset to Unix time */
	EVENT_SERVER,	 /* the traced server; sent again when more is known */
	EVENT_WATERMARK, /* every older event has been given: see merger.h */
	EVENT_LOST,	 /* the kernel lost records */
	EVENT_WARNING,	 /* something that the user should be told */
	EVENT_LIMIT,	 /* the live run reached its limit on requests, so a replay must stop too */
	EVENT_LOAD,	 /* the load that ttft bench was asked to send */
	EVENT_PIECE,	 /* starts each file of a rotated capture: see checkpoint.h */
	EVENT_SETTING,	 /* a limit that the server's options give: see engine/limits.h */
	EVENT_CACHE_RESET, /* the server answered a call to empty its prefix cache */

	/*
	 * HTTP. These set `exchange`. The comments speak of a server: at a client, "read" means
	 * written and "written" means read.
	 */
	EVENT_REQUEST = 16, /* the request's headers have been read */
	EVENT_READ,	    /* the request's last byte has been read */
	EVENT_REPLY,	    /* the reply's headers have been written */
	EVENT_IDENTITY,	    /* the reply named its id or its model */
	EVENT_CHUNK,	    /* one event of a stream, or a whole reply, was written */
	EVENT_TRANSMITTED,  /* TCP sent the first chunk with content; at a client, it arrived */
	EVENT_USAGE,	    /* the token counts that the API reports */
	EVENT_FINISH,	    /* the reply said that a choice, or the whole stream, is finished */
	EVENT_ERROR,	    /* the reply's body reported an error */
	EVENT_LEFT,	    /* the client closed or reset the connection */
	EVENT_END,	    /* the exchange is over */
	EVENT_SET_UP,	    /* what ttft bench did before it sent the first byte */
	EVENT_STALLED,	   /* ttft bench itself stalled, so it may have read the first token late */
	EVENT_BODY_PROMPT, /* prompt: how the body's prompt compares with earlier ones, in bytes */

	/* The engine. These set `pid` to the process whose channel or calls showed them. */
	EVENT_CHANNEL = 32, /* this process's engine messages or calls are now understood */
	EVENT_CHANNEL_LOST, /* some messages were not seen, or not understood */
	EVENT_SUBMIT,	    /* the front end gave a job to the engine */
	EVENT_ABORT,	    /* the front end cancelled a job */
	EVENT_STEP,	    /* a step ended */
	EVENT_MARK,	    /* the engine's timestamp for a job: see enum mark_type */
	EVENT_OUTPUT,	    /* a step gave a job tokens, or finished the job */
	EVENT_STEP_COUNTS,  /* more statistics of the step that has the same stamp */
	EVENT_ITERATION,    /* the engine's own record of the work in one step */
	EVENT_JOB_PROMPT,   /* prompt: how a job's prompt compares with earlier ones, in tokens */

	/* The GPU. These set `pid` to the agent's process, and are dated when collected. */
	EVENT_GPU_STATE = 48, /* whether the process's GPU work is being traced */
	EVENT_GPU_DEVICE,     /* a GPU that the process uses */
	EVENT_GPU_NAME,	      /* a kernel's name, for the id that later work refers to */
	EVENT_GPU_CLOCK,      /* relates CUPTI's clock to the host's */
	EVENT_GPU_WORK,	      /* many launches and activities, packed as in gpu_work.h */
	EVENT_GPU_LOST,	      /* lost: the agent dropped records */

	/* Other things that may have stalled the server. Each is dated at its end. */
	EVENT_OTHER_CALL = 64, /* stall: a slow HTTP request that is not a generation */
	EVENT_THROTTLED,       /* a cgroup's CPU limit throttled the server */
	EVENT_COMPILER,	       /* stall: a compiler that the server started has exited */
	EVENT_SIDE_CALL, /* stall: the process sent a request that is not a generation; name is its
			    peer */

	/* These set `pid` to the process that they are about. */
	EVENT_SERVICE_WAIT = 72, /* the process has waited for another service */
	EVENT_CHILD_LISTENS,	 /* child: a process that a router started has opened its port */
	EVENT_CHILD_EXITED,	 /* child: it has exited */
	EVENT_MODEL_LOADS,	 /* the process has begun to load a model */

	/* CPU profiles. These set `pid` to the sampled server, and are dated when collected. */
	EVENT_PROFILE_START = 80, /* the server's ids of names and frames start afresh */
	EVENT_PROFILE_PROCESS,	  /* process: what one of the server's processes does */
	EVENT_PROFILE_NAME,	  /* name: ids count from 0, and a repeated id is redefined */
	EVENT_PROFILE_FRAME,	  /* frame: one node of the tree of call stacks */
	EVENT_PROFILE_SAMPLE,	  /* sample: a thread was on a CPU */
	EVENT_PROFILE_WAIT,	  /* sample: a thread was runnable, and had no CPU */
	EVENT_PROFILE_LOST,	  /* lost: samples were dropped */
	EVENT_PROFILE_BLOCKED,	  /* sample: a thread was asleep */

	EVENT_KINDS
};

/* What a chunk holds. CONTENT_NONE has no token, as when a chunk only names the role. */
enum content { CONTENT_NONE, CONTENT_REASONING, CONTENT_ANSWER };
/* How an exchange ended: normally, cut off before its reply's end, or with bytes unseen. */
enum ending { ENDING_COMPLETE, ENDING_CUT, ENDING_LOST };
/*
 * The engine's marks: its own timestamps of what it did with a job. They are evidence. From them
 * the timeline works out a request's marks, which are the moments that the manual lists: enum mark
 * in timeline/request_context.h.
 */
enum mark_type {
	MARK_QUEUED = 1,     /* the job entered the scheduler's queue */
	MARK_SCHEDULED,	     /* the scheduler put the job in a batch */
	MARK_PREEMPTED,	     /* the scheduler took the job out of the batch */
	MARK_PREFILLED = 64, /* the job's prompt has been computed */
	MARK_UNDATED, /* the tokens of the job's next output were made at an unknown earlier time */
	MARK_STARTED, /* the step before the job's first step ended; few engines can tell */
	MARK_UNCOUNTED,	    /* the job's outputs do not say how many tokens they hold */
	MARK_MAYBE_STARTED, /* in place of MARK_STARTED, if a step may still have been in flight */
	MARK_KV_REQUESTED,  /* the engine began to fetch the job's KV cache from another server */
	MARK_KV_RECEIVED,
	MARK_GOT_SLOT, /* the job was given a slot, and now waits only to be put in a batch */
};
/* What a job may have to wait for before it can be scheduled. */
enum deferral {
	DEFERRAL_NONE,
	DEFERRAL_REMOTE_KV,
	DEFERRAL_GRAMMAR,
	DEFERRAL_LORA,
	DEFERRAL_BATCHING, /* the end of running jobs, with which it may not share a batch */
	DEFERRALS
};
/* What a job can ask for that its tokens do not pay for. */
enum extra {
	EXTRA_MEDIA, /* images, video or audio */
	EXTRA_PROMPT_LOGPROBS,
	EXTRA_GRAMMAR,
	EXTRA_BAD_WORDS,
	EXTRA_LOGPROBS,
	EXTRA_LOGIT_BIAS,
	EXTRA_ALLOWED_TOKENS,
	EXTRA_PENALTIES,
	EXTRAS
};
/* Which phases of a job this server runs, where prefill and decode are disaggregated. */
enum serving_role { JOB_BOTH = 1, JOB_PREFILL, JOB_DECODE, SERVING_ROLES };
/* How many steps the engine has in flight at once: one, two, or more than two. */
enum scheduling { SCHEDULING_SYNC, SCHEDULING_ASYNC, SCHEDULING_DEEP };
/* The statistics in EVENT_STEP_COUNTS. */
enum step_count {
	STEP_DEFERRED,	    /* waiting jobs that the scheduler skips for now */
	STEP_PREEMPTED,	    /* jobs preempted since the step before */
	STEP_FETCH_WAITING, /* jobs whose remote KV cache has not been requested yet */
	STEP_FETCHING,	    /* jobs whose remote KV cache is on its way */
	STEP_FETCHED,	    /* jobs that have that cache, and wait to be scheduled */
	STEP_DRAFTED,	    /* tokens that speculative decoding drafted */
	STEP_ACCEPTED,	    /* drafted tokens that were accepted */
	STEP_COUNTS
};
enum gpu_state {
	GPU_BLIND,   /* the process may be using a GPU that ttft cannot see */
	GPU_WAITING, /* the process has not started CUDA */
	GPU_TRACING,
	GPU_STOPPED,
};
/*
 * Which requests a profiled process works for: those that it serves over HTTP itself, all whose
 * outputs it relays, or all that are in the engine.
 */
enum duty { DUTY_OWN_REQUESTS, DUTY_RELAY, DUTY_ENGINE };
/* Who waited for another service. */
enum waiter {
	WAITER_REQUEST,	   /* something in a front end, which went on with other requests */
	WAITER_EVENT_LOOP, /* a front end's main thread, which did nothing else meanwhile */
	WAITER_ENGINE,	   /* the thread that runs steps, in a scheduler or a worker */
	WAITERS
};

/* The server's degrees of parallelism. */
struct parallel {
	int64_t tensor, pipeline, data;
};

/* What ttft bench was asked to send. */
struct load {
	int64_t concurrency, mean_gap_ns; /* only one is set: a closed loop, or an arrival rate */
	int64_t warm_up, shared_prefix_tokens, seed;
	int64_t is_replay; /* 1 if the arrivals are recorded ones, whose mean gap is mean_gap_ns */
};

/* One file of a rotated capture. */
struct piece {
	int64_t series;		   /* the same in all the pieces of one capture */
	int64_t number;		   /* from 1 */
	int64_t checkpoint_events; /* how many of the next events are the checkpoint */
	int64_t is_selective; /* 1 with --keep-when, which leaves gaps between the pieces on purpose
			       */
};

/*
 * How a prompt compares with those before it: see wire/prompt/index.h. A server's prompts are
 * numbered from 1, and 0 stands for none.
 */
struct prompt_match {
	int64_t number, length;
	int64_t parent,
		shared; /* the earlier prompt with the longest common prefix, and that length */
	/*
	 * How much of the rest earlier prompts had somewhere, and two parts of that which
	 * wire/prompt/passages.h explains. `like` is the prompt that had most of it.
	 */
	int64_t repeated, steady, like, alike;
	int64_t has_new_salt, skips_cache, is_partial; /* 1 or 0 */
};

#define PEER_BYTES 48 /* for the peer of an EVENT_SERVICE_WAIT; enough for [IPV6]:PORT */

struct bytes {
	const char *data;
	size_t size;
};

struct event {
	enum event_kind kind;
	int64_t time_ns;
	int64_t exchange; /* the exchange's number, for the HTTP kinds */
	int64_t pid;	  /* set in EVENT_SERVER and EVENT_REQUEST, and as the groups above say */
	union {
		struct {
			const char *version, *host, *kernel, *probes, *cpu_model, *gpu_model;
			int64_t cpus, gpus;
			/* If over 0, this is in a checkpoint and the run began then. */
			int64_t began_ns;
		} run;
		struct {
			const char *key, *value;
		} label;
		struct {
			int64_t wall_offset_ns; /* add it to an event's time to get Unix time */
		} clock;
		struct {
			const char *engine, *version;
			/* clock_offset_ns is the engine's monotonic clock minus the host's. */
			int64_t port, processes, scheduling, clock_offset_ns;
			struct parallel parallel;
			const char *container, *pod;
			/*
			 * 1 if scheduling comes from the server's options, and the engine's
			 * behaviour may overrule it. UNKNOWN in older captures, which trust the
			 * options.
			 */
			int64_t scheduling_is_hint;
			/* If over 0, this process passes requests on to its children. */
			int64_t router_pid;
			const char *proxy; /* the program, if it is a known router or proxy */
		} server;
		struct {
			const char *name; /* the engine's option, without its dashes */
			int64_t value;
		} setting;
		struct load load;
		struct piece piece;
		struct {
			/* planned_ns: when it was due. The next three are durations. */
			int64_t planned_ns, dns_ns, connect_ns, tls_ns, asked_prompt_tokens;
		} set_up;
		struct {
			int64_t count;
			/* EVENT_LOST only: the loss was between time_ns and this. */
			int64_t until_ns;
		} lost;
		struct {
			int64_t code, detail; /* an enum warning, and a number for its message */
			const char *subject;  /* text for its message, in place of detail */
		} warning;
		struct {
			int64_t records; /* how many requests it had reported */
		} limit;
		struct {
			const char *peer, *path, *request_id, *trace_id;
			/*
			 * arrived_ns: its first byte reached the kernel. first_read_ns: the server
			 * read that byte. tcp and is_client are 1 or 0.
			 */
			int64_t tcp, arrived_ns, first_read_ns, port, is_client;
			const char *parent_id; /* the rest of its traceparent: SPAN-FLAGS */
			const char *tenant;    /* with --tenant: see wire/http/tenant.h */
		} request;
		struct {
			/*
			 * received_ns: its last byte reached the kernel. held_back_ns: how long the
			 * client had to wait for TCP's window or for 100 Continue. bytes: the
			 * body's size. stream: 1 if it asks for a stream.
			 */
			int64_t received_ns, held_back_ns, bytes, stream;
			const char *model, *request_id; /* from the body */
			int64_t thread;			/* that read the request */
			/* Only in older captures: the prefix that it shares with an earlier body.
			 */
			int64_t repeated_bytes;
			const char *tenant; /* with --tenant user */
		} read;
		struct {
			/* stream is 1 or 0 where the headers show whether the reply is a stream. */
			int64_t status, stream, first_byte_ns;
		} reply;
		struct {
			const char *response_id, *model;
		} identity;
		struct {
			int64_t choice, content; /* the choice's index, and an enum content */
		} chunk;
		struct {
			int64_t sent_ns, rtt_ns; /* rtt_ns is the connection's least round trip */
			int64_t by_nagle; /* 1 if only Nagle's algorithm can have held the chunk */
		} transmitted;
		struct {
			int64_t prompt_tokens, cached_tokens, output_tokens;
			int64_t prompt_ns; /* the server's own time for one choice's prompt */
		} usage;
		struct {
			int64_t choice; /* UNKNOWN when the whole stream is finished */
			const char *reason;
		} finish;
		struct {
			int64_t left_ns; /* earlier than time_ns if the request was unread then */
		} left;
		struct {
			int64_t ending;	  /* an enum ending */
			int64_t ended_ns; /* if over 0, it is found only now to have ended then */
		} end;
		struct {
			const char *engine;
		} channel;
		struct {
			/* The job's id, and the id that the API gave it, if that is shown. */
			const char *id, *external_id;
			int64_t prompt_tokens;
			int64_t thread;	  /* that submitted the job */
			int64_t deferral; /* an enum deferral */
			/* An enum serving_role, or 0 if the engine does not show it. */
			int64_t role;
			const char *adapter; /* the name of the job's LoRA adapter */
			/* The id that the other server of a disaggregated request has too. */
			const char *shared_id;
			int64_t extras; /* a bit for each enum extra that is seen */
		} submit;
		struct {
			const char *id; /* of the job, in EVENT_JOB_PROMPT */
			struct prompt_match match;
		} prompt;
		struct {
			const char *id;
		} abort;
		struct {
			/*
			 * stamp_ns is the step's end. outputs counts the jobs that this message has
			 * output for, and running and waiting count jobs after the step.
			 * kv_usage_ppm is the KV cache in use, in parts per million.
			 */
			int64_t rank, stamp_ns, outputs, running, waiting, kv_usage_ppm;
			/* When the step was dispatched, or the latest known time before that. */
			int64_t scheduled_ns;
			int64_t members; /* how many jobs were in the batch */
		} step;
		struct {
			int64_t rank, stamp_ns, counts[STEP_COUNTS];
		} step_counts;
		struct {
			/*
			 * stamp_ns is that of the message that carried this record. A record with
			 * gpu_ns comes some steps after the step that it describes.
			 */
			int64_t rank, stamp_ns, prompt_tokens, decode_tokens, gpu_ns;
			int64_t prompts, decodes; /* how many jobs had each kind of token */
		} iteration;
		struct {
			const char *id;
			int64_t type, stamp_ns; /* type is an enum mark_type */
		} mark;
		struct {
			/*
			 * finish_reason is NULL while the job runs, and "" if it ended with no
			 * reason given.
			 */
			const char *id, *finish_reason;
			int64_t rank; /* the same as in the EVENT_STEP of its step */
			/* When the tokens were sampled. A job's first stamp ends its prefill. */
			int64_t stamp_ns;
			int64_t tokens;	       /* new in this output; 0 if it only ends the job */
			int64_t cached_tokens; /* of the prompt; read from the first output */
			/* If over 0, the prompt's length as the engine expanded it. */
			int64_t prompt_tokens;
			/* Cached tokens that came from outside the engine. */
			int64_t external_cached_tokens;
		} output;
		struct {
			/* The state is an enum gpu_state. */
			int64_t state, since_ns, rank, cupti_version;
		} gpu_state;
		struct {
			int64_t index;
			const char *bus_id, *name;
		} gpu_device;
		struct {
			int64_t id;
			const char *text;
		} gpu_name;
		struct {
			int64_t cupti_ns, host_ns; /* two readings of one moment */
		} gpu_clock;
		struct bytes gpu_work;
		struct {
			int64_t since_ns;
			const char *name; /* of a well-known endpoint or program, or NULL */
		} stall;
		struct {
			/*
			 * How many periods were throttled since since_ns, and for how long, summed
			 * over CPUs. The limit is quota_ns of CPU time in each period_ns.
			 */
			int64_t since_ns, periods, throttled_ns, quota_ns, period_ns;
		} throttled;
		struct {
			/*
			 * Of the time since since_ns, waited_ns went to waiting. calls counts the
			 * round trips, and is 0 for more of a reply that had begun.
			 */
			int64_t since_ns, waited_ns, calls;
			int64_t waiter, thread, rank; /* waiter is an enum waiter */
			const char *peer;	      /* ADDRESS:PORT, or a Unix socket's path */
		} service_wait;
		struct {
			int64_t started_ns;
		} child;
		struct {
			int64_t pid, duty, rank; /* duty is an enum duty */
		} process;
		struct {
			int64_t samples_blocked; /* 1 if there are stacks of blocked threads too */
		} profile_start;
		struct {
			int64_t id;
			const char *text;
			const char *file; /* only a Python function has a file and a line */
			int64_t line;
		} name;
		struct {
			/*
			 * caller is a frame's id, and name is a name's id. The outermost frame is
			 * named for the process, and the next for the thread.
			 */
			int64_t id, caller, name;
		} frame;
		struct {
			int64_t pid, thread, frame;
			/* How long before time_ns it was taken, or the wait ended. */
			int64_t age_ns;
			/* The time that it stands for, or the wait's length. */
			int64_t length_ns;
		} sample;
	};
};

/* Where a stage sends its events. An event's strings are valid only during the call. */
struct event_sink {
	void (*take)(void *context, const struct event *event);
	void *context;
};

static inline void event_send(const struct event_sink *sink, const struct event *event)
{
	sink->take(sink->context, event);
}
