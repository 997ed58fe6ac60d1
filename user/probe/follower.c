#include "probe/follower.h"

#include "base/clock.h"

#define SOON_NS (500 * NS_PER_MS)
#define SELDOM_NS (3 * NS_PER_S)

static bool is_serving(const struct follower *follower)
{
	return known(follower->target.port) || follower->first_request_ns || follower->is_up;
}

bool follower_wants_agents(const struct follower *follower)
{
	return follower->agents && !agents_count(follower->agents).window_is_over &&
	       is_serving(follower);
}

void follower_scan(struct follower *follower)
{
	follower->scanned_ns = clock_now_ns();
	follower->has_newcomer = false;
	target_scan(&follower->target);
	if (follower->tracer)
		tracer_follow(follower->tracer, &follower->target);
	if (follower->uprobes)
		uprobes_follow(follower->uprobes, &follower->target, is_serving(follower));
	if (follower->ciphers)
		ciphers_follow(follower->ciphers, &follower->target);
	if (follower->profiler)
		profiler_follow(follower->profiler, &follower->target);
	if (follower_wants_agents(follower))
		agents_follow(follower->agents, &follower->target);
}

void follower_take_request(struct follower *follower, const struct event *request)
{
	if (!follower->first_request_ns)
		follower->first_request_ns = request->time_ns;
	follower->has_newcomer |= !target_has(&follower->target, (int)request->pid);
}

void follower_describe(const struct follower *follower, int64_t time_ns)
{
	const struct target *target = &follower->target;
	struct event event = {
		EVENT_SERVER, time_ns, .pid = target->root,
		.server = { target->engine ? target->engine->name : NULL, target->version,
			    target->port, (int64_t)target_size(target), target->scheduling,
			    target->clock_offset_ns, target->parallel,
			    *target->container.id ? target->container.id : NULL,
			    *target->container.pod ? target->container.pod : NULL }
	};

	event_send(&follower->sink, &event);
}

/* How soon to look for new processes, once the server is up. */
static int64_t interval_ns(const struct follower *follower)
{
	if (follower->has_newcomer)
		return follower->target.engine ? SOON_NS : SELDOM_NS;
	if (!follower_wants_agents(follower))
		return INT64_MAX;

	struct agents_census census = agents_count(follower->agents);

	return census.tracing || census.failed ? SELDOM_NS : SOON_NS;
}

/* A server that is starting is looked at until it listens, and once more at its first request. */
void follower_scan_if_due(struct follower *follower, int64_t now_ns)
{
	int64_t since_ns = now_ns - follower->scanned_ns;
	bool starting = !known(follower->target.port) && since_ns >= SOON_NS;

	if (!follower->is_settled && (starting || follower->first_request_ns)) {
		follower->is_settled = follower->first_request_ns;
		follower_scan(follower);
		follower_describe(follower, follower->first_request_ns ?: now_ns);
	} else if (since_ns >= interval_ns(follower)) {
		follower_scan(follower);
	}
}
