/* The parts of a checkup. */
#pragma once

#include "probe/doctor/checkup.h"

/* Names the check that the next call of conclude() is for. */
struct check *check_begin(struct checkup *checkup, const char *name);
/* cure must outlive the checkup. Returns the verdict. */
enum verdict conclude(struct check *check, enum verdict verdict, const char *hint,
		      const char *format, ...) PRINTF_LIKE(4);

/* What the later checks need to know of the host. */
struct host {
	bool has_own_proc;
	enum verdict uprobes;
};

struct host check_host(struct checkup *checkup);
/* Scans the target, whose root stays 0 if there is no one server. */
void check_server(struct checkup *checkup, const struct host *host, int pid, int port,
		  struct target *target);
void check_gpu(struct checkup *checkup, const struct target *target);
