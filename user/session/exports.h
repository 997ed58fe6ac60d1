/* Where a live run's records go besides the results: --prometheus and --otlp. */
#pragma once

#include "output/export/otlp.h"
#include "output/export/prometheus.h"
#include "session/options.h"

/* Each is NULL unless it was asked for. */
struct exports {
	struct prometheus *prometheus;
	struct otlp *otlp;
};

/* Errors are logged. -EDESTADDRREQ says that an address was not written as one. */
int exports_open(struct exports *exports, const struct options *options);
/* Starts their threads, which need no privilege. Errors are logged. */
int exports_start(struct exports *exports);
void exports_take(struct exports *exports, const struct record *record, const struct run *run);
/* A live run calls it often. The counts of spans are filled in here. */
void exports_refresh(struct exports *exports, struct health health);
void exports_close(struct exports *exports);
