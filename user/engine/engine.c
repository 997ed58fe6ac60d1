#include "engine/engine.h"

#include <string.h>

#include "base/text.h"
#include "engine/llama/llama.h"
#include "engine/sglang/sglang.h"
#include "engine/trtllm/trtllm.h"
#include "engine/vllm/vllm.h"

void origin_send(const struct origin *origin, struct event event)
{
	event.time_ns = origin->time_ns;
	event.pid = origin->pid;
	if (origin->sink)
		event_send(origin->sink, &event);
}

void origin_mark(const struct origin *origin, const char *id, int64_t type, int64_t stamp_ns)
{
	origin_send(origin, (struct event){ EVENT_MARK, .mark = { id, type, stamp_ns } });
}

void origin_warn(const struct origin *origin, enum warning warning)
{
	origin_send(origin, (struct event){ EVENT_WARNING, .warning = { warning } });
}

static void name_job_by_id(const char *id, const char *external_id, struct job_name *name)
{
	(void)external_id;
	*name = (struct job_name){};
	text_copy(name->key, sizeof(name->key), id, strlen(id));
}

static const char *same_id(const char *response_id)
{
	return response_id;
}

static const struct engine vllm = {
	.name = "vllm",
	.title = "vLLM",
	.package = "vllm",
	.kind = vllm_process_kind,
	.rank = vllm_rank,
	.config_path = vllm_config_path,
	.scheduling = vllm_scheduling,
	.is_dependent = vllm_is_dependent,
	.recognise = vllm_recognise,
	.decode = vllm_decode,
	.name_job = vllm_name_job,
	.key_of_response = vllm_key_of_response,
	.marks_hint = "start vLLM without --disable-log-stats",
	.marks_flag = "--disable-log-stats",
	.marks_come_with_steps = true,
	.counts_prompts = true,
	.has_own_clock = true,
	.runs_without_http = true,
	.takes_request_ids = true,
	.settings = {
		[SETTING_BATCH] = "raise --max-num-seqs or --max-num-batched-tokens",
		[SETTING_BALANCE] = "stop pinning requests with X-data-parallel-rank",
		[SETTING_KV_CACHE] = "raise --gpu-memory-utilization, set --kv-cache-dtype fp8, or lower --max-num-seqs",
		[SETTING_CHUNKS] = "set --long-prefill-token-threshold below --max-num-batched-tokens, and lower both",
		[SETTING_PREFIX_CACHE] = "set --enable-prefix-caching, and raise --gpu-memory-utilization if it is on",
		[SETTING_GRAPHS] = "drop --enforce-eager",
		[SETTING_LORAS] = "raise --max-loras",
		[SETTING_FRONT_ENDS] = "raise --api-server-count",
	},
};

static const struct engine trtllm = {
	.name = "tensorrt-llm",
	.title = "TensorRT-LLM",
	.package = "tensorrt_llm",
	.kind = trtllm_process_kind,
	.port = trtllm_port,
	.config_path = trtllm_config_path,
	.scheduling = trtllm_scheduling,
	.recognise = trtllm_recognise,
	.decode = trtllm_decode,
	.name_job = trtllm_name_job,
	.key_of_response = trtllm_key_of_response,
	.scatters_choices = true,
	.saves_up_tokens = true,
	.calls = &trtllm_calls,
	.settings = {
		[SETTING_BATCH] = "raise --max_batch_size or --max_num_tokens",
		[SETTING_CHUNKS] = "set --enable_chunked_prefill, and lower --max_num_tokens",
		[SETTING_KV_CACHE] = "raise kv_cache_config.free_gpu_memory_fraction",
		[SETTING_PREFIX_CACHE] = "set kv_cache_config.enable_block_reuse",
		[SETTING_GRAPHS] = "set cuda_graph_config",
		[SETTING_FRONT_ENDS] = "raise --num_postprocess_workers",
	},
};

static const struct engine sglang = {
	.name = "sglang",
	.title = "SGLang",
	.package = "sglang",
	.kind = sglang_process_kind,
	.rank = sglang_rank,
	.config_path = sglang_config_path,
	.scheduling = sglang_scheduling,
	.recognise = sglang_recognise,
	.decode = sglang_decode,
	.name_job = name_job_by_id,
	.key_of_response = same_id,
	.marks_hint = "start SGLang with --enable-metrics",
	.marks_flag = "--enable-metrics",
	.marks_need_flag = true,
	.hides_steps = true,
	.settings = {
		[SETTING_BATCH] = "raise --max-running-requests",
		[SETTING_BALANCE] = "change --load-balance-method",
		[SETTING_KV_CACHE] = "raise --mem-fraction-static",
		[SETTING_CHUNKS] = "lower --chunked-prefill-size",
		[SETTING_PREFIX_CACHE] = "drop --disable-radix-cache, or set --enable-hierarchical-cache",
		[SETTING_FRONT_ENDS] = "raise --tokenizer-worker-num",
	},
	.scatters_choices = true,
	.saves_up_tokens = true,
};

static const struct engine llama = {
	.name = "llama.cpp",
	.title = "llama.cpp",
	.kind = llama_process_kind,
	.is_dependent = llama_is_dependent,
	.name_job = name_job_by_id,
	.calls = &llama_calls,
	.settings = {
		[SETTING_BATCH] = "raise --parallel, and --ctx-size with it",
		[SETTING_CHUNKS] = "lower --batch-size",
		[SETTING_PREFIX_CACHE] = "set --cache-prompt, and raise --cache-ram",
		[SETTING_FRONT_ENDS] = "raise --threads-http",
	},
};

const struct engine *const engines[] = { &vllm, &trtllm, &sglang, &llama, NULL };

const struct engine *engine_named(const char *name)
{
	for (const struct engine *const *engine = engines; name && *engine; engine++)
		if (!strcmp((*engine)->name, name))
			return *engine;
	return NULL;
}
