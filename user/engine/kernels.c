/* Looks up a kernel's stage, and lists the kernels that several engines use. */
#include "engine/kernels.h"

#include <string.h>

#include "engine/engine.h"

static const struct kernel_rule shared_kernels[] = {
	/* PyTorch's argmax, which ends both greedy and random sampling */
	{ "ArgMaxOps", KERNEL_SAMPLER },
	/* FlashInfer's samplers */
	{ "SamplingFromProb", KERNEL_SAMPLER },
	{ "SamplingFromLogits", KERNEL_SAMPLER },
	/* The matrix product that gives the logits: cuBLAS, CUTLASS and quantised kernels */
	{ "gemm", KERNEL_MODEL },
	{ "Gemm", KERNEL_MODEL },
	{ "gemv", KERNEL_MODEL },
	{ "nvjet", KERNEL_MODEL },
	{ "splitKreduce", KERNEL_MODEL },
	{ "cutlass", KERNEL_MODEL },
	{ "Marlin", KERNEL_MODEL },
	/* Gathering the logits from the other ranks */
	{ "ncclDevKernel", KERNEL_MODEL },
	{ "ncclKernel", KERNEL_MODEL },
	/* What samplers are built from: PyTorch's own operators and CUB's sorts, mangled or not */
	{ "2at6native", KERNEL_PLAIN },
	{ "at::native::", KERNEL_PLAIN },
	{ "3cub", KERNEL_PLAIN },
	{ "cub::", KERNEL_PLAIN },
	/* FlashInfer's filters, and XGrammar's mask */
	{ "RenormProb", KERNEL_PLAIN },
	{ "MaskLogits", KERNEL_PLAIN },
	{ "OnlineSoftmax", KERNEL_PLAIN },
	{ "bitmask", KERNEL_PLAIN },
	{ "LogitsBitmask", KERNEL_PLAIN },
	{},
};

static enum kernel_stage first_match(const struct kernel_rule *rules, const char *name)
{
	for (; rules && rules->text; rules++)
		if (strstr(name, rules->text))
			return rules->stage;
	return KERNEL_UNKNOWN;
}

enum kernel_stage kernel_stage_of(const char *name)
{
	for (const struct engine *const *engine = engines; *engine; engine++) {
		enum kernel_stage stage = first_match((*engine)->kernels, name);

		if (stage != KERNEL_UNKNOWN)
			return stage;
	}
	return first_match(shared_kernels, name);
}
