/* Serves the metrics over HTTP from a separate thread, so a slow scraper cannot stall the trace. */
#pragma once

#include "output/export/metrics.h"

struct prometheus;

/* Opens the port. Errors are logged. -EDESTADDRREQ means that the address is not HOST:PORT. */
int prometheus_open(const char *address, const char *version, struct prometheus **prometheus);
/* Starts answering scrapes. Until then, connections wait in the backlog. */
int prometheus_start(struct prometheus *prometheus);
void prometheus_take(struct prometheus *prometheus, const struct record *record,
		     const struct run *run);
void prometheus_set_health(struct prometheus *prometheus, const struct health *health);
void prometheus_set_servers(struct prometheus *prometheus, const struct buffer *servers);
void prometheus_stop(struct prometheus *prometheus);
