/* Keeps the logs of waits for other services, and sums them up over a span of time. */
#include "timeline/history/calls.h"

#include <stdlib.h>

#include "base/text.h"
#include "timeline/jobs.h"

/* A call follows another if it begins this soon after the other's end. */
#define FOLLOW_NS (5 * NS_PER_MS)
/*
 * A front end makes a request's first call within this time of reading the request, plus one part
 * in so many of the call's length: a longer call is less likely to fit by chance.
 */
#define PROMPT_NS (25 * NS_PER_MS)
#define PROMPT_ONE_IN 10
/* A chain fills a preparation if no more than one part in this many lies outside it. */
#define UNFILLED_ONE_IN 4
/* A call this long that no request waited for, and that is repeated at once, is a long poll. */
#define LONG_POLL_NS (20 * NS_PER_MS)
/* These bound the work for one call, and for one request. */
#define MAX_CALLS_FOLLOWED 64
#define MAX_CALLS_EXAMINED 4096
#define MAX_PEERS_COMPARED 8

/* Finds the call that this one continues: one to the same peer if there is one, or the latest. */
static void find_predecessor(const struct interval_log *log, struct interval *next)
{
	int64_t index = interval_log_first_from(log, next->from_ns + 1);

	for (int looks = 0; looks < MAX_CALLS_FOLLOWED && log->count - index < UINT16_MAX - 1;
	     looks++) {
		const struct interval *before = interval_log_at(log, --index);

		if (!before || next->from_ns - before->key_ns > FOLLOW_NS)
			return;
		if (before->place != next->place)
			continue;

		bool repeats = before->call.thread == next->call.thread &&
			       !strcmp(before->call.peer, next->call.peer);

		if (repeats || !next->call.follows)
			next->call.follows = (uint16_t)(log->count + 1 - index);
		if (repeats) {
			next->call.is_background |=
				before->call.is_background &&
				before->until_ns - before->from_ns >= LONG_POLL_NS;
			return;
		}
	}
}

/* Whether the front end has had some request to prepare ever since that time. */
static bool has_prepared_since(struct jobs *jobs, int64_t pid, int64_t since_ns)
{
	const struct front_end *front_end = front_ends_get(&jobs->front_ends, pid);

	return front_end && front_end->cohorts.open &&
	       front_end->cohorts.open->opened_ns <= since_ns;
}

void calls_take(struct jobs *jobs, const struct event *event)
{
	const typeof(event->service_wait) *wait = &event->service_wait;
	int64_t span_ns = event->time_ns - wait->since_ns;

	if (wait->since_ns < 0 || span_ns <= 0 || wait->waited_ns < 0 || wait->waiter < 0 ||
	    wait->waiter >= WAITERS)
		return;

	struct interval_log *log = &jobs->calls.logs[wait->waiter];
	struct interval interval = {
		INTERVAL_CALL, wait->since_ns, event->time_ns,
		wait->waiter == WAITER_ENGINE ? wait->rank : event->pid,
		.call = { (float)MIN((double)wait->waited_ns / (double)span_ns, 1),
			  (int32_t)MIN(MAX(wait->calls, 0), INT32_MAX), (int32_t)wait->thread }
	};

	text_for_terminal(interval.call.peer, PEER_BYTES, wait->peer);
	if (wait->waiter == WAITER_REQUEST) {
		interval.call.is_background = !has_prepared_since(jobs, event->pid, wait->since_ns);
		find_predecessor(log, &interval);
	}
	interval_log_add(log, interval);
}

void calls_free(struct calls *calls)
{
	for (enum waiter waiter = 0; waiter < WAITERS; waiter++)
		buffer_free(&calls->logs[waiter].ring);
}

/* A sum of waits, which are added in the order of their ends, from the last to the first. */
struct tally {
	struct service_wait sum;
	struct {
		const char *name;
		int64_t ns;
	} peers[MAX_PEERS_COMPARED];
};

/* The waiting in the part of a call that lies between these times. */
static int64_t waited_ns(const struct interval *call, int64_t from_ns, int64_t until_ns)
{
	return (int64_t)(call->call.share *
			 (double)overlap_ns(call->from_ns, call->until_ns, from_ns, until_ns));
}

static void tally_add(struct tally *tally, const struct interval *call, int64_t from_ns,
		      int64_t until_ns)
{
	struct service_wait *sum = &tally->sum;
	int64_t own_ns = waited_ns(call, from_ns, until_ns);

	if (!own_ns)
		return;
	if (!sum->ns)
		sum->from_ns = sum->until_ns = MIN(call->until_ns, until_ns);
	sum->ns += waited_ns(call, from_ns, sum->from_ns);
	sum->from_ns = MIN(sum->from_ns, MAX(call->from_ns, from_ns));
	sum->calls += call->call.count;
	for (size_t i = 0; i < MAX_PEERS_COMPARED; i++) {
		if (tally->peers[i].name && strcmp(tally->peers[i].name, call->call.peer) != 0)
			continue;
		tally->peers[i].name = call->call.peer;
		tally->peers[i].ns += own_ns;
		return;
	}
}

