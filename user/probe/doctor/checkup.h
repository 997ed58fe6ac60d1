/*
 * What would keep ttft from tracing a server, found without touching that server. No text here
 * holds a command line, a path of the server's or the host's name.
 */
#pragma once

#include "probe/discover/target.h"

#define MAX_CHECKS 16
#define CHECK_TEXT_BYTES 640

enum verdict {
	VERDICT_OK,
	VERDICT_UNKNOWN, /* it could not be checked */
	VERDICT_WARN,	 /* attach would work, but give less */
	VERDICT_FAIL,	 /* attach would not work */
	VERDICTS
};

struct check {
	const char *name;
	enum verdict verdict;
	char finding[CHECK_TEXT_BYTES];
	const char *hint; /* NULL if it is ok */
};

/* All zeros at first. */
struct checkup {
	size_t count;
	struct check checks[MAX_CHECKS];
};

/* pid and port choose the server, as for discover_server(). It logs nothing. */
void checkup_run(struct checkup *checkup, int pid, int port);
bool checkup_passes(const struct checkup *checkup);
