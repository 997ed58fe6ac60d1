#include "cli/session.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "capture/capture.h"
#include "capture/merger.h"
#include "cli/commands.h"
#include "cli/results.h"
#include "probe/follower.h"
#include "probe/procfs.h"

#define POLL_MS 20
/* An agent's ring cannot wake us as it fills. */
#define AGENT_POLL_MS 5
/* How long an event may take from its probe to the merger. */
#define WATERMARK_LAG_NS (50 * NS_PER_MS)
#define WALL_CLOCK_STEP_NS NS_PER_MS
#define AGENT_START_WAIT_NS (8 * NS_PER_S)
#define AGENT_STOP_WAIT_NS (2 * NS_PER_S)

struct session {
	const struct options *options;
	struct follower follower;
	int exit_fd;
	struct ledger ledger;
	struct sockets *sockets;
	struct merger *merger;
	struct capture_writer *capture;
	struct timeline *timeline;
	struct results results;
	bool at_limit, told_of_gpu;
	int error;
	int64_t start_ns, last_record_ns, wall_offset_ns;
};

static void save(struct session *session, const struct event *event)
{
	if (session->capture && !session->error)
		session->error = capture_write(session->capture, event);
}

/* --count can fall between two records that one event makes final. A replay must stop there too. */
static void save_limit(struct session *session, int64_t time_ns)
{
	if (session->at_limit || session->results.error || results_want_more(&session->results))
		return;
	session->at_limit = true;
	save(session, &(struct event){ EVENT_LIMIT, time_ns,
				       .limit = { timeline_count(session->timeline) } });
}

static void take_event(void *context, const struct event *event)
{
	struct session *session = context;

	timeline_take(session->timeline, event);
	save_limit(session, event->time_ns);
	save(session, event);
}

static void send_event(struct session *session, struct event event)
{
	struct event_sink input = merger_input(session->merger);

	event_send(&input, &event);
}

static void take_parsed(void *context, const struct event *event)
{
	struct session *session = context;

	if (event->kind == EVENT_REQUEST)
		follower_take_request(&session->follower, event);
	send_event(session, *event);
}

static void take_record(void *context, const struct socket_record *record, const char *data)
{
	struct session *session = context;

	session->last_record_ns = (int64_t)record->time_ns;
	if (record->kind == RECORD_CALL)
		uprobes_take(session->follower.uprobes, record, data);
	else
		sockets_take(session->sockets, record, data);
}

static void note_wall_clock(struct session *session, int64_t now_ns)
{
	int64_t offset_ns = clock_wall_offset_ns();

	if (llabs(offset_ns - session->wall_offset_ns) < WALL_CLOCK_STEP_NS)
		return;
	session->wall_offset_ns = offset_ns;
	send_event(session, (struct event){ EVENT_CLOCK, now_ns, .clock = { offset_ns } });
}

static void describe_run(struct session *session)
{
	const struct options *options = session->options;
	int64_t time_ns = session->start_ns;
	struct utsname host = {};

	uname(&host);
	send_event(session,
		   (struct event){ EVENT_RUN, time_ns,
				   .run = { TTFT_VERSION, host.nodename, host.release,
					    session->follower.tracer ?
						    tracer_probes(session->follower.tracer) :
						    "none" } });
	note_wall_clock(session, time_ns);
	for (size_t i = 0; i < options->label_count; i++)
		send_event(session, (struct event){ EVENT_LABEL, time_ns,
						    .label = { options->labels[i].key,
							       options->labels[i].value } });
	follower_describe(&session->follower, time_ns);
	merger_release(session->merger, time_ns);
}

static void session_free(struct session *session)
{
	agents_free(session->follower.agents);
	uprobes_free(session->follower.uprobes);
	tracer_free(session->follower.tracer);
	sockets_free(session->sockets);
	ledger_free(&session->ledger);
	merger_free(session->merger);
	timeline_free(session->timeline);
	target_free(&session->follower.target);
	if (session->exit_fd >= 0)
		close(session->exit_fd);
	free(session);
}

static int open_outputs(struct session *session)
{
	const struct options *options = session->options;
	int error = results_open(&session->results, options, true);

	if (error || !options->capture_path)
		return error;
	/* Two spellings of one new file can be told only once it exists. */
	error = options_check_outputs(options) ?:
			capture_create(options->capture_path, &session->capture);
	if (error)
		results_close(&session->results, NULL, 0);
	return error;
}

int session_start(const struct options *options, int root, bool preloaded, struct session **session)
{
	struct session *new = xzalloc(sizeof(*new));
	struct tracer_options tracing = { options->force_sys_exit, options->buffer_bytes,
					  options->verbose, take_record, new };

	new->options = options;
	new->follower.target.root = root;
	new->exit_fd = (int)syscall(SYS_pidfd_open, root, 0);

	int error = new->exit_fd < 0 && errno == ESRCH ?
			    log_error(-ESRCH, "process %d has just exited; start it again", root) :
		    options->no_probes ? 0 :
					 tracer_start(&tracing, &new->follower.tracer);

	if (error || (error = open_outputs(new))) {
		session_free(new);
		return error;
	}
	new->timeline = timeline_new(results_take, &new->results);
	new->merger = merger_new((struct event_sink){ take_event, new });
	new->sockets = sockets_new(&(struct sockets_options){ { take_parsed, new },
							      engine_links(&new->ledger),
							      tracer_mute,
							      new->follower.tracer });
	new->follower.sink = merger_input(new->merger);
	if (new->follower.tracer && !options->no_uprobes)
		new->follower.uprobes =
			uprobes_new(new->follower.tracer, new->follower.sink, &new->ledger);
	new->start_ns = clock_now_ns();
	/* The second scan finds what was born between the first and its reaching the kernel. */
	follower_scan(&new->follower);
	follower_scan(&new->follower);
	if (options->port)
		new->follower.target.port = options->port;
	describe_run(new);
	if (options->gpu_window_ns)
		new->follower.agents = agents_new(&(struct agents_options){
			preloaded, options->gpu_window_ns, new->follower.sink });
	*session = new;
	return 0;
}

