/* Scouts each source's events, and annotates its records. */
#include "analysis/hops.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/hops/fleet.h"
#include "analysis/hops/join.h"
#include "analysis/hops/link.h"
#include "diagnose/measure/hops.h"

/* How many seconds of each replica's load are remembered. */
#define MOST_SECONDS (1 << 20)
#define MOST_LIVE_SECONDS 4096

struct hops *hops_new(bool is_live)
{
	struct hops *hops = xzalloc(sizeof(*hops));

	hops->is_live = is_live;
	hops->oldest = 1;
	return hops;
}

void hops_free(struct hops *hops)
{
	if (!hops)
		return;
	hop_table_free(hops);
	FOR_EACH_ITEM (struct hop_source *const, source, &hops->sources)
		source_free(*source);
	buffer_free(&hops->sources);
	buffer_free(&hops->fresh);
	buffer_free(&hops->leftovers);
	free(hops);
}

void hops_want(struct hops *hops, const char *id)
{
	hops->wanted_id = id;
}

struct hop_source *hops_add_source(struct hops *hops)
{
	struct hop_source *source = xzalloc(sizeof(*source));

	*source = (struct hop_source){ hops, ITEM_COUNT(void *, &hops->sources), .pid = UNKNOWN,
				       .port = UNKNOWN, .wall_offset_ns = UNKNOWN };
	buffer_append(&hops->sources, &source, sizeof(void *));
	hops->running_sources++;
	return source;
}

/* Of a source that ended long ago, only its description is kept. */
void hops_end_source(struct hop_source *source)
{
	struct hops *hops = source->hops;
	size_t ended = ITEM_COUNT(void *, &hops->sources) - --hops->running_sources;

	source->has_ended = true;
	FOR_EACH_ITEM (struct hop_source *const, each, &hops->sources) {
		if (!(*each)->has_ended || ended-- <= MAX_ENDED_SOURCES)
			continue;
		(*each)->has_rested = true;
		load_free(&(*each)->load);
		buffer_free(&(*each)->tally.samples);
	}
}

size_t hops_running_sources(const struct hop_source *source)
{
	return source->hops->running_sources;
}

static bool take_scouted(void *context, const struct record *record, const struct run *run)
{
	struct hop_source *source = context;
	struct hop *hop = hop_add(source, record);

	source->port = run->port;
	source_take_record(source, record);
	hop->is_wanted = source->hops->wanted_id && record_has_id(record, source->hops->wanted_id);
	if (!hop->keys[KEY_END])
		fleet_index(hop);
	return true;
}

static void skip_diagnosis(void *state, struct record *record)
{
	(void)state;
	(void)record;
}

struct timeline *hops_new_scout(struct hop_source *source)
{
	return timeline_new(take_scouted, source,
			    (struct timeline_stages){ .diagnose = skip_diagnosis, .free = free });
}

/* Stalls, stacks, the GPU and the engine's prompts bear only on a request's cause. */
static bool is_for_scout(enum event_kind kind)
{
	return (kind <= EVENT_OUTPUT && kind != EVENT_LIMIT) || kind == EVENT_SIDE_CALL ||
	       kind == EVENT_CHILD_LISTENS || kind == EVENT_CHILD_EXITED;
}

static void note_load(struct hop_source *source, const struct timeline *scout, int64_t time_ns)
{
	if (source->engine && known(source->wall_offset_ns) &&
	    time_ns + source->wall_offset_ns > 0 && (known(source->port) || source->requests))
		load_note_open(&source->load, (time_ns + source->wall_offset_ns) / NS_PER_US,
			       timeline_open_count(scout),
			       source->hops->is_live ? MOST_LIVE_SECONDS : MOST_SECONDS);
}

