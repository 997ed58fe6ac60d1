/* Serves the metrics from a thread of its own, so that no scraper can hold up the trace. */
#pragma once

#include "output/export/metrics.h"

struct prometheus;

/* Errors are logged. -EDESTADDRREQ says that the address is no HOST:PORT. */
int prometheus_open(const char *address, const char *version, struct prometheus **prometheus);
/* Until this, it only listens. */
int prometheus_start(struct prometheus *prometheus);
void prometheus_take(struct prometheus *prometheus, const struct record *record,
		     const struct run *run);
void prometheus_set_health(struct prometheus *prometheus, const struct health *health);
void prometheus_stop(struct prometheus *prometheus);