static struct service_wait tally_finish(struct tally *tally)
{
	size_t most = 0;

	if (!tally->sum.ns)
		return (struct service_wait){};
	for (size_t i = 1; i < MAX_PEERS_COMPARED; i++)
		most = tally->peers[i].ns > tally->peers[most].ns ? i : most;
	memcpy(tally->sum.peer, tally->peers[most].name, PEER_BYTES);
	tally->sum.calls = MAX(tally->sum.calls, 1);
	return tally->sum;
}

/* An UNKNOWN place or thread matches any. */
static struct service_wait sum_of(const struct interval_log *log, int64_t place, int64_t thread,
				  int64_t from_ns, int64_t until_ns)
{
	if (!log->count || !known(from_ns) || !known(until_ns))
		return (struct service_wait){};

	int64_t last_ns = MIN(until_ns, INT64_MAX - log->max_before_ns) + log->max_before_ns;
	int64_t index = interval_log_first_from(log, last_ns);
	struct tally tally = {};

	for (const struct interval *call;
	     (call = interval_log_at(log, --index)) && call->key_ns > from_ns;)
		if ((call->place == place || !known(place) || !known(call->place)) &&
		    (call->call.thread == thread || !known(thread)))
			tally_add(&tally, call, from_ns, until_ns);
	return tally_finish(&tally);
}

struct service_wait calls_of_engine(const struct calls *calls, int64_t rank, int64_t from_ns,
				    int64_t until_ns)
{
	return sum_of(&calls->logs[WAITER_ENGINE], rank, UNKNOWN, from_ns, until_ns);
}

struct service_wait calls_of_event_loop(const struct calls *calls, int64_t pid, int64_t thread,
					int64_t from_ns, int64_t until_ns)
{
	return known(thread) ?
		       sum_of(&calls->logs[WAITER_EVENT_LOOP], pid, thread, from_ns, until_ns) :
		       (struct service_wait){};
}

/* The chain that ends in one call. All zeros if that call cannot be the request's. */
struct chain {
	int64_t from_ns, waited_ns;
	int64_t follows; /* as in the interval, or 0 where the chain begins */
	bool is_prompt;
};

static struct chain extend(const struct chain *before, const struct interval *call,
			   const struct preparation *preparation)
{
	int64_t reach_ns = PROMPT_NS + (call->until_ns - call->from_ns) / PROMPT_ONE_IN;
	struct chain chain = {
		call->from_ns,
		waited_ns(call, preparation->first_read_ns, preparation->until_ns),
		.is_prompt = call->from_ns >= preparation->first_read_ns &&
			     call->from_ns <= preparation->read_ns + reach_ns,
	};

	if (call->place != preparation->pid ||
	    (known(preparation->thread) && call->call.thread != preparation->thread))
		return (struct chain){};
	/* A large body is read to its end only after the calls that its headers led to. */
	if (call->call.is_background &&
	    !(call->from_ns >= preparation->first_read_ns && call->from_ns < preparation->read_ns))
		return (struct chain){};
	if (!before || !before->from_ns || (chain.is_prompt && !before->is_prompt))
		return chain;
	return (struct chain){ before->from_ns, before->waited_ns + chain.waited_ns,
			       call->call.follows, before->is_prompt };
}

/* A chain may begin before the request, which then had to wait for a connection to be free. */
static bool fills(const struct chain *chain, const struct interval *last,
		  const struct preparation *preparation)
{
	int64_t before_ns = MAX(chain->from_ns - preparation->read_ns, 0),
		after_ns = preparation->until_ns - last->until_ns;

	return last->from_ns >= preparation->first_read_ns &&
	       before_ns + after_ns <=
		       (preparation->until_ns - preparation->read_ns) / UNFILLED_ONE_IN;
}

struct service_wait calls_of_request(const struct calls *calls,
				     const struct preparation *preparation)
{
	const struct interval_log *log = &calls->logs[WAITER_REQUEST];
	int64_t first = interval_log_first_from(log, preparation->first_read_ns), best = -1;
	int64_t count = MIN(interval_log_first_from(log, preparation->until_ns + 1) - first,
			    MAX_CALLS_EXAMINED);
	struct tally tally = {};

	if (count <= 0)
		return tally.sum;

	struct chain *chains = xzalloc((size_t)count * sizeof(*chains));

	for (int64_t i = 0; i < count; i++) {
		const struct interval *call = interval_log_at(log, first + i);
		int64_t follows = call->call.follows;

		chains[i] = extend(follows && follows <= i ? &chains[i - follows] : NULL, call,
				   preparation);
		if (chains[i].waited_ns > (best < 0 ? 0 : chains[best].waited_ns) &&
		    (chains[i].is_prompt || fills(&chains[i], call, preparation)))
			best = i;
	}
	for (int64_t i = best; i >= 0; i = chains[i].follows ? i - chains[i].follows : -1)
		tally_add(&tally, interval_log_at(log, first + i), preparation->first_read_ns,
			  preparation->until_ns);
	free(chains);
	return tally_finish(&tally);
}
