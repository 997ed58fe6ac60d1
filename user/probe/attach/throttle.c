/* Finds a process's CPU limits under cgroup v1 or v2, and reads their throttling counters. */
#include "probe/attach/throttle.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "probe/procfs.h"
#include "probe/server_file.h"

#define CGROUPS "/sys/fs/cgroup"
#define READ_EVERY_NS (100 * NS_PER_MS)
/* Limits are searched for again, because they can change and the server can be moved. */
#define FIND_EVERY_NS (5 * NS_PER_S)
#define STAT_BYTES 1024

static int open_in(int pid, const char *folder, const char *name)
{
	char path[PATH_MAX + NAME_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	return server_file_open(pid, path);
}

/* Returns text, which is "" if the file cannot be read. */
static char *read_text(int fd, char text[STAT_BYTES])
{
	ssize_t size = pread(fd, text, STAT_BYTES - 1, 0);

	text[MAX(size, 0)] = '\0';
	return text;
}

static char *read_in(int pid, const char *folder, const char *name, char text[STAT_BYTES])
{
	int fd = open_in(pid, folder, name);

	read_text(fd, text);
	if (fd >= 0)
		close(fd);
	return text;
}

static int64_t number_after(const char *text, const char *key)
{
	const char *at = strstr(text, key);

	return at ? strtoll(at + strlen(key), NULL, 10) : 0;
}

/* cgroup v1 and v2 use different names and units. */
static void read_counters(struct cpu_limit *limit)
{
	char text[STAT_BYTES];

	read_text(limit->fd, text);
	limit->periods = number_after(text, "nr_throttled ");
	limit->throttled_ns = number_after(text, "throttled_time ") +
			      number_after(text, "throttled_usec ") * NS_PER_US;
}

/* folder is a path in the mount namespace of pid. */
static void add_limit(struct throttle *throttle, int pid, const char *folder)
{
	struct cpu_limit *limit = &throttle->limits[throttle->count];
	char text[STAT_BYTES], *rest;

	limit->quota_ns = strtoll(read_in(pid, folder, "cpu.max", text), &rest, 10) * NS_PER_US;
	limit->period_ns = strtoll(rest, NULL, 10) * NS_PER_US;
	if (!*text) {
		limit->quota_ns =
			strtoll(read_in(pid, folder, "cpu.cfs_quota_us", text), NULL, 10) *
			NS_PER_US;
		limit->period_ns =
			strtoll(read_in(pid, folder, "cpu.cfs_period_us", text), NULL, 10) *
			NS_PER_US;
	}
	if (limit->quota_ns <= 0 || limit->period_ns <= 0 ||
	    (limit->fd = open_in(pid, folder, "cpu.stat")) < 0)
		return;
	read_counters(limit);
	throttle->count++;
}

/*
 * Each line of /proc/PID/cgroup is NUMBER:CONTROLLERS:PATH. The v2 line lists no controllers, and
 * applies only if no v1 line lists cpu.
 */
static bool find_cgroup(int pid, char mount[NAME_MAX], char path[PATH_MAX])
{
	char *text = procfs_read(pid, "cgroup"), *rest = text;

	*path = '\0';
	for (char *line; (line = strsep(&rest, "\n"));) {
		char listed[NAME_MAX];
		const char *controllers = strsep(&line, ":") ? strsep(&line, ":") : NULL;

		if (!line)
			continue;
		snprintf(listed, sizeof(listed), ",%s,", controllers);
		if (!strstr(listed, ",cpu,") && (*controllers || *path))
			continue;
		snprintf(mount, NAME_MAX, CGROUPS "%s", *controllers ? "/cpu" : "");
		snprintf(path, PATH_MAX, "%s", line);
	}
	free(text);
	return *path;
}

static void find_limits(struct throttle *throttle)
{
	char mount[NAME_MAX], path[PATH_MAX], folder[PATH_MAX];

	throttle_close(throttle);
	if (!find_cgroup(throttle->pid, mount, path))
		return;

	int length = snprintf(folder, sizeof(folder), "%s%s", mount, path);

	/*
	 * The cgroup of another container is not visible to ttft, but it is the top of the server's
	 * own cgroup mount.
	 */
	if (length >= (int)sizeof(folder) || strstr(path, "/..") || access(folder, F_OK)) {
		add_limit(throttle, throttle->pid, mount);
		return;
	}
	for (size_t top = strlen(mount); throttle->count < MAX_CPU_LIMITS;) {
		if (!ends_with(folder, "/"))
			add_limit(throttle, getpid(), folder);
		if (strlen(folder) <= top)
			break;
		*strrchr(folder, '/') = '\0';
	}
}

void throttle_poll(struct throttle *throttle, int pid, const struct event_sink *sink,
		   int64_t now_ns)
{
	struct event worst = { EVENT_THROTTLED, now_ns };

	if (now_ns - throttle->read_ns < READ_EVERY_NS)
		return;
	for (struct cpu_limit *limit = throttle->limits; limit < throttle->limits + throttle->count;
	     limit++) {
		struct cpu_limit before = *limit;

		read_counters(limit);
		if (limit->throttled_ns - before.throttled_ns > worst.throttled.throttled_ns)
			worst.throttled = (typeof(worst.throttled)){
				throttle->read_ns, limit->periods - before.periods,
				limit->throttled_ns - before.throttled_ns, limit->quota_ns,
				limit->period_ns
			};
	}
	if (worst.throttled.throttled_ns)
		event_send(sink, &worst);
	throttle->read_ns = now_ns;
	if (pid != throttle->pid || now_ns - throttle->found_ns >= FIND_EVERY_NS) {
		throttle->pid = pid;
		throttle->found_ns = now_ns;
		find_limits(throttle);
	}
}

void throttle_close(struct throttle *throttle)
{
	while (throttle->count)
		close(throttle->limits[--throttle->count].fd);
}
