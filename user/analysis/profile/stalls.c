/* Chooses the span of each request's stall, and keeps the stalls until their samples are searched.
 */
#include "analysis/profile/stalls.h"

#include <stdlib.h>

#include "analysis/waterfall.h"
#include "diagnose/blame.h"

/* A request with no cause gets a stack only for a part as long as a cause would have to be. */
#define LEAST_UNEXPLAINED_US 100000

static int64_t start_of(const struct record *record, const struct stretch *stretch)
{
	return record->start_ns + stretch->from_us * NS_PER_US;
}

static bool has_span(const struct blame *blame)
{
	return blame && known(blame->from_ns) && blame->until_ns > blame->from_ns;
}

/* A request that only queued behind a stall has no stretch that overlaps it. */
static const struct stretch *stretch_of(const struct record *record,
					const struct stretch *stretches, size_t count)
{
	const struct blame *blame = record->blame;
	unsigned int workers = blame ? cause_held_by(blame->cause) : BY_FRONT_END | BY_ENGINE;
	const struct stretch *best = NULL;
	int64_t best_ns = 0;

	for (const struct stretch *stretch = stretches; stretch < stretches + count; stretch++) {
		int64_t from_ns = start_of(record, stretch);
		int64_t ns = has_span(blame) ?
				     overlap_ns(from_ns, from_ns + stretch->length_us * NS_PER_US,
						blame->from_ns, blame->until_ns) :
				     0;

		if (!(spans_workers(stretch->field) & workers) ||
		    (best &&
		     (ns != best_ns ? ns < best_ns : stretch->length_us <= best->length_us)))
			continue;
		best = stretch;
		best_ns = ns;
	}
	return best && (blame || best->length_us >= LEAST_UNEXPLAINED_US) ? best : NULL;
}

static void stall_free(struct stall *stall)
{
	free(stall->request);
	spans_forget(&stall->processes, UNKNOWN, INT64_MAX);
}

/* Returns room for the stall of a request that waited that long, or NULL. */
static struct stall *make_room(struct stall_list *stalls, int64_t wait_us)
{
	struct stall *fastest = (struct stall *)stalls->all.data;

	if (ITEM_COUNT(struct stall, &stalls->all) < MAX_STALLS) {
		buffer_append(&stalls->all, &(struct stall){}, sizeof(struct stall));
		return (struct stall *)(stalls->all.data + stalls->all.size) - 1;
	}
	FOR_EACH_ITEM (struct stall, stall, &stalls->all)
		fastest = stall->wait_us < fastest->wait_us ? stall : fastest;
	if (fastest->wait_us >= wait_us)
		return NULL;
	stall_free(fastest);
	return fastest;
}

void stall_list_add(struct stall_list *stalls, int64_t server, const struct record *record)
{
	struct stretch stretches[MAX_STRETCHES];
	int64_t wait_us = record_wait_us(record);
	size_t count = wait_us < MAX_WAIT_US ? waterfall_of(record, stretches) : 0;
	const struct stretch *stretch = stretch_of(record, stretches, count);
	struct stall *stall = stretch ? make_room(stalls, wait_us) : NULL;

	if (!stall)
		return;
	*stall = (struct stall){ xstrdup(record->text[F_ID]), wait_us, stretch->field, server,
				 record->start_ns };
	stall->from_ns =
		has_span(record->blame) ? record->blame->from_ns : start_of(record, stretch);
	stall->until_ns = has_span(record->blame) ? record->blame->until_ns :
						    stall->from_ns + stretch->length_us * NS_PER_US;
	spans_add_part(&stall->processes, server, record, stall->part, stall->from_ns,
		       stall->until_ns);
}

bool stall_waits_for(const struct stall *stall, const struct actor *actor)
{
	return spans_open(&stall->processes, actor, stall->from_ns, &(int64_t){ 0 }) !=
	       1U << PLACE_OTHER;
}

void stall_list_settle(struct stall_list *stalls, int64_t server, int64_t time_ns)
{
	FOR_EACH_ITEM (struct stall, stall, &stalls->all)
		stall->is_settled |=
			stall->from_ns <= time_ns && (!known(server) || stall->server == server);
}

void stall_list_free(struct stall_list *stalls)
{
	FOR_EACH_ITEM (struct stall, stall, &stalls->all)
		stall_free(stall);
	buffer_free(&stalls->all);
}
