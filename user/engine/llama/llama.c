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

enum { POST, LAUNCH, TRIM, DECODE, LOGITS, TOKEN };

/* clang-format off */
#define INT_IN(number) { number, sizeof(int) }
#define INT_AT(number) { number, sizeof(int), 1 }
#define INT_AT_FIRST_OF(number) { number, sizeof(int), 2 }

/* Arguments count from 0, and 0 is C++'s this. */
static const struct call_probe probes[] = {
	[POST] = { "_ZN12server_queue4postEOSt6vectorI11server_task", "server_queue::post",
		{ { INT_AT_FIRST_OF(1) } } },
	[LAUNCH] = { "_ZN19server_context_impl21launch_slot_with_taskER11server_slotO11server_task",
		"launch_slot_with_task", { { INT_AT(1), INT_AT(2) } } },
	[TRIM] = { "llama_memory_seq_rm", "llama_memory_seq_rm",
		{ { INT_IN(1), INT_IN(2), INT_IN(3) } } },
	[DECODE] = { "llama_decode", "llama_decode" },
	[LOGITS] = { "llama_get_logits_ith", "llama_get_logits_ith" },
	[TOKEN] = { "_ZN19server_context_impl13process_tokenER23completion_token_outputR11server_slot",
		"process_token", { { INT_AT(2) } } },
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

/*
 * A llama-server with no model is a router. The servers that it starts for models are part of it.
 */
static bool llama_is_dependent(char *const *argv, char *const *outer)
{
	(void)argv;
	return *outer && !find_flag(outer, FLAGS("-m", "--model", "-mu", "--model-url", "-hf",
						 "-hfr", "--hf-repo", "-dr", "--docker-repo"));
}

static void send_event(const struct call *call, int64_t task, struct event event)
{
	char id[48];

	/* Each process counts its tasks from 0. */
	snprintf(id, sizeof(id), "%d:%" PRId64, call->origin.pid, task);
	if (event.kind == EVENT_SUBMIT)
		event.submit.id = id;
	else if (event.kind == EVENT_MARK)
		event.mark.id = id;
	else
		event.output.id = id;
	origin_send(&call->origin, event);
}

static void send_mark(const struct call *call, const struct slot *slot, enum mark_type type,
		      int64_t stamp_ns)
{
	send_event(call, slot->task,
		   (struct event){ EVENT_MARK, .mark = { NULL, type, stamp_ns } });
}

/* A prompt's work begins with cutting its sequence back to the part that is cached. */
static void take_trim(const struct call *call, struct slot *slot)
{
	int64_t from = call->values[1], until = call->values[2];

	if (slot->state != SLOT_LAUNCHED || from < 0 || until != -1)
		return;
	slot->state = SLOT_PREFILLING;
	slot->cached_tokens = from;
	send_mark(call, slot, MARK_SCHEDULED, call->origin.time_ns);
}

static void take_token(const struct call *call, const struct server *server, struct slot *slot)
{
	if (slot->state == SLOT_UNKNOWN)
		return;
	if (slot->state == SLOT_PREFILLING && server->computed_ns)
		send_mark(call, slot, MARK_PREFILLED, server->computed_ns);
	slot->state = SLOT_DECODING;
	send_event(call, slot->task,
		   (struct event){ EVENT_OUTPUT, .output = { .rank = UNKNOWN,
							     call->origin.time_ns,
							     1,
							     slot->cached_tokens,
							     .external_cached_tokens = UNKNOWN } });
}

static void take_call(void *state, const struct call *call)
{
	struct server *server = state;
	int64_t first = call->values[0];
	struct slot *slot = first >= 0 && first < MAX_SLOTS ? &server->slots[first] : NULL;

	if (call->probe == POST)
		send_event(call, first,
			   (struct event){ EVENT_SUBMIT, .submit = { .prompt_tokens = UNKNOWN,
								     call->thread,
								     .role = JOB_BOTH } });
	else if (call->probe == DECODE)
		server->computed_ns = 0;
	/* The return of llama_decode() would be too early: on a GPU the work is still running. */
	else if (call->probe == LOGITS && !server->computed_ns)
		server->computed_ns = call->origin.time_ns;
	else if (call->probe == LAUNCH && slot)
		*slot = (struct slot){ SLOT_LAUNCHED, call->values[1], UNKNOWN };
	else if (call->probe == TRIM && slot)
		take_trim(call, slot);
	else if (call->probe == TOKEN && slot)
		take_token(call, server, slot);
}

static const struct call_reader llama_calls = {
	.library = "libllama",
	.probes = probes,
	.probe_count = ARRAY_SIZE(probes),
	.state_bytes = sizeof(struct server),
	.take = take_call,
};

const struct engine llama_engine = {
	.name = "llama.cpp",
	.title = "llama.cpp",
	.example_command = "llama-server -m MODEL",
	.kind = llama_process_kind,
	.is_dependent = llama_is_dependent,
	.calls = &llama_calls,
	.traits = {
		.job_source = FROM_UPROBES,
		.mark_source = FROM_UPROBES,
		.joins_by_thread = true,
		.shows_one_choice = true,
		.may_skip_empty_outputs = true,
	},
	.settings = {
		[SETTING_BATCH] = "raise --parallel, and --ctx-size with it",
		[SETTING_CHUNKS] = "lower --batch-size",
		[SETTING_PREFIX_CACHE] = "set --cache-prompt, and raise --cache-ram",
		[SETTING_FRONT_ENDS] = "raise --threads-http",
	},
};
