/*
 * Describes llama.cpp, and turns its probed calls into events.
 *
 * The thread that read a request posts a task, which is the job. The task is later launched in a
 * slot, whose id is also its sequence in the KV cache. Its prefill starts when that sequence is
 * trimmed to the cached prefix, and ends when the logits are first read.
 *
 * The uprobes read only the id at the start of each of the two structs. Even that is no stable ABI,
 * so the timeline checks the result against the timings in each reply.
 */
#include "engine/llama/llama.h"

#include <inttypes.h>
#include <stdio.h>

#include "engine/options.h"

#define MAX_SLOTS 256 /* llama.cpp's own limit on sequences */
#define JOB_ID_BYTES 48

enum { POST, LAUNCH, TRIM, DECODE, LOGITS, TOKEN, LOAD };

/* clang-format off */
#define INT_IN(number) { .argument = (number), .bytes = sizeof(int) }
#define INT_AT(number) { .argument = (number), .bytes = sizeof(int), .hops = 1 }
#define INT_AT_FIRST_OF(number) { .argument = (number), .bytes = sizeof(int), .hops = 2 }

/* Arguments count from 0, and 0 is C++'s this. */
static const struct call_probe probes[] = {
	[POST] = {
		.symbol = "_ZN12server_queue4postEOSt6vectorI11server_task",
		.title = "server_queue::post",
		.spec.values = { INT_AT_FIRST_OF(1) }, /* the task */
	},
	[LAUNCH] = {
		.symbol = "_ZN19server_context_impl21launch_slot_with_taskER11server_slotO11server_task",
		.title = "launch_slot_with_task",
		.spec.values = { INT_AT(1), INT_AT(2) }, /* the slot and the task */
	},
	[TRIM] = {
		.symbol = "llama_memory_seq_rm",
		.title = "llama_memory_seq_rm",
		.spec.values = { INT_IN(1), INT_IN(2), INT_IN(3) }, /* the slot, from and until */
	},
	[DECODE] = { .symbol = "llama_decode", .title = "llama_decode" },
	[LOGITS] = { .symbol = "llama_get_logits_ith", .title = "llama_get_logits_ith" },
	[TOKEN] = {
		.symbol = "_ZN19server_context_impl13process_tokenER23completion_token_outputR11server_slot",
		.title = "process_token",
		.spec.values = { INT_AT(2) }, /* the slot */
	},
	[LOAD] = {
		.symbol = "llama_model_load_from_file",
		.title = "llama_model_load_from_file",
		.is_optional = true,
	},
};
/* clang-format on */

struct slot {
	enum { SLOT_UNKNOWN, SLOT_LAUNCHED, SLOT_PREFILLING, SLOT_DECODING } state;
	int64_t task, cached_tokens;
};

struct server {
	int64_t computed_ns; /* when the last batch's logits were first read, or 0 */
	struct slot slots[MAX_SLOTS];
};

static enum process_kind llama_process_kind(char *const *argv)
{
	return is_program(argv[0], "llama-server") ? PROCESS_LAUNCHER : PROCESS_NONE;
}

/* A llama-server with no model is a router. */
static bool llama_is_router(char *const *argv)
{
	return *argv && !find_flag(argv, FLAGS("-m", "--model", "-mu", "--model-url", "-hf", "-hfr",
					       "--hf-repo", "-dr", "--docker-repo"));
}

/* The servers that a router starts for models are part of it. */
static bool llama_is_dependent(char *const *argv, char *const *outer)
{
	(void)argv;
	return llama_is_router(outer);
}

/* Each process counts its tasks from 0, so a job's id has the pid too. Returns id. */
static const char *job_id(char id[JOB_ID_BYTES], const struct call *call, int64_t task)
{
	snprintf(id, JOB_ID_BYTES, "%d:%" PRId64, call->origin.pid, task);
	return id;
}

static void take_post(const struct call *call)
{
	char id[JOB_ID_BYTES];
	struct event event = submit_event(job_id(id, call, call->values[0]));

	event.submit.thread = call->thread;
	event.submit.role = JOB_BOTH;
	origin_send(&call->origin, event);
}

static void take_launch(const struct call *call, struct slot *slot)
{
	char id[JOB_ID_BYTES];

	*slot = (struct slot){ SLOT_LAUNCHED, call->values[1], .cached_tokens = UNKNOWN };
	origin_mark(&call->origin, job_id(id, call, slot->task), MARK_GOT_SLOT,
		    call->origin.time_ns);
}

