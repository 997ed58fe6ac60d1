/* Decides when to scan a server's processes, and updates each kind of probe after a scan. */
#include "probe/attach/follower.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "probe/procfs.h"

#define SHORT_INTERVAL_NS (500 * NS_PER_MS)
#define LONG_INTERVAL_NS (3 * NS_PER_S)
/* Checking for new engine processes takes at most 0.5% of a core. */
#define CHECK_PAUSE_FACTOR 200

static bool is_serving(const struct follower *follower)
{
	return follower->target.request_ports.count || follower->first_request_ns ||
	       follower->is_up;
}

static bool wants_agents(const struct follower *follower)
{
	return follower->agents && !agents_count(follower->agents).window_is_over &&
	       (follower->agents_start_early || is_serving(follower));
}

static bool has_exited(struct follower *follower)
{
	follower->has_exited |= pid_has_exited(follower->target.root, follower->exit_fd);
	return follower->has_exited;
}

/* A server that was attached to directly is not expected to start others, but a router may. */
static bool may_start_servers(const struct follower *follower)
{
	const struct target *target = &follower->target;

	return follower->tracer && (follower->is_launched || target->server != target->root ||
				    (target->proxy && !target->proxy->is_general));
}

static void list_descendants(struct follower *follower)
{
	struct target *target = &follower->target;

	target->descendants.size = 0;
	if (may_start_servers(follower))
		tracer_list_processes(follower->tracer, target->tag, &target->descendants);
}

/*
 * Whether a process of an engine or a router has appeared since the last check. This is cheaper
 * than a scan.
 */
static bool has_new_known_process(struct follower *follower, int64_t now_ns)
{
	if (!may_start_servers(follower) || now_ns < follower->check_due_ns)
		return false;

	int64_t start_ns = clock_thread_cpu_ns();
	struct buffer found = {};
	bool has_new = false;

	list_descendants(follower);
	FOR_EACH_ITEM (const int, pid, &follower->target.descendants) {
		bool is_old = pids_have(&follower->known_pids, *pid);

		if (!is_old && !process_kind_of(*pid, NULL) && !process_proxy_of(*pid))
			continue;
		has_new |= !is_old;
		buffer_append(&found, pid, sizeof(*pid));
	}
	buffer_free(&follower->known_pids);
	follower->known_pids = found;
	follower->check_due_ns =
		now_ns +
		MIN((clock_thread_cpu_ns() - start_ns) * CHECK_PAUSE_FACTOR, LONG_INTERVAL_NS);
	return has_new;
}

static void scan(struct follower *follower)
{
	/* The root's pid may have been reused by now. */
	if (has_exited(follower))
		return;
	follower->scanned_ns = clock_now_ns();
	follower->has_unscanned_process = false;
	follower->target.has_served = follower->first_request_ns;
	list_descendants(follower);
	target_scan(&follower->target);
	pids_drop_exited(&follower->handed_over);
	if (follower->tracer)
		tracer_follow(follower->tracer, &follower->target);
	if (follower->uprobes)
		uprobes_follow(follower->uprobes, &follower->target, is_serving(follower));
	if (follower->ciphers)
		ciphers_follow(follower->ciphers, &follower->target);
	if (follower->profiler)
		profiler_follow(follower->profiler, &follower->target);
	if (wants_agents(follower))
		agents_follow(follower->agents, &follower->target);
}

void follower_take_request(struct follower *follower, int pid, int64_t first_ns)
{
	if (!follower->first_request_ns)
		follower->first_request_ns = MIN(MAX(first_ns, 1), clock_now_ns());
	if (!follower->target.has_served)
		buffer_append(&follower->target.first_requesters, &pid, sizeof(pid));
	follower->has_unscanned_process |= !target_has(&follower->target, pid);
}

static void describe(const struct follower *follower, int64_t time_ns)
{
	const struct target *target = &follower->target;
	struct event event = {
		EVENT_SERVER, time_ns, .pid = target_pid(target),
		.server = { target->engine ? target->engine->name : NULL, target->version,
			    target_port(target), (int64_t)target_process_count(target),
			    target->scheduling, target->clock_offset_ns, target->parallel,
			    *target->container.id ? target->container.id : NULL,
			    *target->container.pod ? target->container.pod : NULL,
			    .scheduling_is_hint = true, .router_pid = target->router,
			    .proxy = target->proxy ? target->proxy->name : NULL }
	};

	event_send(&follower->sink, &event);
	for (enum limit limit = 0; limit < LIMITS && target->engine; limit++)
		if (target->limits.source[limit])
			event_send(&follower->sink,
				   &(struct event){
					   EVENT_SETTING, time_ns,
					   .setting = { limit_name(&target->engine->limits[limit]),
							target->limits.value[limit] } });
}

