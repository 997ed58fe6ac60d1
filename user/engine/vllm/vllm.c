/* Describes vLLM to the rest of ttft. */
#include "engine/vllm/vllm.h"

static const struct kernel_rule kernels[] = {
	/* Model Runner V2 */
	{ "_prepare_pos_seq_lens_kernel", KERNEL_BATCH },
	{ "_gumbel_sample_kernel", KERNEL_SAMPLER },
	{ "_argmax_partial", KERNEL_SAMPLER },
	{ "_get_num_sampled_and_rejected_kernel", KERNEL_SAMPLER },
	{ "_post_update_kernel", KERNEL_TAIL },
	/* What it does to the logits before it samples */
	{ "_temperature_kernel", KERNEL_PLAIN },
	{ "_penalties_kernel", KERNEL_PLAIN },
	{ "_bad_words_kernel", KERNEL_PLAIN },
	{ "_min_p_kernel", KERNEL_PLAIN },
	{ "_levels_kernel", KERNEL_PLAIN },
	{ "_filter_kernel", KERNEL_PLAIN },
	{ "_topk_topp_kernel", KERNEL_PLAIN },
	{ "_num_nans_kernel", KERNEL_PLAIN },
	/* Speculative decoding */
	{ "_compute_local_logits_stats_kernel", KERNEL_PLAIN },
	{ "_compute_cumulative_log_p_kernel", KERNEL_PLAIN },
	{ "_compute_local_residual_mass_kernel", KERNEL_PLAIN },
	{ "_gather_draft_sampled_kernel", KERNEL_PLAIN },
	{ "_flatten_sampled_kernel", KERNEL_PLAIN },
	{ "_rejection_kernel", KERNEL_SAMPLER },
	{ "_resample_kernel", KERNEL_SAMPLER },
	{ "rejection_greedy_sample_kernel", KERNEL_SAMPLER },
	{ "rejection_random_sample_kernel", KERNEL_SAMPLER },
	{},
};

const struct engine vllm_engine = {
	.name = "vllm",
	.title = "vLLM",
	.example_command = "vllm serve MODEL",
	.package = "vllm",
	.kind = vllm_process_kind,
	.steps_on_main_thread = true,
	.rank = vllm_rank,
	.config_path = vllm_config_path,
	.scheduling = vllm_scheduling,
	.is_dependent = vllm_is_dependent,
	.recognise = vllm_recognise,
	.decode = vllm_decode,
	.marks_hint = "start vLLM without --disable-log-stats",
	.marks_flag = "--disable-log-stats",
	.has_own_clock = true,
	.router_metrics_port = 29000, /* vllm-router */
	.kernels = kernels,
	.traits = {
		.name_job = vllm_name_job,
		.key_of_response = vllm_key_of_response,
		.uses_client_ids = true,
		.path_ignoring_id_header = "/responses",
		.runs_without_http = true, /* as in Dynamo */
		.marks_come_with_steps = true,
		.counts_prompt_tokens = true,
	},
	.limits = {
		[LIMIT_SEQUENCES] = { "--max-num-seqs", .least_default = 128 },
		[LIMIT_TOKENS] = { "--max-num-batched-tokens", .least_default = 2048 },
		[LIMIT_THRESHOLD] = { "--long-prefill-token-threshold" },
		[LIMIT_BLOCKS] = { "--num-gpu-blocks-override" },
		[LIMIT_BLOCK_TOKENS] = { "--block-size", .least_default = 16 },
		[LIMIT_CACHE_BYTES] = { "--kv-cache-memory-bytes" },
		[LIMIT_CHUNKED_PREFILL] = { "--enable-chunked-prefill",
			.off_flag = "--no-enable-chunked-prefill" },
		[LIMIT_PREFIX_CACHING] = { "--enable-prefix-caching",
			.off_flag = "--no-enable-prefix-caching" },
	},
	.habits = vllm_habits,
	.settings = {
		[SETTING_SEQUENCES] = "raise --max-num-seqs",
		[SETTING_BALANCE] = "stop pinning requests with X-data-parallel-rank",
		[SETTING_KV_CACHE] = "raise --gpu-memory-utilization, or set --kv-cache-dtype fp8",
		[SETTING_PREFIX_CACHE] = "set --enable-prefix-caching, and raise --gpu-memory-utilization if it is on",
		[SETTING_GRAPHS] = "drop --enforce-eager",
		[SETTING_LORAS] = "raise --max-loras",
		[SETTING_FRONT_ENDS] = "raise --api-server-count",
		[SETTING_PREPROCESSORS] = "raise --renderer-num-workers, if the release has it, or --api-server-count",
		[SETTING_CHUNKS] = "lower --max-num-batched-tokens",
	},
};
