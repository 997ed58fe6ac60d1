/* The table of causes, and the functions that put each cause's evidence into words. */
#include "diagnose/causes.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "diagnose/cause_table.h"
#include "diagnose/measure/hops.h"
#include "diagnose/measure/io.h"
#include "diagnose/measure/model_loading.h"
#include "diagnose/measure/slow_steps.h"
#include "diagnose/stream_stalls.h"
#include "diagnose/measure/cache.h"

#define SEE_STACK "speed up the code in the stack that 'ttft explain' shows"

static void add_if_known(char to[SENTENCE_BYTES], const char *before, int64_t figure,
			 const char *after)
{
	if (known(figure))
		sentence_add(to, "%s%" PRId64 "%s", before, figure, after);
}

static void word_binding(char to[SENTENCE_BYTES], const struct blame *blame)
{
	if (blame->binding && blame->cause != CAUSE_KV_CACHE)
		sentence_add(to, ". What kept it out was %s", binding_phrases[blame->binding]);
}

/* A larger token budget is not offered, since it helps only if steps are short beside their floor.
 */
static void advise_on_limit(struct advice *advice, const struct blame *blame)
{
	advice->setting = blame->binding == BINDING_SEQUENCES ? SETTING_SEQUENCES :
			  blame->binding == BINDING_KV_CACHE  ? SETTING_KV_CACHE :
								SETTING_NONE;
}

static void word_queue(char to[SENTENCE_BYTES], const struct blame *blame)
{
	sentence_add(to, "waiting for room in the batch");
	add_if_known(to, " on rank ", blame->rank, "");
	add_if_known(to, ", with up to ", blame->running,
		     blame->running == 1 ? " request running" : " requests running");
	add_if_known(to, ", ", blame->waiting, " waiting");
	add_if_known(to, ", and ", blame->kv_cache_percent, "% of the KV cache in use");
	add_if_known(to, ". The engine made ", blame->preemptions,
		     blame->preemptions == 1 ? " preemption in that time" :
					       " preemptions in that time");
	add_if_known(to, ". Rank ", blame->other_rank, " had no queue");
	add_if_known(to, ", and at most ", blame->other_rank_running, " running");
	word_binding(to, blame);
}

static void word_kv_cache(char to[SENTENCE_BYTES], const struct blame *blame)
{
	if (!known(blame->blockers)) {
		word_queue(to, blame);
		return;
	}
	sentence_add(to, "while nothing ran");
	add_if_known(to, ", and yet ", blame->kv_cache_percent, "% of the KV cache was in use");
	if (blame->blockers)
		sentence_add(to, ". %" PRId64 " request%s had ended without freeing %s blocks",
			     blame->blockers, plural(blame->blockers),
			     blame->blockers == 1 ? "its" : "their");
	if (*blame->blocker_id)
		sentence_add(to, "; the largest was %s", blame->blocker_id);
}

static void advise_kv_cache(struct advice *advice, const struct blame *blame)
{
	if (known(blame->blockers))
		*advice = (struct advice){
			SETTING_NONE,
			"find out why the KV connector keeps those blocks. On a prefill server, check that a decode server fetches each request's KV cache, and shorten the connector's timeout"
		};
}

static void word_long_prompts(char to[SENTENCE_BYTES], const struct blame *blame)
{
	const char *qualifier = blame->blockers > 1 ? "up to " : "";

	sentence_add(to,
		     "to %" PRId64 " prompt%s of %s%" PRId64
		     " uncached tokens, while its own prompt had %" PRId64,
		     blame->blockers, plural(blame->blockers),
		     blame->blocker_tokens_are_guess ? "roughly " : qualifier,
		     blame->blocker_tokens, blame->prompt_tokens);
	word_binding(to, blame);
}

static void word_small_chunks(char to[SENTENCE_BYTES], const struct blame *blame)
{
	sentence_add(to,
		     "because its %" PRId64 " uncached tokens were spread over %" PRId64
		     " steps, and most of each step's time was its fixed cost",
		     blame->prompt_tokens, blame->prefill_steps);
}

