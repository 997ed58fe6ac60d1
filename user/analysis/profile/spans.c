/* Keeps the spans of time in which requests waited for each process. */
#include "analysis/profile/spans.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/waterfall.h"
#include "base/buffer.h"
#include "base/table.h"
#include "engine/engine.h"

#define MAX_SPANS (1024 * 1024)
#define MAX_SCOPES 16384

/* The processes that a span was waiting for. */
enum party {
	PARTY_PROCESS,	    /* the process that read the request */
	PARTY_RELAY,	    /* the processes that every output passes through */
	PARTY_RANK,	    /* the engine's processes of one rank, which may be UNKNOWN */
	PARTY_ENGINE,	    /* the engine's processes whose rank is not known */
	PARTY_PLAIN_HELPER, /* a plain HTTP server's processes that read no requests */
	PARTY_SERVER,	    /* no process: its first place has each request, to the last token */
};

struct span {
	int64_t from_ns, to_ns;
};

struct scope {
	UT_hash_handle hh;
	struct scope_key {
		int64_t server, party, id;
	} key;
	struct buffer places[PLACE_OTHER]; /* struct span: sorted, and not overlapping */
};

static enum field profiled_fields[PLACE_OTHER];
static unsigned int place_workers[PLACE_OTHER];
const enum field *const place_fields = profiled_fields;

static __attribute__((constructor)) void list_places(void)
{
	size_t place = 0;

	for (const struct ttft_part *part = ttft_parts; part < ttft_parts + SPLIT_ROWS; part++) {
		if (!part->workers)
			continue;
		profiled_fields[place] = part->field;
		place_workers[place++] = part->workers;
	}
}

static struct scope *find(const struct spans *spans, int64_t server, enum party party, int64_t id)
{
	struct scope_key key = { server, party, id };
	struct scope *scope;

	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it hashes bytes */
	HASH_FIND(hh, spans->scopes, &key, sizeof(key), scope);
	return scope;
}

