/* Reads /proc/cpuinfo and the NVIDIA driver's files in /proc. */
#include "probe/discover/hardware.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

/* Copies the value from the first line of the form "KEY: VALUE". */
static void read_value(const char *path, const char *key, char *to, size_t capacity)
{
	FILE *file = fopen(path, "re");
	char line[256];

	while (file && !*to && fgets(line, sizeof(line), file)) {
		const char *value = strchr(line, ':');

		if (value && starts_with(line, key)) {
			value += strspn(value, ": \t");
			text_copy(to, capacity, value, strcspn(value, "\n"));
		}
	}
	if (file)
		fclose(file);
}

static void read_hardware(struct hardware *hardware)
{
	glob_t gpus = {};

	*hardware = (struct hardware){ .cpus = sysconf(_SC_NPROCESSORS_ONLN) };
	read_value("/proc/cpuinfo", "model name", hardware->cpu, sizeof(hardware->cpu));
	if (!glob("/proc/driver/nvidia/gpus/*/information", 0, NULL, &gpus)) {
		hardware->gpus = (int64_t)gpus.gl_pathc;
		read_value(gpus.gl_pathv[0], "Model", hardware->gpu, sizeof(hardware->gpu));
	}
	globfree(&gpus);
}

const struct hardware *hardware_of_host(void)
{
	static struct hardware hardware;

	if (!hardware.cpus)
		read_hardware(&hardware);
	return &hardware;
}
