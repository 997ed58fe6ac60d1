/* Keeps a proxy's upstream calls until a request claims them. */
#include "timeline/forwarding.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/text.h"
#include "timeline/request.h"

#define MAX_UNCLAIMED_CALLS 65536
#define MAX_SIDE_CALLS 4096
/* A search looks at no more than this many calls, or open requests. */
#define MOST_LOOKS 1024
/* A send's probe runs after the send, so what it dates can seem to come a little late. */
#define LATE_PROBE_NS NS_PER_MS
/* A further side call counts only if it fills one part in this many of the time that is left. */
#define SIDE_CALL_ONE_IN 2
#define MOST_SIDE_CALLS_IN_TURN 4
#define LEAST_UNIQUE_ID_BYTES 16
/* A proxy whose client has left gives up its call within this time, if it ever does. */
#define CANCEL_NS (250 * NS_PER_MS)

struct upstream_call {
	struct request *request; /* NULL once it is freed; the rest is then final */
	int64_t exchange, pid, bytes;
	int64_t start_ns, token_ns, end_ns; /* the last two may be UNKNOWN */
	uint64_t header_hash;		    /* of its X-Request-Id, or 0 */
	bool succeeded;

	char *response_id;
	int64_t claimants;	       /* in the table: inbound requests that had this id */
	struct upstream_call *same_id; /* the next, after the one that is in the table */
	struct upstream_call *prev, *next;
	UT_hash_handle hh;
};

struct side_call {
	int64_t pid, from_ns, until_ns;
};

static uint64_t hash_of(const char *id)
{
	return id ? table_hash(id, strlen(id)) | UINT64_C(1) << 32 : 0;
}

static int64_t end_ns_of(const struct request *request)
{
	return known(request->left_ns) ? request->left_ns : request->ended_ns;
}

static struct upstream_call *updated(struct upstream_call *call)
{
	const struct request *request = call->request;

	if (!request)
		return call;
	call->bytes = request->bytes;
	call->token_ns = known(request->transmitted_ns) ?
				 MIN(request->transmitted_ns, request->written_ns) :
				 request->written_ns;
	call->end_ns = end_ns_of(request);
	call->succeeded = known(request->written_ns) || request_ended_normally(request);
	return call;
}

static struct upstream_call *first_with_id(const struct forwarder *forwarder, const char *id)
{
	struct upstream_call *first = NULL;

	if (id)
		HASH_FIND_STR(forwarder->by_id, id, first);
	return first;
}

static void add_to_table(struct forwarder *forwarder, struct upstream_call *call)
{
	HASH_ADD_KEYPTR(hh, forwarder->by_id, call->response_id, strlen(call->response_id), call);
}

static void forget(struct forwarder *forwarder, struct upstream_call *call)
{
	struct upstream_call *first = first_with_id(forwarder, call->response_id);

	if (first == call) {
		/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
		HASH_DEL(forwarder->by_id, call);
		if (call->same_id) {
			call->same_id->claimants = call->claimants;
			add_to_table(forwarder, call->same_id);
		}
	} else if (first) {
		LL_DELETE2(first, call, same_id);
	}
	DL_DELETE(forwarder->unclaimed, call);
	forwarder->unclaimed_count--;
	if (call->request)
		call->request->call = NULL;
	free(call->response_id);
	free(call);
}

void forwarder_free(struct forwarder *forwarder)
{
	while (forwarder->unclaimed)
		forget(forwarder, forwarder->unclaimed);
	free(forwarder->side_calls);
}

void forwarder_open(struct forwarder *forwarder, struct request *request)
{
	forwarder->open_inbound += !request->is_client;
	if (!request->is_client || !request->front_end->serves || !forwarder->open_inbound)
		return;
	if (forwarder->unclaimed_count == MAX_UNCLAIMED_CALLS)
		forget(forwarder, forwarder->unclaimed);

	struct upstream_call *call = request->call = xzalloc(sizeof(*call));

	*call = (struct upstream_call){ request, request->exchange, request->front_end->pid,
					.start_ns = known(request->arrived_ns) ?
							    request->arrived_ns :
							    request->seen_ns,
					.header_hash = hash_of(request->header_id) };
	request->forwarding.is_call = true;
	DL_APPEND(forwarder->unclaimed, call);
	forwarder->unclaimed_count++;
}

