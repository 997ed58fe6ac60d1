/* Names the peers of waits for other services, and merges the waits. */
#include "wire/outbound.h"

#include <string.h>
#include <sys/socket.h>

#include "base/text.h"
#include "wire/peer.h"

#define MAX_GAP_NS (2 * NS_PER_MS)
/* An event does not say where in its span the waiting was, so merging must not make a long one. */
#define MAX_MERGED_NS (20 * NS_PER_MS)
#define MIN_WAIT_NS (500 * NS_PER_US)

/* Returns false for the sockets of Ray's daemons, which some engines run their own workers on. */
static bool name_unix_peer(char to[PEER_BYTES], const struct service_peer *service)
{
	char path[sizeof(service->path) + 1];
	size_t bytes = MIN(service->path_bytes, sizeof(service->path));

	text_copy(path, sizeof(path), service->path, bytes);
	if (bytes && !*path)
		*path = '@'; /* an abstract name */
	bytes = strlen(path);
	if (bytes >= PEER_BYTES)
		memset(path + bytes - (PEER_BYTES - 1), '.', 3);
	text_for_terminal(to, PEER_BYTES, path + bytes - MIN(bytes, PEER_BYTES - 1));
	return !strstr(path, "/sockets/raylet") && !strstr(path, "/sockets/plasma_store");
}

static void send_wait(struct outbound *outbound, struct merging_wait *wait)
{
	wait->event.service_wait.peer = wait->peer;
	if (wait->event.kind && wait->event.service_wait.waited_ns >= MIN_WAIT_NS)
		event_send(&outbound->sink, &wait->event);
	wait->event.kind = 0;
}

static bool can_merge(const struct merging_wait *earlier, const struct merging_wait *later)
{
	const struct event *a = &earlier->event, *b = &later->event;

	return a->kind && a->service_wait.thread == b->service_wait.thread &&
	       a->service_wait.waiter == b->service_wait.waiter &&
	       b->service_wait.since_ns >= a->time_ns &&
	       b->service_wait.since_ns - a->time_ns <= MAX_GAP_NS &&
	       b->time_ns - a->service_wait.since_ns <= MAX_MERGED_NS &&
	       !strcmp(earlier->peer, later->peer);
}

static void merge(struct outbound *outbound, const struct merging_wait *wait)
{
	struct merging_wait *spare = outbound->merging;

	for (struct merging_wait *each = spare; each < outbound->merging + MAX_MERGING_WAITS;
	     each++) {
		if (can_merge(each, wait)) {
			each->event.time_ns = wait->event.time_ns;
			each->event.service_wait.waited_ns += wait->event.service_wait.waited_ns;
			each->event.service_wait.calls += wait->event.service_wait.calls;
			return;
		}
		if (spare->event.kind &&
		    (!each->event.kind || each->event.time_ns < spare->event.time_ns))
			spare = each;
	}
	send_wait(outbound, spare);
	*spare = *wait;
}

void outbound_take(struct outbound *outbound, const struct socket_record *record, const char *data)
{
	struct merging_wait wait = { { EVENT_SERVICE_WAIT, (int64_t)record->time_ns,
				       .pid = record->pid } };
	struct service_wait_record seen;

	memcpy(&seen, data, sizeof(seen));
	wait.event.service_wait = (typeof(wait.event.service_wait)){
		.since_ns = (int64_t)record->sent_ns,
		.waited_ns = (int64_t)MIN(seen.waited_ns, record->time_ns - record->sent_ns),
		.calls = seen.calls,
		.waiter = seen.role == ROLE_STEPS ? WAITER_ENGINE :
			  seen.is_sleep		  ? WAITER_EVENT_LOOP :
						    WAITER_REQUEST,
		.thread = record->thread,
		.rank = seen.rank < 0 ? UNKNOWN : seen.rank,
	};
	if (seen.service.peer.family != AF_UNIX)
		peer_describe(wait.peer, sizeof(wait.peer), seen.service.peer);
	else if (!name_unix_peer(wait.peer, &seen.service))
		return;
	if (*wait.peer && record->sent_ns < record->time_ns)
		merge(outbound, &wait);
}

void outbound_flush(struct outbound *outbound, int64_t now_ns)
{
	/* Waiting until no later wait could fit would hold an event past the merger's watermark. */
	for (size_t i = 0; i < MAX_MERGING_WAITS; i++)
		if (now_ns - outbound->merging[i].event.time_ns > MAX_GAP_NS)
			send_wait(outbound, &outbound->merging[i]);
}
