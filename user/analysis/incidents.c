/* Keeps each second's longest wait and slow requests, and joins the bad seconds. */
#include "analysis/incidents.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/statistics.h"
#include "base/text.h"
#include "diagnose/blame.h"

#define LEAST_EXCESS_US 250000
#define USUAL_TIMES 4
#define MAX_SLOTS 8192 /* for each server */
#define WINDOWS_WANTED 30
#define LEAST_WINDOWS 5
#define MAX_WINDOW_NS (10 * NS_PER_S)

/* The requests of one slot that waited LEAST_EXCESS_US or more. */
struct slow_requests {
	int64_t from_ns, until_ns, count, without_token;
	float cost_us[CAUSES];
	enum cause worst_cause;
	char worst_id[RECORD_ID_BYTES];
};

/* The requests that came in one second, or in a long run in several. */
struct slot {
	int64_t index, longest_us;
	struct slow_requests *slow; /* or NULL */
};

static bool is_same_text(const char *one, const char *other)
{
	return !strcmp(one ?: "", other ?: "");
}

static struct incident_server *server_of(struct incidents *incidents, const struct run *run)
{
	/* A pod's container gets a new id when it restarts. */
	const char *container = run->pod ?: run->container;

	FOR_EACH_ITEM (struct incident_server *const, each, &incidents->servers)
		if ((*each)->port == run->port && is_same_text((*each)->host, run->host) &&
		    is_same_text((*each)->container, container))
			return *each;
	if (ITEM_COUNT(void *, &incidents->servers) == MAX_INCIDENT_SERVERS)
		return NULL;

	struct incident_server *server = xzalloc(sizeof(*server));

	*server = (struct incident_server){ xstrdup(run->host), xstrdup(container), run->port,
					    .slot_ns = NS_PER_S };
	buffer_append(&incidents->servers, &server, sizeof(void *));
	return server;
}

/* Takes over the other's slow requests. */
static void merge_slot(struct slot *slot, struct slot other)
{
	struct slow_requests *slow = slot->slow, *more = other.slow;

	if (slow && more) {
		slow->from_ns = MIN(slow->from_ns, more->from_ns);
		slow->until_ns = MAX(slow->until_ns, more->until_ns);
		slow->count += more->count;
		slow->without_token += more->without_token;
		for (enum cause cause = 0; cause < CAUSES; cause++)
			slow->cost_us[cause] += more->cost_us[cause];
		if (other.longest_us > slot->longest_us) {
			slow->worst_cause = more->worst_cause;
			memcpy(slow->worst_id, more->worst_id, RECORD_ID_BYTES);
		}
		free(more);
	}
	slot->slow = slow ?: more;
	slot->longest_us = MAX(slot->longest_us, other.longest_us);
}

static void widen_slots(struct incident_server *server)
{
	struct slot *slots = (struct slot *)server->slots.data;
	size_t kept = 0;

	server->slot_ns *= 2;
	FOR_EACH_ITEM (struct slot, slot, &server->slots) {
		slot->index /= 2;
		if (kept && slots[kept - 1].index == slot->index)
			merge_slot(&slots[kept - 1], *slot);
		else
			slots[kept++] = *slot;
	}
	server->slots.size = kept * sizeof(*slots);
}

static struct slot *slot_at(struct incident_server *server, int64_t time_ns)
{
	while (ITEM_COUNT(struct slot, &server->slots) == MAX_SLOTS)
		widen_slots(server);

	struct slot new = { time_ns / server->slot_ns }, *slots = (struct slot *)server->slots.data;
	size_t count = ITEM_COUNT(new, &server->slots), at = count;

	while (at && slots[at - 1].index > new.index)
		at--;
	if (at && slots[at - 1].index == new.index)
		return &slots[at - 1];
	buffer_append(&server->slots, &new, sizeof(new));
	slots = (struct slot *)server->slots.data;
	memmove(slots + at + 1, slots + at, (count - at) * sizeof(new));
	slots[at] = new;
	return &slots[at];
}

void incidents_add(struct incidents *incidents, const struct record *record, const struct run *run)
{
	const int64_t *number = record->number;
	int64_t start_ns = number[F_START_TIME], whole_us = MAX(number[F_TTFT], number[F_WAITED]);
	struct incident_server *server =
		start_ns >= 0 && whole_us >= 0 ? server_of(incidents, run) : NULL;

	if (!server)
		return;

	struct slot one = { .longest_us =
				    whole_us - (record->blame ? 0 : MAX(number[F_PREFILL], 0)) };

	server->is_selective |= run->is_selective;
	if (one.longest_us >= LEAST_EXCESS_US) {
		one.slow = xzalloc(sizeof(*one.slow));
		*one.slow = (struct slow_requests){ start_ns, start_ns + whole_us * NS_PER_US, 1,
						    !known(number[F_TTFT]),
						    .worst_cause = record_cause(record) };
		if (record->blame)
			one.slow->cost_us[record->blame->cause] =
				(float)record->blame->ns / NS_PER_US;
		text_copy(one.slow->worst_id, RECORD_ID_BYTES, record->text[F_ID],
			  strlen(record->text[F_ID]));
	}
	merge_slot(slot_at(server, start_ns), one);
}