static void word_abandoned(char to[SENTENCE_BYTES], const struct blame *blame)
{
	sentence_add(to, "to %" PRId64 " request%s that kept running after the client had left",
		     blame->blockers, plural(blame->blockers));
}

static void word_deferred(char to[SENTENCE_BYTES], const struct blame *blame)
{
	const char *awaited = !strcmp(blame->name, "lora")     ? "a LoRA slot" :
			      !strcmp(blame->name, "grammar")  ? "its grammar" :
			      !strcmp(blame->name, "batching") ? "other requests' replies to end" :
								 "a remote KV cache";

	sentence_add(to, "waiting for %s, while the engine had room", awaited);
	if (blame->blockers > 0)
		sentence_add(to, ". %s %" PRId64 " request%s",
			     strcmp(blame->name, "lora") ? "The engine only decoded" :
							   "Other adapters held the slots, for",
			     blame->blockers, plural(blame->blockers));
	if (*blame->blocker_id)
		sentence_add(to, "%s %s", blame->blockers > 1 ? "; the longest was" : ":",
			     blame->blocker_id);
}

static void advise_deferred(struct advice *advice, const struct blame *blame)
{
	if (!strcmp(blame->name, "grammar"))
		advice->text =
			"reuse schemas, so that their grammars are cached, and send each schema once at start-up";
	else if (!strcmp(blame->name, "lora"))
		*advice =
			(struct advice){ SETTING_LORAS, "route each adapter to its own replicas" };
	else if (!strcmp(blame->name, "batching"))
		*advice = (struct advice){
			SETTING_BATCHING,
			"keep requests with different LoRA adapters on different servers, since they cannot share a batch"
		};
}

static void word_compiling(char to[SENTENCE_BYTES], const struct blame *blame)
{
	sentence_add(to, "to a step in which the server ran %s", blame->name);
}

static void word_throttled(char to[SENTENCE_BYTES], const struct blame *blame)
{
	sentence_add(to, "while the kernel throttled the server's cgroup, whose limit is %g CPUs",
		     (double)blame->cpu_limit_percent / 100);
}

static void word_front_end_stall(char to[SENTENCE_BYTES], const struct blame *blame)
{
	sentence_add(to, "while the front end read and wrote nothing for any request");
	add_if_known(to, ". The front end had just read a request of ", blame->blocker_bytes,
		     " bytes, and had not yet passed it to the engine");
	if (*blame->name)
		sentence_add(to, ". The front end was answering a call to %s", blame->name);
}

static void advise_front_end_stall(struct advice *advice, const struct blame *blame)
{
	if (*blame->name)
		advice->text = "make that call less often, or send it to another replica";
}

static void word_preprocess(char to[SENTENCE_BYTES], const struct blame *blame)
{
	sentence_add(to, "in the front end, between being read and being passed to the engine");
	add_if_known(to, ". Its body had ", blame->request_bytes, " bytes");
	if (blame->blockers > 0)
		sentence_add(to, ". %" PRId64 " other request%s being prepared at the same time",
			     blame->blockers, blame->blockers == 1 ? " was" : "s were");
}

/* More threads or processes do nothing for a request that is prepared alone. */
static void advise_preprocess(struct advice *advice, const struct blame *blame)
{
	if (blame->blockers > 0)
		advice->setting = SETTING_PREPROCESSORS;
}

