/* The groups of checks that make up a checkup, and the helpers that they share. */
#pragma once

#include "probe/doctor/checkup.h"

/* Adds a check with that name, for conclude() to fill in. */
struct check *check_begin(struct checkup *checkup, const char *name);
/* Sets the check's verdict, hint and finding. hint must outlive the checkup. Returns verdict. */
enum verdict conclude(struct check *check, enum verdict verdict, const char *hint,
		      const char *format, ...) PRINTF_LIKE(4);

/* What the later checks need to know about the host. */
struct host {
	bool has_own_proc;
	enum verdict uprobes;
};

struct host check_host(struct checkup *checkup);
/* Finds and scans the server. target->root stays 0 unless exactly one server is found. */
void check_server(struct checkup *checkup, const struct host *host, int pid, int port,
		  struct target *target);
void check_gpu(struct checkup *checkup, const struct target *target);
