#include "gpu/usage.h"

#include <stdlib.h>
#include <utlist.h>

#define OTHER_KERNELS "[other kernels]"

/*
 * The first row whose text is in a kernel's mangled name gives its role. Without a sampler among
 * them a model still has its steps, cut at each copy to the host, but no split within them.
 */
static const struct {
	const char *text;
	enum kernel_stage stage;
} rules[] = {
	/* vLLM's Model Runner V2 */
	{ "_prepare_pos_seq_lens_kernel", KERNEL_BATCH },
	{ "_gumbel_sample_kernel", KERNEL_SAMPLER },
	{ "_argmax_partial", KERNEL_SAMPLER },
	{ "_get_num_sampled_and_rejected_kernel", KERNEL_SAMPLER },
	{ "_post_update_kernel", KERNEL_TAIL },
	/* PyTorch's argmax, which ends greedy and random sampling alike; FlashInfer's samplers */
	{ "ArgMaxOps", KERNEL_SAMPLER },
	{ "SamplingFromProb", KERNEL_SAMPLER },
	{ "SamplingFromLogits", KERNEL_SAMPLER },
	{ "rejection_greedy_sample_kernel", KERNEL_SAMPLER },
	{ "rejection_random_sample_kernel", KERNEL_SAMPLER },
	/* TensorRT-LLM's own */
	{ "fusedSamplingKernel", KERNEL_SAMPLER },
	{ "topKStage2Sampling", KERNEL_SAMPLER },
	{ "airTopPSampling", KERNEL_SAMPLER },
	/* The product that gives the logits: cuBLAS, CUTLASS and quantised ones */
	{ "gemm", KERNEL_MODEL },
	{ "Gemm", KERNEL_MODEL },
	{ "gemv", KERNEL_MODEL },
	{ "nvjet", KERNEL_MODEL },
	{ "splitKreduce", KERNEL_MODEL },
	{ "cutlass", KERNEL_MODEL },
	{ "Marlin", KERNEL_MODEL },
	/* Gathering them from the other ranks */
	{ "ncclDevKernel", KERNEL_MODEL },
	{ "ncclKernel", KERNEL_MODEL },
};

static enum kernel_stage stage_of(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
		if (strstr(name, rules[i].text))
			return rules[i].stage;
	return KERNEL_PLAIN;
}

struct kernel *usage_kernel(struct gpu_usage *usage, const char *name)
{
	struct kernel *kernel;

	HASH_FIND_STR(usage->kernels, name, kernel);
	if (!kernel && HASH_COUNT(usage->kernels) >= MAX_KERNELS) {
		name = OTHER_KERNELS;
		HASH_FIND_STR(usage->kernels, name, kernel);
	}
	if (kernel)
		return kernel;

	size_t size = strlen(name) + 1;

	kernel = xzalloc(sizeof(*kernel) + size);
	memcpy(kernel->name, name, size);
	kernel->stage = stage_of(name);
	HASH_ADD_STR(usage->kernels, name, kernel);
	return kernel;
}

struct gpu_device *usage_add_device(struct gpu_usage *usage)
{
	struct gpu_device *device = xzalloc(sizeof(*device));

	LL_APPEND(usage->devices, device);
	return device;
}

void usage_free(struct gpu_usage *usage)
{
	struct kernel *kernel = usage->kernels;
	struct gpu_device *device, *next_device;

	HASH_CLEAR(hh, usage->kernels);
	for (struct kernel *next; kernel; kernel = next) {
		next = kernel->hh.next;
		free(kernel);
	}
	LL_FOREACH_SAFE (usage->devices, device, next_device) {
		free(device->name);
		free(device->bus_id);
		free(device);
	}
}
