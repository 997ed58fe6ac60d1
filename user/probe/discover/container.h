/* The container and the pod that a process's cgroup names. */
#pragma once

#define CONTAINER_ID_DIGITS 64
#define POD_UID_CHARACTERS 36

/* Each is "" if it is not shown, and otherwise holds only hexadecimal digits and dashes. */
struct container {
	char id[CONTAINER_ID_DIGITS + 1];
	char pod[POD_UID_CHARACTERS + 1]; /* Kubernetes' UID for it */
};

struct container container_of(int pid);
/* From the text of /proc/PID/cgroup, which it cuts up. NULL gives none. */
struct container container_in(char *cgroups);