/* In slots. Only the time in which requests came counts. */
static int64_t window_of(const struct incident_server *server)
{
	int64_t slots = (int64_t)ITEM_COUNT(struct slot, &server->slots);

	return MAX(MIN(slots / WINDOWS_WANTED, MAX_WINDOW_NS / server->slot_ns), 1);
}

static int64_t find_usual_us(const struct incident_server *server)
{
	int64_t window = window_of(server), current = UNKNOWN;
	struct buffer longest = {};

	FOR_EACH_ITEM (const struct slot, slot, &server->slots) {
		if (!longest.size || slot->index / window != current)
			buffer_append(&longest, &slot->longest_us, sizeof(int64_t));
		current = slot->index / window;

		int64_t *last = (int64_t *)(longest.data + longest.size) - 1;

		*last = MAX(*last, slot->longest_us);
	}
	sort_values(&longest);

	int64_t usual_us = ITEM_COUNT(int64_t, &longest) < LEAST_WINDOWS ?
				   UNKNOWN :
				   percentile_of(&longest, server->is_selective ? 10 : 50);

	buffer_free(&longest);
	return usual_us;
}

static bool is_bad(const struct incident_server *server, const struct slot *slot)
{
	return slot->slow && known(server->usual_us) &&
	       slot->longest_us >=
		       MAX(USUAL_TIMES * server->usual_us, server->usual_us + LEAST_EXCESS_US);
}

/* Makes an incident of the bad slots from `first` up to `end`. */
static struct incident sum_up(const struct incident_server *server, const struct slot *first,
			      const struct slot *end)
{
	struct incident incident = { server, first->slow->from_ns };
	const struct slot *worst = first;
	float cost_us[CAUSES] = {};

	for (const struct slot *slot = first; slot < end; slot++) {
		if (!is_bad(server, slot))
			continue;
		incident.until_ns = MAX(incident.until_ns, slot->slow->until_ns);
		incident.requests += slot->slow->count;
		incident.without_token += slot->slow->without_token;
		incident.longest_us = MAX(incident.longest_us, slot->longest_us);
		for (enum cause cause = 0; cause < CAUSES; cause++)
			cost_us[cause] += slot->slow->cost_us[cause];
	}
	for (enum cause cause = 0; cause < CAUSES; cause++)
		incident.cause = cost_us[cause] > cost_us[incident.cause] ? cause : incident.cause;
	/* The request to explain is the slowest that has this cause, if one is known. */
	for (const struct slot *slot = first; slot < end; slot++) {
		int order = !is_bad(server, slot) ?
				    -1 :
				    (slot->slow->worst_cause == incident.cause) -
					    (worst->slow->worst_cause == incident.cause);

		if (order > 0 || (!order && slot->longest_us > worst->longest_us))
			worst = slot;
	}
	memcpy(incident.worst_id, worst->slow->worst_id, RECORD_ID_BYTES);
	return incident;
}

static void find_incidents(struct incidents *incidents, const struct incident_server *server)
{
	const struct slot *slot = (const struct slot *)server->slots.data,
			  *end = slot + ITEM_COUNT(struct slot, &server->slots);
	int64_t gap_ns = 2 * window_of(server) * server->slot_ns;

	while (slot < end) {
		const struct slot *first = slot++;

		if (!is_bad(server, first))
			continue;
		for (int64_t until_ns = first->slow->until_ns;
		     slot < end && slot->index * server->slot_ns <= until_ns + gap_ns; slot++)
			if (is_bad(server, slot))
				until_ns = MAX(until_ns, slot->slow->until_ns);

		struct incident incident = sum_up(server, first, slot);

		buffer_append(&incidents->all, &incident, sizeof(incident));
	}
}

static int earliest_first(const void *a, const void *b)
{
	return ascending(&((const struct incident *)a)->from_ns,
			 &((const struct incident *)b)->from_ns);
}

void incidents_finish(struct incidents *incidents)
{
	FOR_EACH_ITEM (struct incident_server *const, server, &incidents->servers) {
		(*server)->usual_us = find_usual_us(*server);
		find_incidents(incidents, *server);
	}
	if (incidents->all.size)
		qsort(incidents->all.data, ITEM_COUNT(struct incident, &incidents->all),
		      sizeof(struct incident), earliest_first);
}

void incidents_free(struct incidents *incidents)
{
	FOR_EACH_ITEM (struct incident_server *const, server, &incidents->servers) {
		FOR_EACH_ITEM (const struct slot, slot, &(*server)->slots)
			free(slot->slow);
		buffer_free(&(*server)->slots);
		free((*server)->host);
		free((*server)->container);
		free(*server);
	}
	buffer_free(&incidents->servers);
	buffer_free(&incidents->all);
}