void forwarder_identify(struct forwarder *forwarder, struct request *request)
{
	struct upstream_call *first = first_with_id(forwarder, request->response_id),
			     *call = request->call;

	if (!request->is_client && first)
		first->claimants++;
	if (!call || call->response_id || !request->response_id)
		return;
	call->response_id = xstrdup(request->response_id);
	if (first)
		LL_APPEND2(first, call, same_id);
	else
		add_to_table(forwarder, call);
}

void forwarder_close(struct forwarder *forwarder, struct request *request)
{
	forwarder->open_inbound -= !request->is_client;
	if (request->call)
		updated(request->call)->request = NULL;
}

void forwarder_release_older(struct forwarder *forwarder, int64_t time_ns)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misreads utlist's macros */
	while (forwarder->unclaimed && forwarder->unclaimed->start_ns < time_ns)
		forget(forwarder, forwarder->unclaimed);
}

void forwarder_take_side_call(struct forwarder *forwarder, const struct event *event)
{
	if (!forwarder->side_calls)
		forwarder->side_calls = xzalloc(MAX_SIDE_CALLS * sizeof(struct side_call));
	forwarder->side_calls[forwarder->side_call_count++ % MAX_SIDE_CALLS] =
		(struct side_call){ event->pid, event->stall.since_ns, event->time_ns };
}

static int64_t length_ns(struct side_call call)
{
	return call.until_ns - call.from_ns;
}

static struct side_call longest_within(const struct forwarder *forwarder, struct side_call span)
{
	struct side_call longest = {};

	for (int64_t i = forwarder->side_call_count;
	     i-- > MAX(forwarder->side_call_count - MAX_SIDE_CALLS, 0);) {
		struct side_call call = forwarder->side_calls[i % MAX_SIDE_CALLS];

		if (call.until_ns < span.from_ns)
			break;
		if (call.pid == span.pid && call.from_ns >= span.from_ns &&
		    call.until_ns <= span.until_ns && length_ns(call) > length_ns(longest))
			longest = call;
	}
	return longest;
}

/* After the longest call, the search goes on in the larger of the two spans beside it. */
static int64_t side_calls_ns(const struct forwarder *forwarder, struct side_call span)
{
	int64_t sum_ns = 0;

	for (int i = 0; i < MOST_SIDE_CALLS_IN_TURN; i++) {
		struct side_call call = longest_within(forwarder, span);

		if (!length_ns(call) || (i && length_ns(call) * SIDE_CALL_ONE_IN < length_ns(span)))
			break;
		sum_ns += length_ns(call);
		if (call.from_ns - span.from_ns > span.until_ns - call.until_ns)
			span.until_ns = call.from_ns;
		else
			span.from_ns = call.until_ns;
	}
	return sum_ns;
}

/* The search for one request's calls. */
struct search {
	struct forwarder *forwarder;
	const struct request *request, *open;
	uint64_t header_hash;
	int64_t from_ns, until_ns;   /* its calls began in this time */
	struct upstream_call *first; /* the oldest call that is looked at, or NULL */
};

static struct upstream_call *oldest_since(const struct forwarder *forwarder, int64_t from_ns)
{
	struct upstream_call *oldest = NULL;

	for (int looks = 0; oldest != forwarder->unclaimed && looks < MOST_LOOKS; looks++) {
		struct upstream_call *older = (oldest ?: forwarder->unclaimed)->prev;

		if (older->start_ns < from_ns)
			break;
		oldest = older;
	}
	return oldest;
}

static bool is_in_reach(const struct search *search, struct upstream_call *call)
{
	return updated(call)->pid == search->request->front_end->pid &&
	       call->start_ns >= search->from_ns && call->start_ns <= search->until_ns;
}

/* A request has a token only after its final call has had one. */
static bool could_be_final(const struct search *search, struct upstream_call *call)
{
	return is_in_reach(search, call) &&
	       (!known(search->request->written_ns) ||
		(known(call->token_ns) && call->token_ns <= search->until_ns));
}

/* The prefill call of a disaggregated request can have the same id, and has its token earlier. */
static struct upstream_call *find_by_reply_id(const struct search *search, bool *is_sure)
{
	struct upstream_call *first =
				     first_with_id(search->forwarder, search->request->response_id),
			     *best = NULL;

	for (struct upstream_call *call = first; call; call = call->same_id)
		if (could_be_final(search, call) && (!best || call->token_ns > best->token_ns))
			best = call;
	*is_sure = best && (first->claimants == 1 || !first->same_id);
	return best;
}

