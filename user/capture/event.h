/*
 * Events: what ttft observed, with no prompt or completion in it and no conclusion drawn.
 * Integers are UNKNOWN and strings NULL where nothing was seen. Times are the host's
 * CLOCK_MONOTONIC, but for stamp_ns, which is an engine's own and uncorrected.
 */
#pragma once

#include "base/base.h"

/* All the numbers in these enums are in captures: add to them, and change none. */
enum event_kind {
	EVENT_RUN = 1,
	EVENT_LABEL,
	EVENT_CLOCK,
	EVENT_SERVER,
	EVENT_WATERMARK, /* all that is older has been given */
	EVENT_LOST,
	EVENT_WARNING,
	EVENT_LIMIT,
	EVENT_LOAD,  /* what ttft bench was asked to send */
	EVENT_PIECE, /* the first in each file of a rotated capture */

	/*
	 * These name an exchange: one HTTP request and its reply. At a client, what a server would
	 * read is written, and the other way round.
	 */
	EVENT_REQUEST = 16, /* its headers have been read */
	EVENT_READ,	    /* its last byte has */
	EVENT_REPLY,
	EVENT_IDENTITY,
	EVENT_CHUNK,	   /* a stream event, or a whole reply, was written */
	EVENT_TRANSMITTED, /* of the first chunk with content; at a client, it arrived */
	EVENT_USAGE,
	EVENT_FINISH,
	EVENT_ERROR, /* reported in the reply's body */
	EVENT_LEFT,  /* the client closed or reset the connection */
	EVENT_END,
	EVENT_SET_UP,  /* what ttft bench did before it sent the first byte */
	EVENT_STALLED, /* it stood still, and the first token may have been waiting */

	/* These name the pid of the process whose engine link, or calls, showed them. */
	EVENT_CHANNEL = 32,
	EVENT_CHANNEL_LOST, /* some messages were not seen, or not understood */
	EVENT_SUBMIT,
	EVENT_ABORT,
	EVENT_STEP,
	EVENT_MARK,
	EVENT_OUTPUT,
	EVENT_STEP_COUNTS, /* more of the statistics of the step with the same stamp */
	EVENT_ITERATION,   /* the engine's own record of the work in one step */

	/* These name the pid whose GPU agent gave them, and are dated when ttft took them. */
	EVENT_GPU_STATE = 48,
	EVENT_GPU_DEVICE,
	EVENT_GPU_NAME, /* later work with that id is this kernel's */
	EVENT_GPU_CLOCK,
	EVENT_GPU_WORK, /* many launches and activities, packed as in work.h */
	EVENT_GPU_LOST,

	/* What else may have held the server up. Each is dated at its end. */
	EVENT_OTHER_CALL = 64, /* a slow HTTP call that gets no record */
	EVENT_THROTTLED,
	EVENT_COMPILER,

	/* These name the pid of the server that --profile samples, and are dated when taken. */
	EVENT_PROFILE_START = 80, /* its ids of names and frames begin here */
	EVENT_PROFILE_PROCESS,
	EVENT_PROFILE_NAME, /* ids count up from 0, and one that comes again is replaced */
	EVENT_PROFILE_FRAME,
	EVENT_PROFILE_SAMPLE,
	EVENT_PROFILE_WAIT, /* a thread was runnable, and had no CPU */
	EVENT_PROFILE_LOST,

	EVENT_KINDS
};

