/* Reads a process's container id and Kubernetes pod from its cgroup path. */
#pragma once

#define CONTAINER_ID_DIGITS 64
#define POD_UID_CHARACTERS 36

/* Each field is "" if unknown, and otherwise holds only hexadecimal digits and dashes. */
struct container {
	char id[CONTAINER_ID_DIGITS + 1];
	char pod[POD_UID_CHARACTERS + 1]; /* the pod's UID */
};

struct container container_of(int pid);
/* Parses the text of /proc/PID/cgroup, and modifies it. Accepts NULL. */
struct container container_in(char *cgroups);