/* Lower is better. */
static int64_t distance_ns(const struct search *search, const struct upstream_call *call)
{
	if (known(search->request->written_ns))
		return call->token_ns - search->until_ns;
	return known(call->end_ns) && search->until_ns < INT64_MAX ?
		       llabs(call->end_ns - search->until_ns) :
		       INT64_MAX / 2 + (call->start_ns - search->from_ns);
}

/* The APIs' paths differ in their lengths, and a seeded hash would make a replay differ. */
static uint64_t bit_of_path(const struct request *request)
{
	return UINT64_C(1) << strlen(request->path ?: "") % 64;
}

/* Higher is better, and 0 rules the call out. */
static int likeness(const struct search *search, const struct upstream_call *call)
{
	const struct request *request = search->request;
	bool keeps_ids = search->forwarder->keeps_ids & bit_of_path(request);

	if (call->response_id && request->response_id &&
	    strlen(call->response_id) >= LEAST_UNIQUE_ID_BYTES &&
	    starts_with(request->response_id, call->response_id))
		return 3;
	if (keeps_ids && (known(request->written_ns) != call->succeeded ||
			  (request->response_id && call->response_id)))
		return 0;
	if (search->header_hash && search->header_hash == call->header_hash)
		return 3;
	return request->bytes == call->bytes ? 2 : 1;
}

/* Which of the other requests that have no final call yet count as rivals for a call. */
enum rivals { ALL_RIVALS, OF_SAME_SIZE, WITH_SAME_HEADER };

/* When the oldest rival came. INT64_MAX if there is none, and 0 if there are too many to tell. */
static int64_t rivals_since_ns(const struct search *search, enum rivals rivals)
{
	const struct request *request = search->request, *open = search->open;

	for (int looks = 0; open && looks < MOST_LOOKS; open = open->hh.next, looks++) {
		if (open == request || open->is_client || open->forwarding.final_call)
			continue;
		if (rivals == OF_SAME_SIZE ? open->bytes == request->bytes :
		    rivals == WITH_SAME_HEADER ?
					     !strcmp(open->header_id ?: "", request->header_id) :
					     true)
			return open->seen_ns;
	}
	return open ? 0 : INT64_MAX;
}

/* A proxy can end a request by itself, so one with no token need not have made any call. */
static bool ended_with_request(const struct search *search, const struct upstream_call *call)
{
	if (known(search->request->written_ns) || search->until_ns == INT64_MAX)
		return true;
	if (!known(call->end_ns))
		return false;
	if (known(search->request->left_ns))
		return llabs(call->end_ns - search->until_ns) <= CANCEL_NS;
	return call->end_ns <= search->until_ns &&
	       call->succeeded == request_ended_normally(search->request);
}

static struct upstream_call *find_by_likeness(const struct search *search, bool *is_sure)
{
	struct upstream_call *best = NULL;
	int64_t rivals_ns = search->first ? rivals_since_ns(search, ALL_RIVALS) : INT64_MAX;
	int most = 1, equals = 0;

	for (struct upstream_call *call = search->first; call; call = call->next) {
		int score = could_be_final(search, call) ? likeness(search, call) : 0;

		if (score < most ||
		    (score < 3 && call->start_ns >= rivals_ns && !ended_with_request(search, call)))
			continue;
		equals = score > most ? 1 : equals + 1;
		if (!best || score > most || distance_ns(search, call) < distance_ns(search, best))
			best = call;
		most = score;
	}
	*is_sure = most == 3 && equals == 1;
	return best;
}

/* Some clients give one X-Request-Id to all the requests of a session. */
static bool shares_id(const struct search *search, const struct upstream_call *call,
		      const struct upstream_call *final)
{
	if (call->response_id && final->response_id &&
	    !strcmp(call->response_id, final->response_id))
		return true;
	return call->header_hash && call->header_hash == final->header_hash &&
	       (call->header_hash != search->header_hash ||
		rivals_since_ns(search, WITH_SAME_HEADER) > call->start_ns);
}

static bool failed_before(const struct upstream_call *call, const struct upstream_call *final)
{
	return !call->succeeded && known(call->end_ns) &&
	       call->end_ns <= final->start_ns + LATE_PROBE_NS;
}

/* Claims the calls beside the final one, in order. Returns when the first of them all began. */
static int64_t claim_others(const struct search *search, const struct upstream_call *final,
			    struct forwarding *forwarding)
{
	int64_t first_ns = final->start_ns, free_ns = search->from_ns;
	size_t count = 0;