/* A prompt's work begins with cutting its sequence back to the part that is cached. */
static void take_trim(const struct call *call, struct slot *slot)
{
	int64_t from = call->values[1], until = call->values[2];
	char id[JOB_ID_BYTES];

	if (slot->state != SLOT_LAUNCHED || from < 0 || until != -1)
		return;
	slot->state = SLOT_PREFILLING;
	slot->cached_tokens = from;
	origin_mark(&call->origin, job_id(id, call, slot->task), MARK_SCHEDULED,
		    call->origin.time_ns);
}

static void take_token(const struct call *call, const struct server *server, struct slot *slot)
{
	if (slot->state == SLOT_UNKNOWN)
		return;

	char id[JOB_ID_BYTES];
	struct event event = output_event(job_id(id, call, slot->task), call->origin.time_ns, 1);

	if (slot->state == SLOT_PREFILLING && server->computed_ns)
		origin_mark(&call->origin, id, MARK_PREFILLED, server->computed_ns);
	slot->state = SLOT_DECODING;
	event.output.cached_tokens = slot->cached_tokens;
	origin_send(&call->origin, event);
}

static void take_call(void *state, const struct call *call)
{
	struct server *server = state;
	int64_t first = call->values[0];
	struct slot *slot = first >= 0 && first < MAX_SLOTS ? &server->slots[first] : NULL;

	if (call->probe == POST)
		take_post(call);
	else if (call->probe == DECODE)
		server->computed_ns = 0;
	/* The return of llama_decode() would be too early: on a GPU the work is still running. */
	else if (call->probe == LOGITS && !server->computed_ns)
		server->computed_ns = call->origin.time_ns;
	else if (call->probe == LAUNCH && slot)
		take_launch(call, slot);
	else if (call->probe == TRIM && slot)
		take_trim(call, slot);
	else if (call->probe == TOKEN && slot)
		take_token(call, server, slot);
	else if (call->probe == LOAD)
		origin_send(&call->origin, (struct event){ EVENT_MODEL_LOADS });
}

static const struct call_reader llama_calls = {
	.library = "libllama",
	.probes = probes,
	.probe_count = ARRAY_SIZE(probes),
	.state_bytes = sizeof(struct server),
	.take = take_call,
};

static struct scheduler_habits habits(const char *version)
{
	(void)version;
	return (struct scheduler_habits){};
}

const struct engine llama_engine = {
	.name = "llama.cpp",
	.title = "llama.cpp",
	.example_command = "llama-server -m MODEL",
	.kind = llama_process_kind,
	.is_dependent = llama_is_dependent,
	.is_router = llama_is_router,
	.calls = &llama_calls,
	.traits = {
		.job_source = FROM_UPROBES,
		.mark_source = FROM_UPROBES,
		.joins_by_thread = true,
		.shows_one_choice = true,
		.may_skip_empty_outputs = true,
		.reports_no_steps = true,
		.caches_by_slot = true,
	},
	.limits = {
		[LIMIT_SEQUENCES] = { "--parallel", "-np", .least_default = 4 },
		[LIMIT_TOKENS] = { "--batch-size", "-b", .least_default = 2048 },
		[LIMIT_CONTEXT] = { "--ctx-size", "-c" },
		[LIMIT_PREFIX_CACHING] = { "--cache-prompt", .off_flag = "--no-cache-prompt" },
	},
	.habits = habits,
	.settings = {
		[SETTING_SEQUENCES] = "raise --parallel, and --ctx-size with it",
		[SETTING_PREFIX_CACHE] = "set --cache-prompt",
		[SETTING_PREFIX_ROOM] = "raise --cache-ram",
		[SETTING_SHARING] = "lower --parallel, since slots share no prefix",
		[SETTING_FRONT_ENDS] = "raise --threads-http",
		[SETTING_MODELS] = "raise --models-max, if the models fit in memory together",
		[SETTING_PRELOAD] = "set load-on-startup for the model in --models-preset",
		[SETTING_BATCHING] = "drop --no-cont-batching",
		[SETTING_STAY_AWAKE] = "raise or remove --sleep-idle-seconds",
		[SETTING_CHUNKS] = "lower --batch-size",
	},
};
