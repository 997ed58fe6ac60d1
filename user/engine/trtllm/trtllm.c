/* Describes TensorRT-LLM to the rest of ttft. */
#include "engine/trtllm/trtllm.h"

#include "engine/options.h"

static const struct kernel_rule kernels[] = {
	{ "fusedSamplingKernel", KERNEL_SAMPLER },
	{ "topKStage2Sampling", KERNEL_SAMPLER },
	{ "airTopPSampling", KERNEL_SAMPLER },
	{},
};

const struct engine trtllm_engine = {
	.name = "tensorrt-llm",
	.title = "TensorRT-LLM",
	.example_command = "trtllm-serve MODEL",
	.package = "tensorrt_llm",
	.kind = trtllm_process_kind,
	/* The launcher starts its other front ends with its own command line, and a flag added. */
	.is_dependent = starts_with_arguments,
	.port = trtllm_port,
	.config_path = trtllm_config_path,
	.scheduling = trtllm_scheduling,
	.reports_times = trtllm_reports_times,
	.times_hint = TURN_ON_TIMES "; that also splits requests under attention data parallelism, with FlashInfer and on a generation server",
	.recognise = trtllm_recognise,
	.decode = trtllm_decode,
	.calls = &trtllm_calls,
	.kernels = kernels,
	.traits = {
		.mark_source = FROM_UPROBES,
		.name_job = trtllm_name_job,
		.key_of_response = trtllm_key_of_response,
		.choices_have_own_keys = true,
		.runs_without_http = true, /* as in Dynamo and Triton */
		.running_counts_batches = true,
		.delays_unstreamed_outputs = true,
	},
	.limits = {
		[LIMIT_SEQUENCES] = { "--max_batch_size", "--max-batch-size" },
		[LIMIT_TOKENS] = { "--max_num_tokens", "--max-num-tokens" },
	},
	.settings = {
		[SETTING_SEQUENCES] = "raise --max_batch_size",
		[SETTING_KV_CACHE] = "raise kv_cache_config.free_gpu_memory_fraction",
		[SETTING_PREFIX_CACHE] = "set kv_cache_config.enable_block_reuse",
		[SETTING_PREFIX_ROOM] = "set kv_cache_config.host_cache_size",
		[SETTING_GRAPHS] = "set cuda_graph_config",
		[SETTING_FRONT_ENDS] = "raise --num_postprocess_workers",
		[SETTING_LARGER_CHUNKS] = "raise --max_num_tokens",
		[SETTING_CHUNKS] = "set --enable_chunked_prefill, and lower --max_num_tokens",
	},
};
