/* Ranks kernels by their GPU time in each phase. */
#include "analysis/kernels.h"

#include "base/demangle.h"
#include "base/text.h"

const char *const gpu_share_names[GPU_SHARES] = { "prefill", "sample", "decode", "unattributed" };

static double share_ns(int64_t total_ns, const double phase_ns[PHASES], size_t share)
{
	double left_ns = (double)total_ns;

	for (size_t phase = 0; phase < PHASES; phase++)
		left_ns -= phase_ns[phase];
	return share < PHASES ? phase_ns[share] : MAX(left_ns, 0);
}

double device_share_ns(const struct gpu_device *device, size_t share)
{
	return share_ns(device->busy_ns, device->phase_ns, share);
}

size_t top_kernels(const struct gpu_usage *usage, size_t share, struct top_kernel *top, size_t most)
{
	size_t count = 0;
	double sum_ns = 0;

	for (const struct kernel *kernel = usage->kernels; kernel; kernel = kernel->hh.next) {
		double ns = share_ns(kernel->total_ns, kernel->phase_ns, share);

		sum_ns += ns;
		if (ns < NS_PER_US || (count == most && ns <= top[count - 1].ns))
			continue;

		size_t at = count < most ? count++ : count - 1;

		for (; at && top[at - 1].ns < ns; at--)
			top[at] = top[at - 1];
		top[at] = (struct top_kernel){ kernel, ns };
	}
	for (size_t i = 0; i < count; i++)
		top[i].share = top[i].ns / sum_ns;
	return count;
}

char *kernel_title(char to[KERNEL_NAME_BYTES], const struct kernel *kernel)
{
	if (demangle(to, KERNEL_NAME_BYTES, kernel->name))
		return to;
	return text_copy(to, KERNEL_NAME_BYTES, kernel->name, strlen(kernel->name));
}
