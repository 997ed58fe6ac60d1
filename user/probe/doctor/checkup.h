/*
 * The checks of 'ttft doctor', which find what would keep ttft from tracing a server without
 * disturbing the server. Users paste the output into bug reports, so it never contains a command
 * line, one of the server's paths or the host's name.
 */
#pragma once

#include "probe/discover/target.h"

#define MAX_CHECKS 16
#define CHECK_TEXT_BYTES 640

enum verdict {
	VERDICT_OK,
	VERDICT_UNKNOWN, /* it could not be checked */
	VERDICT_WARN,	 /* attach would work, but show less */
	VERDICT_FAIL,	 /* attach would not work */
	VERDICTS
};

struct check {
	const char *name;
	enum verdict verdict;
	char finding[CHECK_TEXT_BYTES];
	const char *hint; /* what to do; NULL if the verdict is VERDICT_OK */
};

/* Starts zeroed. */
struct checkup {
	size_t count;
	struct check checks[MAX_CHECKS];
};

/* pid and port choose the server, as in discover_server(). Nothing is logged. */
void checkup_run(struct checkup *checkup, int pid, int port);
bool checkup_passes(const struct checkup *checkup);
