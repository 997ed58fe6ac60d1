/* Measures and words the time that a request lost to the server's waits for other services. */
#include "diagnose/measure/io.h"

#include <inttypes.h>

#include "base/text.h"

static const struct {
	const char *name; /* of the evidence, in JSON */
	const char *subject;
	const char *advice; /* NULL for the advice in the cause's row */
} waiters[WAITERS] = {
	[WAITER_REQUEST] = { "front_end", "the front end",
			     "make that service answer sooner, or cache its answers. If it serves images or other media, put them in the request as data: URLs" },
	[WAITER_EVENT_LOOP] = { "event_loop", "the front end's event loop, and so every request,",
				"find the middleware or plugin that calls that service, and have it await the call or make it on another thread; or make the service answer sooner" },
	[WAITER_ENGINE] = { "engine", "the engine" },
};

const char *waiter_name(enum waiter waiter)
{
	return waiters[waiter].name;
}

void blame_add_io(struct blame *blame, enum waiter waiter, const struct service_wait *wait,
		  int64_t cost_ns)
{
	if (cost_ns > blame->ns) {
		blame_set_name(blame, waiters[waiter].name);
		memcpy(blame->peer, wait->peer, sizeof(blame->peer));
		blame->calls = wait->calls;
	}
	blame->ns += cost_ns;
}

static struct service_wait loop_wait(const struct record *record, enum mark from, int64_t until_ns)
{
	const struct request_context *context = record->context;

	return calls_of_event_loop(&context->jobs->calls, record->number[F_PID], context->thread,
				   context->marks[from], until_ns);
}

/* When the front end had done preparing the request, or had failed to; or UNKNOWN. */
static int64_t prepared_ns(const struct record *record)
{
	const struct request_context *context = record->context;

	if (known(context->marks[SUBMITTED]) || !known(record->number[F_WAITED]) ||
	    record->outcome != OUTCOME_ERROR)
		return context->marks[SUBMITTED];
	return record->start_ns + field_ns(record, F_WAITED);
}

struct front_end_io find_front_end_io(const struct record *record)
{
	const struct request_context *context = record->context;
	struct preparation preparation = { record->number[F_PID],
					   context->has_own_thread ? context->thread : UNKNOWN,
					   context->first_read_ns, context->marks[READ],
					   prepared_ns(record) };
	struct front_end_io io = {
		.unread = loop_wait(record, RECEIVED, context->marks[READ]),
		.unprepared = loop_wait(record, READ, preparation.until_ns),
		.unwritten = loop_wait(record, SAMPLED, context->marks[WRITTEN]),
	};

	if (known(preparation.first_read_ns) && known(preparation.read_ns) &&
	    known(preparation.until_ns))
		io.own = calls_of_request(&context->jobs->calls, &preparation);
	return io;
}

/* Takes up to that much from another cause's cost, and returns what is left to take. */
static int64_t take_from(struct blame *blame, int64_t ns)
{
	int64_t taken_ns = MIN(MAX(blame->ns, 0), ns);

	blame->ns -= taken_ns;
	return ns - taken_ns;
}

void measure_io(const struct record *record, struct blame blames[CAUSES])
{
	struct front_end_io io = find_front_end_io(record);
	const struct service_wait *stalls[] = { &io.unread, &io.unprepared, &io.unwritten };
	struct service_wait stalled = {};
	int64_t longest_ns = 0;

	for (size_t i = 0; i < ARRAY_SIZE(stalls); i++) {
		stalled.ns += stalls[i]->ns;
		stalled.calls += stalls[i]->calls;
		if (stalls[i]->ns > longest_ns)
			memcpy(stalled.peer, stalls[i]->peer, sizeof(stalled.peer));
		longest_ns = MAX(longest_ns, stalls[i]->ns);
	}
	/* A call that the event loop slept on, through another thread, is in both. */
	io.own.ns = MAX(io.own.ns - io.unprepared.ns, 0);
	blame_add_io(&blames[CAUSE_IO], WAITER_EVENT_LOOP, &stalled, stalled.ns);
	blame_add_io(&blames[CAUSE_IO], WAITER_REQUEST, &io.own, io.own.ns);

	int64_t waited_ns = io.unread.ns + io.unwritten.ns +
			    take_from(&blames[CAUSE_PREPROCESS], io.own.ns + io.unprepared.ns);

	take_from(&blames[CAUSE_FRONT_END_BUSY],
		  take_from(&blames[CAUSE_FRONT_END_STALL], waited_ns));
}

static enum waiter waiter_of(const struct blame *blame)
{
	enum waiter waiter = 0;

	while (waiter < WAITER_ENGINE && strcmp(blame->name, waiters[waiter].name) != 0)
		waiter++;
	return waiter;
}

void word_io(char to[SENTENCE_BYTES], const struct blame *blame)
{
	sentence_add(to, "while %s waited for %s", waiters[waiter_of(blame)].subject, blame->peer);
	if (known(blame->calls))
		sentence_add(to, ", in %" PRId64 " round trip%s", blame->calls,
			     plural(blame->calls));
}

void advise_io(struct advice *advice, const struct blame *blame)
{
	advice->text = waiters[waiter_of(blame)].advice ?: advice->text;
}