/* Returns a time before which every record has been taken. */
static int64_t drain(struct session *session)
{
	int64_t now_ns = clock_now_ns(), lost = 0;

	if (session->follower.agents)
		agents_poll(session->follower.agents, session->follower.first_request_ns);
	if (session->follower.tracer && !tracer_drain(session->follower.tracer, &lost))
		now_ns = session->last_record_ns;
	if (lost)
		send_event(session, (struct event){ EVENT_LOST, now_ns, .lost = { lost } });
	sockets_expire(session->sockets, now_ns);
	return now_ns;
}

/* Goes on draining while agents are starting, and if they are to stop, until they have. */
static void await_agents(struct session *session, int64_t wait_ns)
{
	for (int64_t due_ns = clock_now_ns() + wait_ns; drain(session) < due_ns;) {
		struct agents_census census = agents_count(session->follower.agents);

		if (!(census.window_is_over ? census.tracing : census.starting))
			return;
		poll(NULL, 0, AGENT_POLL_MS);
	}
}

static void describe_gpu(struct session *session, char *to, size_t capacity)
{
	struct agents_census census = agents_count(session->follower.agents);

	session->told_of_gpu = census.tracing;
	if (census.tracing)
		snprintf(to, capacity,
			 "GPU kernels are on in %zu process%s (%s), for %g s of load.",
			 census.tracing, census.tracing == 1 ? "" : "es", census.device,
			 (double)session->options->gpu_window_ns / NS_PER_S);
	else
		snprintf(to, capacity,
			 census.failed ? "GPU time is not seen." :
					 "GPU kernels follow once it serves.");
}

void session_announce(struct session *session, const char *program)
{
	const struct run *run = timeline_run(session->timeline);
	struct follower *follower = &session->follower;
	char server[256], gpu[256] = "GPU kernels are off: add --gpu.";
	const char *caveat = "";

	follower->is_up = !follower->tracer ||
			  (!program && (!run->engine || procfs_is_hidden(follower->target.root)));
	if (!program && follower_wants_agents(follower)) {
		follower_scan(follower);
		await_agents(session, AGENT_START_WAIT_NS);
		agents_expect_some(follower->agents);
	}
	if (program)
		snprintf(server, sizeof(server), "%s (pid %d) and its children", program,
			 follower->target.root);
	else
		describe_server(server, sizeof(server), run);
	if (!follower->tracer)
		caveat = " No request is seen.";
	else if (!program && !run->engine)
		caveat = " Its engine is unknown, so that time is unattributed.";
	if (follower->agents)
		describe_gpu(session, gpu, sizeof(gpu));
	if (follower->agents || !*caveat)
		log_line("tracing %s.%s %s", server, caveat, gpu);
	else
		log_line("tracing %s.%s", server, caveat);
}

static bool is_tracing_gpu(const struct session *session)
{
	return session->follower.agents && agents_count(session->follower.agents).tracing;
}

static void tell_of_gpu(struct session *session)
{
	char text[256];

	if (session->told_of_gpu || !is_tracing_gpu(session) ||
	    agents_count(session->follower.agents).starting)
		return;
	describe_gpu(session, text, sizeof(text));
	log_line("%s", text);
}

bool session_trace(struct session *session, int wake_fd)
{
	int64_t duration_ns = session->options->duration_ns;
	struct pollfd fds[] = {
		{ wake_fd, POLLIN },
		{ session->exit_fd, POLLIN },
		{ session->follower.tracer ? tracer_fd(session->follower.tracer) : -1, POLLIN },
	};

	while (!session->error && results_want_more(&session->results)) {
		poll(fds, ARRAY_SIZE(fds), is_tracing_gpu(session) ? AGENT_POLL_MS : POLL_MS);
		if (fds[0].revents || fds[1].revents)
			return fds[0].revents;

		int64_t now_ns = drain(session);

		if (duration_ns && clock_now_ns() - session->start_ns >= duration_ns)
			break;
		follower_scan_if_due(&session->follower, now_ns);
		tell_of_gpu(session);
		note_wall_clock(session, now_ns);
		merger_release(session->merger, now_ns - WATERMARK_LAG_NS);
		results_tell_notes(&session->results, timeline_run(session->timeline));
	}
	return false;
}

int session_stop(struct session *session)
{
	const struct run *run = timeline_run(session->timeline);

	if (session->follower.agents) {
		agents_stop(session->follower.agents);
		await_agents(session, AGENT_STOP_WAIT_NS);
	}
	drain(session);

	int64_t end_ns = clock_now_ns();

	uprobes_free(session->follower.uprobes);
	tracer_free(session->follower.tracer);
	session->follower.uprobes = NULL;
	session->follower.tracer = NULL;
	merger_release(session->merger, end_ns);
	take_event(session, &(struct event){ EVENT_WATERMARK, end_ns });
	timeline_finish(session->timeline);
	save_limit(session, end_ns);
	results_tell_notes(&session->results, run);

	int error = capture_close(session->capture);

	error = results_close(&session->results, &run, 1) ?: error;
	session_free(session);
	return error;
}

int stop_signals_fd(void)
{
	struct sigaction hangup;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	/* A blocked signal is delivered even if it is ignored, which would undo nohup. */
	if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN)
		sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return signalfd(-1, &signals, SFD_CLOEXEC);
}