/* clang-format off */
const struct cause_row cause_table[CAUSES] = {
	[CAUSE_SATURATED] = {
		.id = "engine_saturated",
		.title = "The engine was saturated",
		.priority = 10,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_SLOW_STEPS | BY_THROTTLING | BY_CACHE_MISSES,
		.measure = measure_queue,
		.needs_engine = true,
		.word_evidence = word_queue,
		.advice = { SETTING_NONE, "add replicas, or shed load" },
		.refine_advice = advise_on_limit,
		.is_modelled = true,
	},
	[CAUSE_RANK] = { /* measure_queue() measures this cause */
		.id = "rank_overloaded",
		.title = "One data-parallel rank was overloaded",
		.priority = 20,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_SLOW_STEPS | BY_THROTTLING,
		.word_evidence = word_queue,
		.advice = { SETTING_BALANCE, "check how requests are routed to ranks" },
	},
	[CAUSE_KV_CACHE] = { /* measure_queue() measures this cause */
		.id = "kv_cache_full",
		.title = "The KV cache was full",
		.priority = 30,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_SLOW_STEPS | BY_THROTTLING | BY_CACHE_MISSES,
		.word_evidence = word_kv_cache,
		.advice = { SETTING_KV_CACHE, "add replicas, or cap the context length" },
		.refine_advice = advise_kv_cache,
		.is_modelled = true,
	},
	[CAUSE_LONG_PROMPTS] = { /* measure_queue() measures this cause */
		.id = "long_prompts",
		.title = "Long prompts blocked short ones",
		.priority = 40,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_SLOW_STEPS | BY_THROTTLING | BY_CACHE_MISSES,
		.word_evidence = word_long_prompts,
		.advice = { SETTING_NONE, "send long prompts to replicas of their own" },
		.refine_advice = advise_on_limit,
		.is_modelled = true,
	},
	[CAUSE_ABANDONED] = { /* measure_queue() measures this cause */
		.id = "abandoned_work",
		.title = "The engine ran requests whose clients had left",
		.priority = 50,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_SLOW_STEPS | BY_THROTTLING,
		.word_evidence = word_abandoned,
		.advice = { SETTING_NONE,
			"find the middleware that hides client disconnects from the server, so that the server can abort these requests" },
	},
	[CAUSE_DEFERRED] = {
		.id = "deferred",
		.title = "The engine deferred requests",
		.priority = 60,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_SLOW_STEPS | BY_THROTTLING,
		.measure = measure_deferred,
		.needs_engine = true,
		.word_evidence = word_deferred,
		.advice = { SETTING_NONE,
			"look at the prefill server, and at the network that carries the KV cache" },
		.refine_advice = advise_deferred,
	},
	[CAUSE_ENGINE_STALL] = { /* measure_slow_steps() measures this cause */
		.id = "engine_stalled",
		.title = "The engine stalled",
		.priority = 170,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_THROTTLING,
		.word_evidence = word_engine_stall,
		.advice = { SETTING_NONE,
			"attach with --profile and --gpu, to see whether the CPU or a GPU worker stalled" },
		.profiled_advice = SEE_STACK "; if it only waits for the GPU, attach with --gpu",
		.held_by = BY_ENGINE,
	},
	[CAUSE_CACHE_MISSES] = {
		.id = "cache_misses",
		.title = "Repeated prompts missed the prefix cache",
		.priority = 80,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_SLOW_STEPS | BY_THROTTLING,
		.measure = measure_cache_misses,
		.needs_engine = true,
		.word_evidence = word_cache_misses,
		.advice = { SETTING_PREFIX_CACHE,
			"give the cache more room, or send this replica fewer distinct prefixes" },
		.refine_advice = advise_cache_misses,
	},
	[CAUSE_GPU_IDLE] = {
		.id = "gpu_idle",
		.title = "The GPU was idle during prefill",
		.priority = 90,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_SLOW_STEPS | BY_THROTTLING,
		.measure = measure_gpu_idle,
		.needs_engine = true,
		.evidence = "during its prefill, while nothing ran on the GPU",
		.advice = { SETTING_GRAPHS,
			"attach with --profile, to see what kept the worker from launching kernels" },
		.profiled_advice = SEE_STACK ", since no kernel was launched meanwhile",
		.held_by = BY_ENGINE,
	},
	[CAUSE_COMPILING] = {
		.id = "compiling",
		.title = "The server compiled code while serving",
		.priority = 100,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_THROTTLING,
		.measure = measure_compiling,
		.needs_engine = true,
		.word_evidence = word_compiling,
		.advice = { SETTING_NONE,
			"warm the server up with requests of this shape, and keep its compile caches across restarts" },
		.held_by = BY_ENGINE,
	},
	[CAUSE_THROTTLED] = {
		.id = "cpu_throttled",
		.title = "The server hit its CPU limit",
		.priority = 110,
		.least_ns = 50 * NS_PER_MS, /* it comes in small doses, and the kernel confirms it */
		.measure = measure_throttling,
		.word_evidence = word_throttled,
		.advice = { SETTING_NONE,
			"raise or remove the limit (resources.limits.cpu, --cpus or CPUQuota)" },
	},
	[CAUSE_FRONT_END_STALL] = {
		.id = "frontend_stalled",
		.title = "The front end stalled",
		.priority = 120,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_THROTTLING,
		.measure = measure_front_end,
		.word_evidence = word_front_end_stall,
		.advice = { SETTING_FRONT_ENDS, "attach with --profile, to see what the front end was doing" },
		.profiled_advice = SEE_STACK ", or move it off the thread that serves HTTP",
		.held_by = BY_FRONT_END,
		.refine_advice = advise_front_end_stall,
	},
	[CAUSE_FRONT_END_BUSY] = { /* measure_front_end() measures this cause */
		.id = "frontend_busy",
		.title = "The front end could not keep up",
		.priority = 130,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_THROTTLING,
		.evidence = "waiting to be read, or for its first token to be written, while the front end served other requests",
		.advice = { SETTING_FRONT_ENDS, "give the front end more CPU or more HTTP workers" },
		.held_by = BY_FRONT_END,
	},
	[CAUSE_PREPROCESS] = {
		.id = "slow_preprocess",
		.title = "Requests were slow to reach the engine",
		.priority = 140,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_THROTTLING,
		.measure = measure_preprocess,
		.word_evidence = word_preprocess,
		.refine_advice = advise_preprocess,
		.advice = { SETTING_NONE,
			"attach with --profile, to see whether the time goes to tokenising, the chat template or media" },
		.profiled_advice = SEE_STACK "; with no stack, the request was waiting for other work",
		.held_by = BY_FRONT_END,
	},
	[CAUSE_WITHHELD] = {
		.id = "tokens_withheld",
		.title = "The front end withheld the first tokens",
		.priority = 150,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_THROTTLING,
		.measure = measure_withheld,
		.evidence = "to decode steps whose tokens the front end did not send",
		.advice = { SETTING_NONE,
			"shorten the stop strings, stream the reasoning, or check the tool parser" },
	},
	[CAUSE_NAGLE] = {
		.id = "nagle",
		.title = "Nagle's algorithm held the first token",
		.priority = 160,
		.least_ns = 20 * NS_PER_MS, /* it comes in small doses, and the kernel confirms it */
		.measure = measure_nagle,
		.evidence = "in the kernel, waiting for an ACK, on a socket with no TCP_NODELAY",
		.advice = { SETTING_NONE, "set TCP_NODELAY on the server's sockets" },
	},
	[CAUSE_IO] = {
		.id = "waiting_on_io",
		.title = "The server waited for another service",
		.priority = 5,
		.least_ns = NOTICEABLE_NS,
		.measure = measure_io,
		.word_evidence = word_io,
		.advice = { SETTING_NONE,
			"make that service answer sooner, or fetch from it in fewer calls or outside the step" },
		.refine_advice = advise_io,
		.held_by = BY_FRONT_END | BY_ENGINE,
	},
	[CAUSE_MODEL_LOADING] = {
		.id = "model_loading",
		.title = "The server loaded a model or an adapter",
		.priority = 6,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_THROTTLING,
		.measure = measure_model_loading,
		.word_evidence = word_model_loading,
		.advice = { SETTING_LORAS, "route each adapter to its own replicas" },
		.refine_advice = advise_model_loading,
		.held_by = BY_ENGINE,
	},
	[CAUSE_COSTLY_REQUEST] = {
		.id = "costly_request",
		.title = "One request made every step slow",
		.priority = 70,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_THROTTLING,
		.measure = measure_slow_steps,
		.word_evidence = word_costly_request,
		.advice = { SETTING_NONE,
			"see what that request asked for, such as logprobs, a grammar, banned words or a logits processor; then limit that, or send such requests to replicas of their own" },
		.refine_advice = advise_costly_request,
		.held_by = BY_ENGINE,
	},
	[CAUSE_SMALL_CHUNKS] = {
		.id = "small_chunks",
		.title = "Prompts were cut into small chunks",
		.priority = 45,
		.least_ns = NOTICEABLE_NS,
		.discounted_by = BY_THROTTLING,
		.measure = measure_small_chunks,
		.needs_engine = true,
		.word_evidence = word_small_chunks,
		.advice = { SETTING_LARGER_CHUNKS, "run prefill on servers of its own, with large steps" },
		.is_modelled = true,
	},
	[CAUSE_IMBALANCE] = { /* measure/hops.h measures this cause and the next three */
		.id = "replica_imbalance",
		.title = "One replica was overloaded while another had room",
		.priority = 15,
		.least_ns = NOTICEABLE_NS,
		.word_evidence = word_imbalance,
		.advice = { SETTING_NONE,
			"check that the router counts the other replica as healthy, and route by load. A policy that follows prefixes or sessions needs a lower threshold for leaving a busy replica" },
	},
	[CAUSE_SLOW_REPLICA] = {
		.id = "slow_replica",
		.title = "One replica was slower than its twins",
		.priority = 16,
		.least_ns = NOTICEABLE_NS,
		.word_evidence = word_slow_replica,
		.advice = { SETTING_NONE,
			"compare its GPU's clocks, its CPU limit, its options and the length of its contexts with the other's. Until it is mended, send it less" },
	},
	[CAUSE_SLOW_PROXY] = {
		.id = "slow_proxy",
		.title = "A proxy held requests up",
		.priority = 165,
		.least_ns = NOTICEABLE_NS,
		.word_evidence = word_slow_proxy,
		.advice = { SETTING_NONE,
			"look at what it does before it forwards: hooks, rate limits, a cap on requests in flight, or connecting to a replica that is down. If it is short of CPU, give it more workers" },
		.refine_advice = advise_slow_proxy,
	},
	[CAUSE_RETRIES] = {
		.id = "retries",
		.title = "A proxy's retries multiplied the load",
		.priority = 166,
		.least_ns = NOTICEABLE_NS,
		.word_evidence = word_retries,
		.advice = { SETTING_NONE,
			"take the replica that fails out of the pool, or if attempts time out, raise that timeout above the usual TTFT. Cap retries at a share of the traffic" },
	},
	[CAUSE_STREAMS_STALLED] = { /* stream_blame_find() measures this */
		.id = "streams_stalled",
		.title = "Streams stood still after their first token",
		.priority = 180,
		.least_ns = NOTICEABLE_NS,
		.word_evidence = word_stream_stalls,
		.advice = { SETTING_CHUNKS,
			"run prefill on servers of its own. Smaller chunks make long prompts wait longer for their first token, and 'ttft whatif' says by how much" },
		.refine_advice = advise_stream_stalls,
	},
};
/* clang-format on */

const char *cause_id(enum cause cause)
{
	return cause_table[cause].id;
}

bool cause_is_modelled(enum cause cause)
{
	return cause_table[cause].is_modelled;
}

unsigned int cause_held_by(enum cause cause)
{
	return cause_table[cause].held_by;
}

bool cause_outranks(enum cause cause, int64_t amount, enum cause other, int64_t other_amount)
{
	if (amount != other_amount)
		return amount > other_amount;
	return cause_table[cause].priority < cause_table[other].priority;
}
