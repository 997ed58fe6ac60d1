/* The section for --gpu: how busy each GPU was, and the top kernels. */
#include <inttypes.h>

#include "analysis/kernels.h"
#include "base/text.h"
#include "output/text/cells.h"
#include "output/text/names.h"
#include "output/text/sections.h"

#define TOP_KERNELS 4
#define NAME_COLUMNS 70

static double percent(double part, int64_t whole)
{
	return whole > 0 ? 100 * part / (double)whole : 0;
}

static void put_device(FILE *file, const struct gpu_device *device)
{
	int64_t traced_ns = device->last_ns - device->first_ns;
	char name[28], title[96];

	snprintf(title, sizeof(title), "%" PRId64 " %s, pid %" PRId64, device->index,
		 text_for_terminal(name, sizeof(name), device->name ?: "unnamed"), device->pid);
	fprintf(file, "%-42s %7.1f %4.0f%%", title, (double)traced_ns / NS_PER_S,
		percent((double)device->busy_ns, traced_ns));
	for (size_t share = 0; share < GPU_SHARES; share++)
		fprintf(file, " %*.0f%%", (int)strlen(gpu_share_names[share]),
			percent(device_share_ns(device, share), device->busy_ns));
	fputc('\n', file);
}

static void put_kernels(const struct output *output, const struct gpu_usage *usage, size_t share)
{
	char title[KERNEL_NAME_BYTES], brief[KERNEL_NAME_BYTES], safe[NAME_COLUMNS + 1];
	struct top_kernel top[TOP_KERNELS];
	size_t count = top_kernels(usage, share, top, TOP_KERNELS);

	for (size_t i = 0; i < count; i++)
		fprintf(output->file, "%-12s %9.1f %4.0f%%  %s\n", i ? "" : gpu_share_names[share],
			top[i].ns / NS_PER_MS, top[i].share * 100,
			text_for_terminal(safe, sizeof(safe),
					  shorten_name(brief, kernel_title(title, top[i].kernel),
						       NAME_COLUMNS)));
}

void table_gpu(const struct output *output, const struct gpu_usage *usage)
{
	const char *bold = style(output, BOLD), *plain = style(output, PLAIN);
	double busy_ns = 0, unattributed_ns = 0;
	FILE *file = output->file;

	for (const struct gpu_device *device = usage->devices; device; device = device->next) {
		if (!device->busy_ns)
			continue;
		if (!busy_ns)
			fprintf(file,
				"\n%s%-42s %7s %5s  prefill  sample  decode  unattributed%s\n",
				bold, "GPU", "seconds", "busy", plain);
		put_device(file, device);
		busy_ns += (double)device->busy_ns;
		unattributed_ns += device_share_ns(device, PHASES);
	}
	if (!busy_ns && !usage->lost)
		return;
	fprintf(file,
		"%" PRId64 " of %" PRId64 " steps attributed; %" PRId64 " GPU record%s lost\n",
		usage->steps_attributed, usage->steps, usage->lost, plural(usage->lost));
	if (!busy_ns)
		return;
	fprintf(file, "\n%s%-12s %9s %5s%s\n", bold, "Top kernels", "ms", "share", plain);
	for (size_t share = 0; share < GPU_SHARES; share++)
		if (share < PHASES || unattributed_ns >= busy_ns / 100)
			put_kernels(output, usage, share);
}
