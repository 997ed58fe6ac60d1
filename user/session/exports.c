/* Passes records and health counters to the Prometheus and OTLP exporters. */
#include "session/exports.h"

#include "base/version.h"
#include "session/exit_code.h"

int exports_open(struct exports *exports, const struct options *options)
{
	int error = 0;

	*exports = (struct exports){};
	if (options->prometheus)
		error = prometheus_open(options->prometheus, TTFT_VERSION, &exports->prometheus);
	if (options->sends_spans && !error)
		error = otlp_open(options->otlp, TTFT_VERSION, &exports->otlp);
	if (error)
		exports_close(exports);
	return error;
}

int exports_start(struct exports *exports)
{
	int error = exports->prometheus ? prometheus_start(exports->prometheus) : 0;

	return exports->otlp && !error ? otlp_start(exports->otlp) : error;
}

/*
 * A series of metrics is about one server, while a trace is about a whole request. The routers that
 * --all finds have only gauges, since a sum over all series would otherwise count each request
 * twice.
 */
void exports_take(struct exports *exports, const struct options *options,
		  const struct record *record, const struct run *run)
{
	const struct filter *filter = &options->filter;
	const struct record *whole = record_whole(record);

	/* The exported metrics and spans are named as server-side measurements. */
	if (record->side != SIDE_SERVER)
		return;
	if (exports->prometheus && !(options->all && run->proxy) &&
	    filter_passes(filter, record, run))
		prometheus_take(exports->prometheus, record, run);
	if (exports->otlp && whole && filter_passes(filter, whole, run) &&
	    filter_passes(&options->span_filter, whole, run))
		otlp_take(exports->otlp, whole, run);
}

void exports_refresh(struct exports *exports, struct health health)
{
	if (exports->otlp) {
		struct span_counts spans = otlp_poll(exports->otlp);

		health.spans_sent = spans.sent;
		health.spans_dropped = spans.dropped;
	}
	if (exports->prometheus)
		prometheus_set_health(exports->prometheus, &health);
}

void exports_set_servers(struct exports *exports, const struct buffer *servers)
{
	if (exports->prometheus)
		prometheus_set_servers(exports->prometheus, servers);
}

void exports_close(struct exports *exports)
{
	otlp_stop(exports->otlp);
	prometheus_stop(exports->prometheus);
	*exports = (struct exports){};
}