void hops_scout(struct hop_source *source, struct timeline *scout, const struct event *event)
{
	if (!is_for_scout(event->kind))
		return;
	timeline_take(scout, event);
	switch (event->kind) {
	case EVENT_RUN:
	case EVENT_SERVER:
		source_describe(source, timeline_run(scout));
		break;
	case EVENT_CLOCK:
		source->wall_offset_ns = event->clock.wall_offset_ns;
		break;
	case EVENT_STEP:
		load_take_step(&source->load, event);
		break;
	case EVENT_WATERMARK:
	case EVENT_REQUEST:
		note_load(source, scout, event->time_ns);
		break;
	default:
		break;
	}
}

void hops_rest(struct hop_source *source, struct timeline *scout)
{
	timeline_finish(scout);
	load_free(&source->load);
	source->has_rested = true;
}

void hops_link(struct hops *hops, int64_t now_ns, bool is_last)
{
	link_fresh(hops, now_ns, is_last);
	FOR_EACH_ITEM (const hop_ref, ref, &hops->fresh)
		if (hop_at(hops, *ref))
			fleet_guess_parent(hop_at(hops, *ref));
	hops->fresh.size = 0;
}

static void name_caller(struct annotation *to, const struct hop *hop)
{
	const struct hop *owner = HOP_OF(hop, owner), *caller = owner ?: HOP_OF(hop, caller);
	bool is_inferred = !owner		     ? hop->link_is_inferred :
			   owner->final == hop->self ? owner->final_is_inferred :
						       owner->retries_are_inferred;

	if (!caller)
		return;
	hop_id(to->caller_id, caller);
	to->own.text[F_CALLER_ID] = to->caller_id;
	to->own.text[F_LINK] = is_inferred ? "inferred" : "exact";
}

/* A gateway calls the replicas with a key of its own, so the outermost tenant is the true one. */
static void inherit_tenant(struct record *record, const struct hop *hop)
{
	for (size_t depth = 0; depth < MAX_PATH_HOPS && (hop = hop_outside(hop)); depth++)
		record->text[F_TENANT] = hop_text(hop, TEXT_TENANT) ?: record->text[F_TENANT];
}

static void blame_proxies(struct record *record, const struct hop *const *hops, size_t count,
			  struct blame *storage)
{
	char name[SOURCE_NAME_BYTES];

	for (size_t i = 0; i < count; i++) {
		const struct hop *hop = hops[i];
		struct proxy_times times = { name,
					     hop_us(hop, HOP_PROXY_OWN),
					     hop_us(hop, HOP_PROXY_CALLS),
					     hop_us(hop, HOP_PROXY_RETRY),
					     hop->is_streamed ? hop_us(hop, HOP_PROXY_REPLY) :
								UNKNOWN,
					     hop->attempts };

		if (!hop->final || !proxy_may_be_to_blame(&times))
			continue;
		source_name(name, hop->source);
		blame_proxy(record, &times, storage);
	}
}

const struct record *hops_annotate(struct hop_source *source, const struct record *record,
				   struct annotation *to)
{
	struct hop *hop = hop_find(source, record->exchange);
	struct hop_path *path = &to->path;
	struct record *own = &to->own;

	if (!(hop && hop->is_scouted) && !record->forwarding.is_call)
		return record;
	*own = *record;
	own->is_counted_elsewhere = true;
	if (!hop || !hop->is_scouted)
		return own;
	path_find(path, hop);
	own->path = path;
	own->is_counted_elsewhere = !path_is_counted_here(path);
	if (source->hops->is_live) {
		hop->was_counted = !own->is_counted_elsewhere;
		hop->was_left_out = path->is_aside && !HOP_OF(HOP_OF(hop, caller), owner);
	}
	name_caller(to, hop);
	inherit_tenant(own, hop);
	fleet_diagnose(own, hop, &to->own_blame);
	if (!own->is_counted_elsewhere && join_hops(&to->joined, own, path)) {
		own->joined = &to->joined;
		blame_proxies(&to->joined, path->hops, path->count, &to->joined_blame);
	}
	blame_proxies(own, &path->own, 1, &to->own_blame);
	return own;
}
