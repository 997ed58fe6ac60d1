/* Lists the server's own waits in each part of a request's life. */
#include "diagnose/service_rows.h"

#include "diagnose/measure/io.h"

#define LEAST_WAIT_NS NS_PER_MS

static const char *const phrases[WAITERS] = {
	[WAITER_REQUEST] = "its calls to ",
	[WAITER_EVENT_LOOP] = "the event loop, for ",
	[WAITER_ENGINE] = "the engine, for ",
};

static void add_row(struct service_rows *to, const struct record *record, struct service_row row,
		    struct service_wait wait)
{
	if (wait.ns < LEAST_WAIT_NS)
		return;
	row.from_us = (wait.from_ns - record->start_ns) / NS_PER_US;
	row.until_us = (wait.until_ns - record->start_ns) / NS_PER_US;
	row.waited_us = wait.ns / NS_PER_US;
	row.calls = wait.calls;
	memcpy(row.peer, wait.peer, sizeof(row.peer));
	to->rows[to->count++] = row;
}

static void add_calls(struct service_rows *to, const struct record *record, enum waiter waiter,
		      struct service_wait wait)
{
	add_row(to, record,
		(struct service_row){ waiter_name(waiter), phrases[waiter],
				      .is_estimate = waiter == WAITER_REQUEST },
		wait);
}

static void add_loading(struct service_rows *to, const struct record *record)
{
	const struct loading *loading = &record->context->loading;
	bool woke = loading->how == LOADED_ON_WAKING;
	int64_t from_ns = MAX(record->context->marks[READ], woke ? loading->started_ns : 0);

	add_row(to, record,
		woke ? (struct service_row){ "server", "the server, for the model to load" } :
		       (struct service_row){ "router", "the router, for the model to load" },
		(struct service_wait){ loading->waited_ns, UNKNOWN, from_ns,
				       from_ns + loading->waited_ns });
}

struct service_rows service_rows_of(const struct record *record, int64_t end_ns)
{
	const struct request_context *context = record->context;
	const int64_t *marks = context->marks;
	struct front_end_io io = find_front_end_io(record);
	struct service_rows rows = {};

	add_calls(&rows, record, WAITER_EVENT_LOOP, io.unread);
	add_loading(&rows, record);
	add_calls(&rows, record, WAITER_EVENT_LOOP, io.unprepared);
	add_calls(&rows, record, WAITER_REQUEST, io.own);
	add_calls(&rows, record, WAITER_ENGINE,
		  calls_of_engine(&context->jobs->calls, context->rank, marks[SUBMITTED],
				  known(marks[SAMPLED]) ? marks[SAMPLED] : end_ns));
	add_calls(&rows, record, WAITER_EVENT_LOOP, io.unwritten);
	return rows;
}
