/* Parses the cgroup names that container runtimes and the kubelet use. */
#include "probe/discover/container.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "probe/procfs.h"

#define DIGITS "0123456789abcdef"
/* A static pod's UID is a hash of its manifest. */
#define STATIC_POD_DIGITS 32

/*
 * The name is ID or RUNTIME-ID, with ".scope" under systemd. conmon-ID is the container's monitor,
 * not the container.
 */
static void read_id(const char *name, struct container *container)
{
	const char *dash = strrchr(name, '-'), *id = dash ? dash + 1 : name;
	size_t size = strspn(id, DIGITS);

	if (size == CONTAINER_ID_DIGITS && (!id[size] || !strcmp(id + size, ".scope")) &&
	    !strstr(name, "conmon-"))
		text_copy(container->id, sizeof(container->id), id, size);
}

/* The name is podUID. Under systemd it is PARENTS-podUID.slice, with underscores for dashes. */
static void read_pod(const char *name, struct container *container)
{
	bool is_slice = ends_with(name, ".slice") && strchr(name, '-');
	const char *uid = is_slice ? strrchr(name, '-') + 1 : name;

	if (!starts_with(uid, "pod"))
		return;
	uid += strlen("pod");

	size_t size = strspn(uid, DIGITS "-_");

	if ((size != POD_UID_CHARACTERS && size != STATIC_POD_DIGITS) ||
	    strcmp(uid + size, is_slice ? ".slice" : "") != 0)
		return;
	/* A container above a pod is the pod's node, as in a cluster made by kind. */
	*container = (struct container){};
	text_copy(container->pod, sizeof(container->pod), uid, size);
	for (char *at = container->pod; (at = strchr(at, '_'));)
		*at = '-';
}

/*
 * Looks at each name in the path by itself, because a path from another cgroup namespace starts
 * with "..". Colons separate names too: containerd can name one folder SLICE:cri-containerd:ID.
 */
struct container container_in(char *cgroups)
{
	struct container found = {};

	for (char *line; (line = strsep(&cgroups, "\n"));) {
		struct container named = {};

		for (const char *name; (name = strsep(&line, "/:"));) {
			read_pod(name, &named);
			read_id(name, &named);
		}
		if (*named.pod || (*named.id && !*found.pod))
			found = named;
	}
	return found;
}

struct container container_of(int pid)
{
	char *cgroups = procfs_read(pid, "cgroup");
	struct container container = container_in(cgroups);

	free(cgroups);
	return container;
}