/* The index of the first span that ends after that time. */
static size_t first_after(const struct buffer *list, int64_t time_ns)
{
	size_t low = 0, high = ITEM_COUNT(struct span, list);

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (((const struct span *)list->data)[middle].to_ns <= time_ns)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void add(struct spans *spans, struct scope_key key, size_t place, struct span span)
{
	struct scope *scope = find(spans, key.server, key.party, key.id);

	if (!scope) {
		scope = xzalloc(sizeof(*scope));
		scope->key = key;
		HASH_ADD(hh, spans->scopes, key, sizeof(key), scope);
	}

	struct buffer *list = &scope->places[place];

	buffer_reserve(list, sizeof(span));

	struct span *all = (struct span *)list->data;
	size_t count = ITEM_COUNT(struct span, list), first = first_after(list, span.from_ns);
	size_t past = first;

	for (; past < count && all[past].from_ns <= span.to_ns; past++)
		span = (struct span){ MIN(span.from_ns, all[past].from_ns),
				      MAX(span.to_ns, all[past].to_ns) };
	memmove(all + first + 1, all + past, (count - past) * sizeof(span));
	all[first] = span;
	list->size = (first + 1 + count - past) * sizeof(span);
	spans->count += first + 1 - past;
}

static void add_stretch(struct spans *spans, int64_t server, const struct record *record,
			size_t place, struct span span)
{
	const struct engine *engine = engine_named(record->text[F_ENGINE]);
	unsigned int workers = place_workers[place];

	/* An engine that ttft reads only through its calls runs in the front end's process. */
	if (workers & BY_FRONT_END ||
	    engine_or_default(record->text[F_ENGINE])->traits.job_source == FROM_UPROBES)
		add(spans, (struct scope_key){ server, PARTY_PROCESS, record->number[F_PID] },
		    place, span);
	if (workers & BY_RELAY)
		add(spans, (struct scope_key){ server, PARTY_RELAY }, place, span);
	if (!(workers & BY_ENGINE))
		return;
	if (!engine)
		add(spans, (struct scope_key){ server, PARTY_PLAIN_HELPER }, place, span);
	add(spans, (struct scope_key){ server, PARTY_RANK, record->number[F_DP_RANK] }, place,
	    span);
	add(spans, (struct scope_key){ server, PARTY_ENGINE }, place, span);
}

static size_t place_of(enum field part)
{
	size_t place = 0;

	while (place < PLACE_OTHER && place_fields[place] != part)
		place++;
	return place;
}

unsigned int spans_workers(enum field part)
{
	return place_of(part) < PLACE_OTHER ? place_workers[place_of(part)] : BY_NONE;
}

void spans_add_part(struct spans *spans, int64_t server, const struct record *record,
		    enum field part, int64_t from_ns, int64_t to_ns)
{
	if (place_of(part) < PLACE_OTHER)
		add_stretch(spans, server, record, place_of(part), (struct span){ from_ns, to_ns });
}

void spans_add(struct spans *spans, int64_t server, const struct record *record)
{
	struct stretch stretches[MAX_STRETCHES];
	size_t count = record_wait_us(record) < MAX_WAIT_US ? waterfall_of(record, stretches) : 0;

	for (const struct stretch *stretch = stretches; stretch < stretches + count; stretch++) {
		int64_t from_ns = record->start_ns + stretch->from_us * NS_PER_US;

		spans_add_part(spans, server, record, stretch->field, from_ns,
			       from_ns + stretch->length_us * NS_PER_US);
	}
}

void spans_add_request(struct spans *spans, int64_t server, const struct record *record)
{
	int64_t length_us = MAX(record->number[F_TOTAL], record_wait_us(record));

	if (length_us > 0 && length_us < MAX_WAIT_US)
		add(spans, (struct scope_key){ server, PARTY_SERVER }, 0,
		    (struct span){ record->start_ns, record->start_ns + length_us * NS_PER_US });
}

int64_t spans_quiet_ns(const struct spans *spans, int64_t server, int64_t from_ns, int64_t to_ns)
{
	const struct scope *scope = find(spans, server, PARTY_SERVER, 0);
	const struct buffer *list = scope ? &scope->places[0] : &(struct buffer){};
	const struct span *all = (const struct span *)list->data;
	int64_t quiet_ns = to_ns - from_ns;

	for (size_t i = first_after(list, from_ns);
	     i < ITEM_COUNT(struct span, list) && all[i].from_ns < to_ns; i++)
		quiet_ns -= MIN(all[i].to_ns, to_ns) - MAX(all[i].from_ns, from_ns);
	return quiet_ns;
}

static unsigned int open_in(const struct scope *scope, int64_t time_ns, int64_t *until_ns)
{
	unsigned int open = 0;

	for (size_t place = 0; scope && place < PLACE_OTHER; place++) {
		const struct buffer *list = &scope->places[place];
		size_t index = first_after(list, time_ns);

		if (index == ITEM_COUNT(struct span, list))
			continue;

		const struct span *span = (const struct span *)list->data + index;
		bool is_open = span->from_ns <= time_ns;

		open |= (unsigned int)is_open << place;
		*until_ns = MIN(*until_ns, is_open ? span->to_ns : span->from_ns);
	}
	return open;
}

unsigned int spans_open(const struct spans *spans, const struct actor *actor, int64_t time_ns,
			int64_t *until_ns)
{
	int64_t server = actor->server;
	const struct scope *scopes[3] = { find(spans, server, PARTY_PROCESS, actor->pid) };
	unsigned int open = 0;

	if (actor->duty == DUTY_RELAY) {
		scopes[1] = find(spans, server, PARTY_RELAY, 0);
	} else if (actor->duty == DUTY_ENGINE && known(actor->rank)) {
		scopes[1] = find(spans, server, PARTY_RANK, actor->rank);
		scopes[2] = find(spans, server, PARTY_RANK, UNKNOWN);
	} else if (actor->duty == DUTY_ENGINE) {
		scopes[1] = find(spans, server, PARTY_ENGINE, 0);
	} else if (!scopes[0]) {
		scopes[1] = find(spans, server, PARTY_PLAIN_HELPER, 0);
	}
	for (size_t i = 0; i < ARRAY_SIZE(scopes); i++)
		open |= open_in(scopes[i], time_ns, until_ns);
	return open ?: 1U << PLACE_OTHER;
}

void spans_forget(struct spans *spans, int64_t server, int64_t time_ns)
{
	struct scope *scope, *next;

	HASH_ITER(hh, spans->scopes, scope, next)
	{
		size_t left = 0;

		if (known(server) && scope->key.server != server)
			continue;
		for (struct buffer *list = scope->places; list < scope->places + PLACE_OTHER;
		     list++) {
			size_t count = first_after(list, time_ns);

			if (count)
				buffer_drop_front(list, count * sizeof(struct span));
			if (!list->size)
				buffer_free(list);
			spans->count -= count;
			left += list->size;
		}
		if (!left) {
			HASH_DEL(spans->scopes, scope);
			free(scope);
		}
	}
}

bool spans_are_full(const struct spans *spans)
{
	return spans->count >= MAX_SPANS || HASH_COUNT(spans->scopes) >= MAX_SCOPES;
}