struct follower *follower_new(int root, uint32_t tag)
{
	int exit_fd = (int)syscall(SYS_pidfd_open, root, 0);

	if (exit_fd < 0 && errno == ESRCH)
		return NULL;

	struct follower *follower = xzalloc(sizeof(*follower));

	follower->target = (struct target){ root, tag, .scheduling = UNKNOWN,
					    .parallel = { UNKNOWN, UNKNOWN, UNKNOWN } };
	follower->exit_fd = exit_fd;
	return follower;
}

bool follower_start(struct follower *follower, const struct follower_options *options,
		    struct tracer *tracer, struct follower_sinks sinks, int64_t start_ns)
{
	struct target *target = &follower->target;

	follower->sink = sinks.events;
	follower->tracer = tracer;
	follower->is_launched = options->is_launched;
	if (tracer && !options->no_uprobes) {
		follower->uprobes = uprobes_new(tracer, sinks.events, sinks.callers);
		follower->ciphers = ciphers_new(tracer, sinks.events);
	}
	if (options->profile)
		follower->profiler = profiler_new(sinks.events);
	/*
	 * The second scan finds children forked before the first scan's pids reached the BPF map.
	 */
	scan(follower);
	scan(follower);
	target_show_port(target, options->port);
	describe(follower, start_ns);
	/* CUPTI may trace a whole graph only if it saw the graph being made, at start-up. */
	follower->agents_start_early =
		tracer && options->preloaded && options->gpu.mode == AGENT_MODE_LIGHT;
	if (options->gpu.is_on && !target->proxy)
		follower->agents = agents_new(
			&(struct agents_options){ options->preloaded, follower->agents_start_early,
						  options->gpu, sinks.events });
	follower->is_up = !tracer || (!options->is_launched &&
				      (!target->engine || procfs_is_hidden(target->root)));
	if (options->is_launched || !wants_agents(follower))
		return false;
	scan(follower);
	return true;
}

void follower_free(struct follower *follower)
{
	if (!follower)
		return;
	agents_free(follower->agents);
	profiler_free(follower->profiler);
	throttle_close(&follower->throttle);
	uprobes_free(follower->uprobes);
	ciphers_free(follower->ciphers);
	if (follower->tracer)
		tracer_forget(follower->tracer, &follower->target);
	target_free(&follower->target);
	buffer_free(&follower->known_pids);
	buffer_free(&follower->handed_over);
	if (follower->exit_fd >= 0)
		close(follower->exit_fd);
	free(follower);
}

void follower_poll(struct follower *follower)
{
	int64_t now_ns = clock_now_ns();

	has_exited(follower);
	if (follower->uprobes)
		uprobes_poll(follower->uprobes);
	if (follower->agents)
		agents_poll(follower->agents, follower->first_request_ns);
	if (follower->profiler)
		profiler_poll(follower->profiler, now_ns);
	throttle_poll(&follower->throttle, target_pid(&follower->target), &follower->sink, now_ns);
}

/* The interval between scans, once the server is up. */
static int64_t interval_ns(const struct follower *follower)
{
	if (follower->has_unscanned_process)
		return follower->target.engine ? SHORT_INTERVAL_NS : LONG_INTERVAL_NS;
	if (!wants_agents(follower))
		return INT64_MAX;

	struct agent_counts census = agents_count(follower->agents);

	return census.tracing || census.failed ? LONG_INTERVAL_NS : SHORT_INTERVAL_NS;
}

/* A starting server is scanned until it listens, and once more at its first request. */
void follower_scan_if_due(struct follower *follower, int64_t now_ns)
{
	int64_t since_ns = now_ns - follower->scanned_ns;
	bool starting = !follower->target.request_ports.count && since_ns >= SHORT_INTERVAL_NS;
	bool has_grown = has_new_known_process(follower, now_ns);

	if (!follower->is_settled && (starting || has_grown || follower->first_request_ns)) {
		follower->is_settled = follower->first_request_ns;
		scan(follower);
		describe(follower, follower->first_request_ns ?: now_ns);
	} else if (has_grown || since_ns >= interval_ns(follower)) {
		scan(follower);
	}
}

void follower_scan_now(struct follower *follower)
{
	scan(follower);
}

int follower_other_server(const struct follower *follower)
{
	FOR_EACH_ITEM (const int, pid, &follower->target.other_servers)
		if (!pids_have(&follower->handed_over, *pid))
			return *pid;
	return 0;
}

void follower_hand_over(struct follower *follower, int pid)
{
	buffer_append(&follower->handed_over, &pid, sizeof(pid));
}