enum content { CONTENT_NONE, CONTENT_REASONING, CONTENT_ANSWER };
enum ending { ENDING_COMPLETE, ENDING_CUT, ENDING_LOST };
enum mark_type {
	MARK_QUEUED = 1,
	MARK_SCHEDULED,
	MARK_PREEMPTED,
	MARK_PREFILLED = 64,
	MARK_UNDATED,	/* the tokens of its next output came at some time before that */
	MARK_STARTED,	/* the step before its first had ended */
	MARK_UNCOUNTED, /* its outputs do not say how many tokens they hold */
};
enum deferral { DEFERRAL_NONE, DEFERRAL_REMOTE_KV, DEFERRAL_GRAMMAR, DEFERRAL_LORA, DEFERRALS };
enum serving_role { JOB_BOTH = 1, JOB_PREFILL, JOB_DECODE, SERVING_ROLES };
enum scheduling { SCHEDULING_SYNC, SCHEDULING_ASYNC, SCHEDULING_DEEP };
enum step_count {
	STEP_DEFERRED,	    /* waiting requests that the scheduler passes over for now */
	STEP_PREEMPTED,	    /* since the step before */
	STEP_FETCH_WAITING, /* requests whose remote KV cache has yet to be asked for */
	STEP_FETCHING,
	STEP_FETCHED, /* it has come, and they wait to be scheduled */
	STEP_DRAFTED, /* tokens, by speculative decoding */
	STEP_ACCEPTED,
	STEP_COUNTS
};
enum gpu_state {
	GPU_BLIND,   /* it may be using a GPU unseen */
	GPU_WAITING, /* it has not started CUDA */
	GPU_TRACING,
	GPU_STOPPED,
};
enum duty { DUTY_OWN_REQUESTS, DUTY_RELAY, DUTY_ENGINE };
enum warning {
	WARNING_TLS,
	WARNING_BYPASSED,
	WARNING_HTTP2,
	WARNING_CHANNEL_UNKNOWN,
	WARNING_LIMIT,
	WARNING_NO_MARKS,
	WARNING_GPU_NOT_BUILT,
	WARNING_GPU_NO_CUDA,
	WARNING_GPU_NO_AGENT,
	WARNING_GPU_PTRACE,
	WARNING_GPU_NO_SAFE_POINT,
	WARNING_GPU_SECCOMP,
	WARNING_GPU_UNSUPPORTED,
	WARNING_GPU_NOT_LOADED,
	WARNING_GPU_IN_USE,
	WARNING_GPU_NO_CUPTI,
	WARNING_GPU_TAKEN,
	WARNING_GPU_REFUSED,
	WARNING_GPU_LAPSED,
	WARNING_GPU_OVERRUN,
	WARNING_GPU_FORK,
	WARNING_GPU_FRAGILE,
	WARNING_GPU_RESTARTED,
	WARNING_GPU_MOCK,
	WARNING_GPU_PIPELINE,
	WARNING_GPU_WINDOW_OVER,
	WARNING_GPU_STAYS,
	WARNING_GPU_HAD_USER,
	WARNING_GPU_NEVER_SERVED,
	WARNING_PROBE_MISSING,
	WARNING_PROBE_REFUSED,
	WARNING_PROBE_WRONG,
	WARNING_PROBE_NO_PEER,
	WARNING_BENCH_BUSY,
	WARNING_BENCH_UNCOUNTED,
	WARNING_BENCH_PROXY,
	WARNING_CLIENT_TLS,
	WARNING_PROFILE_REFUSED,
	WARNING_PROFILE_PARTIAL,
	WARNING_PROFILE_NO_LIBDW,
	WARNING_HTTP2_MIDWAY,
	WARNING_TLS_LATE,
	WARNING_CHANNEL_MISREAD,
	WARNING_CHANNEL_PARTLY_READ,
	WARNING_POOLING,
	WARNING_UNMATCHED,
	WARNING_SCHEDULING,
	WARNING_CODES
};

struct parallel {
	int64_t tensor, pipeline, data;
};

struct load {
	int64_t concurrency, mean_gap_ns; /* one of the two */
	int64_t warm_up, shared_prefix_tokens, seed;
};

struct piece {
	int64_t series;		   /* the same in all the pieces of one capture */
	int64_t number;		   /* from 1 */
	int64_t checkpoint_events; /* this many of the next events repeat what earlier pieces said
				    */
};

struct bytes {
	const char *data;
	size_t size;
};