	for (struct upstream_call *call = search->first, *next; call; call = next) {
		next = call->next;
		if (call == final || !is_in_reach(search, call))
			continue;

		bool has_id = !forwarding->is_inferred && shares_id(search, call, final);
		bool is_retried = failed_before(call, final) && call->start_ns >= free_ns;
		/* A proxy that passes a client's X-Request-Id on does so in every attempt. */
		bool lacks_header = search->header_hash &&
				    search->header_hash == final->header_hash &&
				    search->header_hash != call->header_hash;

		if (!has_id && (!is_retried || call->bytes != final->bytes ||
				forwarding->retries_are_inferred || lacks_header))
			continue;
		if (!has_id)
			forwarding->retries_are_inferred =
				rivals_since_ns(search, OF_SAME_SIZE) <= final->start_ns;
		if (count < MAX_OTHER_CALLS)
			forwarding->other_calls[count++] = call->exchange;
		forwarding->attempts += failed_before(call, final);
		if (is_retried || (known(call->end_ns) && call->end_ns <= final->start_ns &&
				   call->start_ns >= free_ns)) {
			first_ns = MIN(first_ns, call->start_ns);
			free_ns = call->end_ns - LATE_PROBE_NS;
			forwarding->earlier_ns +=
				call->succeeded ? call->end_ns - call->start_ns : 0;
		}
		forget(search->forwarder, call);
	}
	return first_ns;
}

static void part_time(const struct search *search, const struct upstream_call *final,
		      int64_t first_call_ns, struct forwarding *forwarding)
{
	const struct request *request = search->request;
	int64_t arrived_ns = known(request->arrived_ns) ? request->arrived_ns : search->from_ns;
	int64_t received_ns =
		MIN(MAX(MAX(request->received_ns, 0) - MAX(request->held_back_ns, 0), arrived_ns),
		    first_call_ns);
	int64_t after_first_ns = MAX(final->start_ns - first_call_ns - forwarding->earlier_ns, 0);
	int64_t answered_ns = known(request->written_ns) ?
				      MIN(final->token_ns, request->written_ns) :
			      known(final->end_ns) ? MIN(final->end_ns, search->until_ns) :
						     end_ns_of(request);

	forwarding->upload_ns = MAX(received_ns - arrived_ns, 0);
	/* The pause before a retry counts with the attempt that failed. */
	forwarding->retry_ns = forwarding->attempts > 1 ? after_first_ns : 0;
	forwarding->side_calls_ns =
		side_calls_ns(search->forwarder,
			      (struct side_call){ final->pid, search->from_ns, first_call_ns });
	forwarding->own_ns = MAX(final->start_ns - received_ns - forwarding->side_calls_ns -
					 forwarding->retry_ns - forwarding->earlier_ns,
				 0);
	forwarding->upstream_ns =
		known(answered_ns) ? MAX(answered_ns - final->start_ns, 0) : UNKNOWN;
	forwarding->reply_ns =
		known(request->written_ns) ? request->written_ns - answered_ns : UNKNOWN;
}

void forwarder_link(struct forwarder *forwarder, struct request *request,
		    const struct request *open)
{
	struct forwarding *forwarding = &request->forwarding;
	int64_t end_ns = known(request->written_ns) ? request->written_ns : end_ns_of(request);

	if (!forwarder->unclaimed || request->is_client || forwarding->final_call)
		return;

	struct search search = { forwarder,
				 request,
				 open,
				 hash_of(request->header_id),
				 known(request->first_read_ns) ? request->first_read_ns :
								 request->seen_ns,
				 known(end_ns) ? end_ns + LATE_PROBE_NS : INT64_MAX };
	bool is_sure;

	search.first = oldest_since(forwarder, search.from_ns);

	struct upstream_call *final =
		find_by_reply_id(&search, &is_sure) ?: find_by_likeness(&search, &is_sure);

	if (!final)
		return;
	if (final->response_id && request->response_id &&
	    !strcmp(final->response_id, request->response_id))
		forwarder->keeps_ids |= bit_of_path(request);
	*forwarding =
		(struct forwarding){ final->exchange, .attempts = 1, .is_inferred = !is_sure };
	part_time(&search, final, claim_others(&search, final, forwarding), forwarding);
	if (final->request)
		final->request->forwarding.was_passed_on = true;
	forget(forwarder, final);
}
