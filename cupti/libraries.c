/* Finds the CUDA driver and a matching CUPTI inside the server. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "cupti/agent.h"

OLD_GLIBC(dlopen);
OLD_GLIBC(dlsym);

#define OLDEST_MAJOR 12
#define NEWEST_MAJOR 13

struct cupti_functions cupti;
static void *driver;

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name */
#define DRIVER(name) ((__typeof__(name) *)dlsym(driver, #name))

static int device_count(void)
{
	__typeof__(cuDeviceGetCount) *get_count = driver ? DRIVER(cuDeviceGetCount) : NULL;
	int count;

	/* Before cuInit() this call fails, and does not start CUDA. */
	return get_count && get_count(&count) == CUDA_SUCCESS ? count : 0;
}

bool cuda_is_ready(void)
{
	if (!driver)
		driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	return device_count() > 0;
}

void cuda_send_devices(void)
{
	for (int i = 0; i < device_count() && i < AGENT_MAX_DEVICES; i++) {
		char bus_id[32], name[128], text[sizeof(bus_id) + sizeof(name)];
		CUdevice device;

		if (DRIVER(cuDeviceGet)(&device, i) ||
		    DRIVER(cuDeviceGetPCIBusId)(bus_id, sizeof(bus_id), device) ||
		    DRIVER(cuDeviceGetName)(name, sizeof(name), device))
			continue;
		snprintf(text, sizeof(text), "%s %s", bus_id, name);
		ring_put_text(SLOT_DEVICE, i, text);
	}
}

static void *open_in(const char *folder, const char *below, int major, int flags)
{
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%s%slibcupti.so.%d", folder, below, major) >= PATH_MAX)
		return NULL;
	return dlopen(path, RTLD_LAZY | flags);
}

static int find_runtime_folder(struct dl_phdr_info *library, size_t size, void *folder)
{
	const char *name = strstr(library->dlpi_name, "/libcudart.so");

	(void)size;
	if (name)
		snprintf(folder, PATH_MAX, "%.*s", (int)(name - library->dlpi_name),
			 library->dlpi_name);
	return name != NULL;
}

/* Looks beside the server's CUDA runtime first, since a CUPTI there is known to match. */
static void *search(int newest)
{
	/* pip's layouts for CUDA 13 and 12, then the toolkit's two layouts. */
	static const char *const beside_runtime[] = { "/", "/../../cuda_cupti/lib/",
						      "/../extras/CUPTI/lib64/",
						      "/../../../extras/CUPTI/lib64/" };
	static const char *const elsewhere[] = { "", "/usr/local/cuda/lib64/",
						 "/usr/local/cuda/extras/CUPTI/lib64/" };
	char folder[PATH_MAX] = "";
	void *library = NULL;

	dl_iterate_phdr(find_runtime_folder, folder);
	for (int major = newest; *folder && major >= OLDEST_MAJOR; major--)
		for (size_t i = 0; !library && i < ARRAY_SIZE(beside_runtime); i++)
			library = open_in(folder, beside_runtime[i], major, 0);
	for (int major = newest; major >= OLDEST_MAJOR; major--)
		for (size_t i = 0; !library && i < ARRAY_SIZE(elsewhere); i++)
			library = open_in(elsewhere[i], "", major, 0);
	return library;
}

/* CUPTI needs a driver of its own major version, or a later one. */
static void *open_cupti(void)
{
	void *library = NULL;
	int version = 0;

	DRIVER(cuDriverGetVersion)(&version);

	int newest = version / 1000 < NEWEST_MAJOR ? version / 1000 : NEWEST_MAJOR;

	for (int major = newest; !library && major >= OLDEST_MAJOR; major--)
		library = open_in("", "", major, RTLD_NOLOAD);
	return library ?: search(newest);
}

bool cupti_load(void)
{
	static bool loaded;
	void *library = loaded ? NULL : open_cupti();

	if (!library)
		return loaded;
	loaded = true;
#define LOAD(name) loaded &= (cupti.name = dlsym(library, "cupti" #name)) != NULL;
	CUPTI_FUNCTIONS(LOAD)
	cupti.ActivityGetEnabledKinds = dlsym(library, "cuptiActivityGetEnabledKinds");
	return loaded;
}
