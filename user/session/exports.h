/* The exporters of a live run, --prometheus and --otlp, behind one interface. */
#pragma once

#include "output/export/otlp.h"
#include "output/export/prometheus.h"
#include "session/options.h"

/* An exporter is NULL unless its option was given. */
struct exports {
	struct prometheus *prometheus;
	struct otlp *otlp;
};

/* Errors are logged. -EDESTADDRREQ means that an address is malformed. */
int exports_open(struct exports *exports, const struct options *options);
/* Starts the exporters' threads, which need no privilege. Errors are logged. */
int exports_start(struct exports *exports);
void exports_take(struct exports *exports, const struct options *options,
		  const struct record *record, const struct run *run);
/* Publishes the health counters, after adding the span counts. Call this on every tick. */
void exports_refresh(struct exports *exports, struct health health);
/* Publishes the open requests, from a buffer of struct server_now. */
void exports_set_servers(struct exports *exports, const struct buffer *servers);
void exports_close(struct exports *exports);