struct event {
	enum event_kind kind;
	int64_t time_ns;
	int64_t exchange;
	int64_t pid;
	union {
		struct {
			const char *version, *host, *kernel, *probes, *cpu_model, *gpu_model;
			int64_t cpus, gpus;
			int64_t began_ns; /* if over 0: this is retold, and had that time */
		} run;
		struct {
			const char *key, *value;
		} label;
		struct {
			int64_t wall_offset_ns;
		} clock;
		struct {
			const char *engine, *version;
			int64_t port, processes, scheduling, clock_offset_ns;
			struct parallel parallel;
			const char *container, *pod;
			/* Null in captures from before the mode was observed. */
			int64_t scheduling_is_hint;
		} server;
		struct load load;
		struct piece piece;
		struct {
			int64_t planned_ns, dns_ns, connect_ns, tls_ns, asked_prompt_tokens;
		} set_up;
		struct {
			int64_t count;
			int64_t until_ns; /* of EVENT_LOST: they were lost between its time and this
					   */
		} lost;
		struct {
			int64_t code, detail;
			const char *subject;
		} warning;
		struct {
			int64_t records; /* the live run stopped after this many */
		} limit;
		struct {
			const char *peer, *path, *request_id, *trace_id;
			int64_t tcp, arrived_ns, first_read_ns, port, is_client;
			const char *parent_id; /* the rest of its traceparent: SPAN-FLAGS */
		} request;
		struct {
			/* held_back_ns: the client waited for a window, or for 100 Continue. */
			int64_t received_ns, held_back_ns, bytes, stream;
			const char *model, *request_id;
			int64_t thread;
			int64_t repeated_bytes; /* an earlier body began with these too */
		} read;
		struct {
			int64_t status, stream, first_byte_ns;
		} reply;
		struct {
			const char *response_id, *model;
		} identity;
		struct {
			int64_t choice, content;
		} chunk;
		struct {
			int64_t sent_ns, rtt_ns;
			int64_t by_nagle; /* nothing else can have held it */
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
			int64_t left_ns; /* before the event's own time, if the request lay unread
					  */
		} left;
		struct {
			int64_t ending;
			int64_t ended_ns; /* if over 0: it is only now known to have ended then */
		} end;
		struct {
			const char *engine;
		} channel;
		struct {
			const char *id, *external_id;
			int64_t prompt_tokens, thread;
			int64_t deferral;    /* what it may have to wait for */
			int64_t role;	     /* or 0 if its engine does not show that */
			const char *adapter; /* the name of its LoRA */
		} submit;
		struct {
			const char *id;
		} abort;
		struct {
			int64_t rank, stamp_ns, outputs, running, waiting, kv_usage_ppm;
			int64_t scheduled_ns; /* when it was dispatched, or the latest known time
						 before */
			int64_t members;
		} step;
		struct {
			int64_t rank, stamp_ns, counts[STEP_COUNTS];
		} step_counts;
		struct {
			/* stamp_ns is its message's. One that was timed on the GPU comes steps
			 * late. */
			int64_t rank, stamp_ns, prompt_tokens, decode_tokens, gpu_ns;
		} iteration;
		struct {
			const char *id;
			int64_t type, stamp_ns;
		} mark;
		struct {
			const char *id, *finish_reason; /* "" if it ended, and does not say why */
			int64_t rank, stamp_ns, tokens, cached_tokens;
			int64_t prompt_tokens; /* as the engine has expanded it, if over 0 */
			int64_t external_cached_tokens;
		} output;
		struct {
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
			/* Since the last look. The time adds up over CPUs. */
			int64_t since_ns, periods, throttled_ns, quota_ns, period_ns;
		} throttled;
		struct {
			int64_t pid, duty, rank;
		} process;
		struct {
			int64_t id;
			const char *text;
		} name;
		struct {
			/* The outermost is named for the process, and the next for the thread. */
			int64_t id, caller, name;
		} frame;
		struct {
			int64_t pid, thread, frame;
			int64_t age_ns;	   /* how long before the event it was taken, or ended */
			int64_t length_ns; /* of a sample, the CPU time that it stands for */
		} sample;
	};
};

/* Takes events. Their strings last only for the call. */
struct event_sink {
	void (*take)(void *context, const struct event *event);
	void *context;
};

static inline void event_send(const struct event_sink *sink, const struct event *event)
{
	sink->take(sink->context, event);
}
