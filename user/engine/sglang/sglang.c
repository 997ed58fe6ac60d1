/* Describes SGLang to the rest of ttft. */
#include "engine/sglang/sglang.h"

static const struct kernel_rule kernels[] = {
	/* Its own samplers, from 1.0 on */
	{ "argmax_kernel", KERNEL_SAMPLER },
	{ "argmax_finalize_kernel", KERNEL_SAMPLER },
	{ "softmax_sample_kernel", KERNEL_SAMPLER },
	/* What it does to the logits before it samples */
	{ "softmax_kernel", KERNEL_PLAIN },
	{ "_add_logit_bias_kernel", KERNEL_PLAIN },
	/* Speculative decoding */
	{ "VerifyTreeGreedy", KERNEL_SAMPLER },
	{ "TreeSpeculativeSampling", KERNEL_SAMPLER },
	{},
};

static const char *key_of_response(const char *response_id)
{
	return response_id;
}

const struct engine sglang_engine = {
	.name = "sglang",
	.title = "SGLang",
	.example_command = "sglang serve --model-path MODEL --enable-metrics",
	.package = "sglang",
	.kind = sglang_process_kind,
	.steps_on_main_thread = true,
	.rank = sglang_rank,
	.config_path = sglang_config_path,
	.scheduling = sglang_scheduling,
	.grpc_methods = sglang_grpc_methods,
	.recognise = sglang_recognise,
	.decode = sglang_decode,
	.marks_hint = "start SGLang with --enable-metrics",
	.marks_flag = "--enable-metrics",
	.marks_need_flag = true,
	.router_metrics_port = 29000,
	.kernels = kernels,
	.traits = {
		.key_of_response = key_of_response,
		.choices_have_own_keys = true,
		.extra_jobs = 1, /* the first job only fills the prefix cache */
		.hides_steps = true,
		.delays_unstreamed_outputs = true,
		.decode_waits_through_prefill = true,
	},
	.limits = {
		[LIMIT_SEQUENCES] = { "--max-running-requests", .least_default = 48 },
		[LIMIT_TOKENS] = { "--chunked-prefill-size" },
		[LIMIT_BLOCK_TOKENS] = { "--page-size" },
		[LIMIT_CONTEXT] = { "--max-total-tokens" },
		/* Only the flag that turns it off exists. */
		[LIMIT_PREFIX_CACHING] = { "--radix-cache", .off_flag = "--disable-radix-cache" },
	},
	.settings = {
		[SETTING_SEQUENCES] = "raise --max-running-requests",
		[SETTING_BALANCE] = "change --load-balance-method",
		[SETTING_KV_CACHE] = "raise --mem-fraction-static",
		[SETTING_PREFIX_CACHE] = "drop --disable-radix-cache",
		[SETTING_PREFIX_ROOM] = "raise --mem-fraction-static, or set --enable-hierarchical-cache",
		[SETTING_FRONT_ENDS] = "raise --tokenizer-worker-num",
		[SETTING_PREPROCESSORS] = "raise --tokenizer-worker-num",
		[SETTING_CHUNKS] = "set --enable-mixed-chunk, and lower --chunked-prefill-size",
	},
};
