/* Waits for other services: how they are merged and summed, and which request gets which. */
#include <sys/socket.h>

#include "tests/unit/rig_events.h"
#include "timeline/jobs.h"
#include "wire/outbound.h"

static struct event wait_event(enum waiter waiter, double from_ms, double until_ms,
			       const char *peer)
{
	return (struct event){ EVENT_SERVICE_WAIT, AT(until_ms), .pid = RIG_PID,
			       .service_wait = { AT(from_ms), MS(until_ms - from_ms), 1, waiter,
						 .rank = UNKNOWN, .peer = peer } };
}

static void engine_waits(struct jobs *jobs, int64_t rank, double from_ms, double until_ms,
			 const char *peer)
{
	struct event event = wait_event(WAITER_ENGINE, from_ms, until_ms, peer);

	event.service_wait.rank = rank;
	calls_take(jobs, &event);
}

TEST(an_engines_waits_count_once_where_they_overlap_and_only_for_their_rank)
{
	struct jobs jobs = {};

	engine_waits(&jobs, 0, 10, 50, "a:1");
	engine_waits(&jobs, 0, 20, 60, "a:1");
	engine_waits(&jobs, UNKNOWN, 100, 110, "b:2");
	engine_waits(&jobs, 1, 0, 500, "c:3");

	struct service_wait wait = calls_of_engine(&jobs.calls, 0, AT(0), AT(1000));

	assert_int_equal(wait.ns, MS(60));
	assert_int_equal(wait.calls, 3);
	assert_string_equal(wait.peer, "a:1");
	wait = calls_of_engine(&jobs.calls, 0, AT(55), AT(108));
	assert_int_equal(wait.ns, MS(13));
	assert_string_equal(wait.peer, "b:2");
	assert_int_equal(calls_of_engine(&jobs.calls, 0, AT(60), AT(100)).ns, 0);
	assert_int_equal(calls_of_engine(&jobs.calls, 1, AT(5), AT(205)).ns, MS(200));
	assert_int_equal(calls_of_engine(&jobs.calls, UNKNOWN, AT(0), INT64_MAX).ns, MS(500));
	calls_free(&jobs.calls);
}

static void call(double from_ms, double until_ms)
{
	rig_event(until_ms, wait_event(WAITER_REQUEST, from_ms, until_ms, "10.0.0.1:80"));
}

/* A request that is read at 1000 ms and submitted at 2000. */
static void slow_request(void)
{
	request(1000, "X-Request-Id: a\r\n");
	submit(2000, "chatcmpl-a");
	first_output(2020, "chatcmpl-a", 2001);
	answer(2021, "chatcmpl-a");
	rig_finish(3000);
}

static void assert_waited_ms(double ms)
{
	slow_request();
	assert_text(0, F_CAUSE, ms ? "waiting_on_io" : "slow_preprocess");
	if (ms)
		assert_int_equal(rig.blames[0].ns, MS(ms));
}

TEST(a_request_gets_a_chain_of_calls_that_begins_with_it_or_fills_its_time)
{
	start(SCHEDULING_SYNC);
	call(1005, 1100);
	call(1102, 1700);
	assert_waited_ms(693);

	start(SCHEDULING_SYNC);
	call(1150, 1980);
	assert_waited_ms(830);
}

TEST(a_request_does_not_get_calls_that_only_happen_while_it_is_prepared)
{
	start(SCHEDULING_SYNC);
	call(1200, 1850);
	assert_waited_ms(0);

	start(SCHEDULING_SYNC);
	call(1005, 2500);
	assert_waited_ms(0);

	/* Its neighbours' calls leave no moment uncovered. */
	start(SCHEDULING_SYNC);
	for (int at_ms = 1005; at_ms < 1900; at_ms += 40)
		call(at_ms, at_ms + 60);
	assert_waited_ms(0);
}

TEST(a_long_poll_is_no_requests_call_however_well_it_fits)
{
	start(SCHEDULING_SYNC);
	for (int at_ms = 405; at_ms < 2500; at_ms += 198)
		call(at_ms + 1, at_ms + 198);
	assert_waited_ms(0);
}

static struct buffer sent;
static char last_peer[PEER_BYTES];

static void keep_event(void *context, const struct event *event)
{
	(void)context;
	buffer_append(&sent, event, sizeof(*event));
	snprintf(last_peer, sizeof(last_peer), "%s", event->service_wait.peer);
}

static struct socket_record wait_record(double from_ms, double until_ms)
{
	return (struct socket_record){ AT(until_ms), .sent_ns = AT(from_ms), .pid = RIG_PID,
				       .length = sizeof(struct service_wait_record),
				       .kind = RECORD_SERVICE_WAIT };
}

static void sleep_on(struct outbound *outbound, double from_ms, double until_ms, const char *path)
{
	struct socket_record record = wait_record(from_ms, until_ms);
	struct service_wait_record wait = { MS(until_ms - from_ms),
					    1,
					    -1,
					    ROLE_STEPS,
					    true,
					    { { .family = AF_UNIX }, strlen(path) } };

	memcpy(wait.service.path, path, strlen(path));
	outbound_take(outbound, &record, (const char *)&wait);
}

TEST(short_waits_are_merged_with_nothing_lost_and_a_lone_one_is_dropped)
{
	struct outbound outbound = { { keep_event } };
	int64_t waited_ns = 0, calls = 0;

	for (int i = 0; i < 1000; i++)
		sleep_on(&outbound, i / 4.0, i / 4.0 + 0.125, "/run/store");
	sleep_on(&outbound, 500, 500.25, "/run/store");
	outbound_flush(&outbound, AT(600));
	FOR_EACH_ITEM (const struct event, event, &sent) {
		waited_ns += event->service_wait.waited_ns;
		calls += event->service_wait.calls;
	}
	assert_int_equal(ITEM_COUNT(struct event, &sent), 13);
	assert_int_equal(waited_ns, MS(125));
	assert_int_equal(calls, 1000);
	buffer_free(&sent);
}

TEST(a_unix_peer_is_safe_to_print_and_rays_sockets_are_no_service)
{
	struct outbound outbound = { { keep_event } };

	sleep_on(&outbound, 0, 50, "/tmp/ray/session_1/sockets/raylet");
	sleep_on(&outbound, 100, 150,
		 "/a/very/long/path/of/which/only/the/end/is/kept/\x1b[2J.sock");
	outbound_flush(&outbound, AT(600));
	assert_int_equal(ITEM_COUNT(struct event, &sent), 1);
	assert_string_equal(last_peer, "...path/of/which/only/the/end/is/kept/?[2J.sock");
	buffer_free(&sent);
}

/* This also gives the fuzzer a seed with such a record. */
TEST(a_kernel_record_of_a_call_reaches_the_requests_cause)
{
	struct socket_record record = wait_record(1005, 1705);
	struct service_wait_record wait = { MS(700), 1,
					    -1,	     ROLE_FRONT_END,
					    false,   { { { [15] = 1 }, AF_INET6, 8080 } } };

	start(SCHEDULING_SYNC);
	rig_take(&record, (const char *)&wait);
	assert_waited_ms(700);
	assert_string_equal(rig.blames[0].peer, "[::1]:8080");
}
