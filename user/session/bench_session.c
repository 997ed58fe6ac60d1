/* Connects the load generator to a pipeline. */
#include "session/bench_session.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "session/pipeline_set.h"
#include "session/signals.h"

#define BAR_WIDTH 30
#define BAR_EVERY_NS (100 * NS_PER_MS)

struct bench_session {
	struct pipeline_set pipelines;
	bool has_bar;
	int64_t drawn_ns;
};

static bool tick(void *context, const struct progress *progress, int64_t now_ns)
{
	struct bench_session *bench = context;
	int filled = (int)(progress->ended * BAR_WIDTH / progress->total);

	pipeline_set_advance(&bench->pipelines, now_ns);
	if (bench->has_bar && now_ns - bench->drawn_ns >= BAR_EVERY_NS) {
		bench->drawn_ns = now_ns;
		log_status("[%-*.*s] %" PRId64 "/%" PRId64 " %s", BAR_WIDTH, filled,
			   "##############################", progress->ended, progress->total,
			   progress->stage);
	}
	return pipeline_set_wants_more(&bench->pipelines);
}

int bench_session_run(const struct options *options, const struct plan *plan,
		      const struct endpoint *endpoint, struct prompts *prompts)
{
	struct bench_session bench = {};
	struct pipeline_set *pipelines = &bench.pipelines;
	/*
	 * Check the server first, so that a run that cannot start does not erase earlier results.
	 */
	int error = load_check(endpoint, prompts) ?: pipeline_set_open(pipelines, options);
	int64_t start_ns = clock_now_ns();

	if (error)
		return error;
	if (options->format == &table_format && !options->list)
		pipelines->results.output.listing = LIST_NONE;
	/* Draw no bar if rows go to a terminal too, because they would break into it. */
	bench.has_bar = isatty(STDERR_FILENO) && (pipelines->results.output.listing == LIST_NONE ||
						  !isatty(pipelines->results.outlet.fd));
	pipeline_set_describe(pipelines, "none", start_ns);
	event_send(&pipelines->input, &(struct event){ EVENT_LOAD, start_ns, .load = plan->load });
	error = load_run(plan, endpoint, prompts,
			 &(struct load_hooks){ pipelines->input, tick, &bench, stop_signals_fd() });
	log_status_end();
	if (error == -ENODATA)
		results_keep_old_content(&pipelines->results, error);

	int code = pipeline_set_close(pipelines, clock_now_ns());

	return error ?: code;
}
