/* Links hops by their ids, and hands the rest to the matching by shape and time. */
#include "analysis/hops/link.h"

#include <stdlib.h>

#include "analysis/hops/path.h"
#include "analysis/matching.h"

/* No request has more hops than this, so an id that more have is not a request's own. */
#define MOST_MEMBERS 24
/* A caller can seem to wait less than the next hop does, if a probe ran late. */
#define NESTING_SLACK_US 50000
/* Clients use short X-Request-Ids again in each run, so alone such an id links only near starts. */
#define SAME_RUN_US (60 * 1000000LL)
/* The links by id that show the matching how two hosts' clocks differ. */
#define MOST_SEEDS 31
#define NEARLY_ALL 0.9
/* A live trace matches its leftovers this often, and gives each this long. */
#define INFER_EVERY_NS (200 * NS_PER_MS)
#define LEFTOVER_NS (3 * NS_PER_S)

struct leftover {
	int64_t since_ns;
	hop_ref ref;
};

struct group_of_hops {
	struct hop *all[MOST_MEMBERS];
	size_t count;
};

static int64_t span_us(const struct hop *hop)
{
	return hop->is_streamed && known(hop_us(hop, HOP_TTFT)) ? hop_us(hop, HOP_TTFT) :
								  hop_us(hop, HOP_TOTAL);
}

static bool replies_differ(const struct hop *one, const struct hop *other)
{
	return one->keys[KEY_REPLY] && other->keys[KEY_REPLY] &&
	       one->keys[KEY_REPLY] != other->keys[KEY_REPLY];
}

/* A router whose calls ttft cannot read is linked straight to the next hop. */
static bool can_call(const struct hop *caller, const struct hop *callee)
{
	if (callee->is_call)
		return false;
	if (!caller->is_call && (caller->runs_engine || caller->final ||
				 !(caller->source->proxy || callee->has_no_http)))
		return false;
	if (caller->owner == callee->self ||
	    (replies_differ(caller, callee) &&
	     llabs(caller->start_us - callee->start_us) > SAME_RUN_US))
		return false;
	return caller->outcome != OUTCOME_OK || callee->outcome != OUTCOME_OK ||
	       !known(span_us(caller)) || span_us(caller) + NESTING_SLACK_US >= span_us(callee);
}

/* A hop that comes late can go between two that are linked. */
static void tie(struct hop *caller, struct hop *callee, bool is_inferred)
{
	struct hop *old_callee = HOP_OF(caller, callee), *old_caller = HOP_OF(callee, caller);

	if (old_callee)
		old_callee->caller = 0;
	if (old_caller)
		old_caller->callee = 0;
	callee->source->called += !old_caller && callee->outcome == OUTCOME_OK;
	caller->callee = callee->self;
	callee->caller = caller->self;
	callee->link_is_inferred = is_inferred;
	callee->is_fragment = false;
	if (!is_inferred && known(caller->start_us) && known(callee->start_us))
		source_note_caller(callee->source, caller->source,
				   callee->start_us - caller->start_us);
}

/* These lie beside the way of the first token: a call that was not final, and a prefill. */
static bool is_aside(const struct hop *hop)
{
	const struct hop *owner = HOP_OF(hop, owner);

	return owner ? owner->final != hop->self : hop->role == JOB_PREFILL;
}

/* Higher is further out. A proxy's call comes just inside its request. */
static int64_t outwardness(const struct hop *hop)
{
	if (hop->runs_engine)
		return INT64_MIN;
	if (hop->is_call && !hop->is_proxys_call)
		return INT64_MAX;
	return 2 * MAX(span_us(HOP_OF(hop, owner) ?: hop), 0) + !hop->is_call;
}

static int outermost_first(const void *a, const void *b)
{
	const struct hop *one = *(struct hop *const *)a, *other = *(struct hop *const *)b;
	int64_t order[2] = { outwardness(other), outwardness(one) };

	return order[0] != order[1]    ? ascending(&order[0], &order[1]) :
	       one->self < other->self ? -1 :
					 1;
}

/* A request can pass through one proxy twice, by two of its ports. */
static int32_t port_of(const struct hop *hop)
{
	return (HOP_OF(hop, owner) ?: hop)->port;
}

static bool are_at_one_hop(const struct hop *one, const struct hop *other)
{
	if (one->is_call != other->is_call)
		return false;
	return (one->source == other->source && port_of(one) == port_of(other)) ||
	       (one->runs_engine && other->runs_engine) ||
	       (one->is_call && !one->is_proxys_call && !other->is_proxys_call);
}

static bool is_one_request(const struct group_of_hops *group)
{
	for (size_t i = 0; i < group->count; i++)
		for (size_t j = 0; j < i; j++)
			if (are_at_one_hop(group->all[i], group->all[j]))
				return false;
	return true;
}

static void tie_in_order(struct group_of_hops *group, bool may_replace)
{
	struct hop *caller = NULL;

	qsort(group->all, group->count, sizeof(void *), outermost_first);
	for (size_t i = 0; i < group->count; i++) {
		struct hop *hop = group->all[i];

		if (caller && can_call(caller, hop) &&
		    (may_replace || (!caller->callee && !hop->caller)))
			tie(caller, hop, replies_differ(caller, hop));
		/* A proxy's call whose request was not seen must not cut the client off. */
		if (!(caller && caller->is_call && hop->is_call))
			caller = hop;
	}
}

static bool is_linked(const struct hop *hop)
{
	return hop->is_call ? hop->callee : hop->caller && (hop->final || hop->runs_engine);
}

/* Returns false if the key is that of several requests. */
static bool link_by(const struct hop *hop, enum hop_key kind)
{
	struct hop *found[MOST_MEMBERS];
	size_t count = hops_with_key(hop->source->hops, kind, hop->keys[kind], found, MOST_MEMBERS);
	struct group_of_hops groups[2];

	groups[false].count = groups[true].count = 0;
	for (size_t i = 0; i < count && count > 1; i++) {
		struct group_of_hops *group = &groups[is_aside(found[i])];

		if (kind == KEY_REPLY || !is_linked(found[i]))
			group->all[group->count++] = found[i];
	}
	/* Only the call or only the request may show that the two lie aside. */
	if (groups[false].count == 1 && groups[true].count == 1)
		groups[false].all[groups[false].count++] = groups[true].all[--groups[true].count];
	if (count == MOST_MEMBERS || !is_one_request(&groups[false]))
		return false;
	tie_in_order(&groups[false], kind == KEY_REPLY);
	if (is_one_request(&groups[true]))
		tie_in_order(&groups[true], kind == KEY_REPLY);
	return true;
}

static void link_handover(struct hop *hop)
{
	struct hop *found[3];

	if (hops_with_key(hop->source->hops, KEY_HANDOVER, hop->keys[KEY_HANDOVER], found, 3) !=
		    2 ||
	    found[0]->role == found[1]->role)
		return;
	found[0]->partner = found[1]->self;
	found[1]->partner = found[0]->self;
}

static bool is_left_over(const struct hop *hop)
{
	return hop && !(hop->is_call ? hop->callee : hop->caller) && known(hop->start_us) &&
	       (!hop->keys[KEY_REPLY] || hop->reuses_id || hop->outcome != OUTCOME_OK);
}

static void add_sighting(struct pairs *pairs, const struct hop *hop)
{
	struct sighting sighting = {
		.source = (int)hop->source->number,
		.hop = hop->self,
		.start_us = hop->start_us,
		.prompt_tokens = hop->prompt_tokens < 0 ? UNKNOWN : hop->prompt_tokens,
		.output_tokens = hop->output_tokens < 0 ? UNKNOWN : hop->output_tokens,
		.ttft_us = hop->is_streamed ? hop_us(hop, HOP_TTFT) : UNKNOWN,
		.outcome = hop->outcome,
		.has_estimated_output = hop->has_estimated_output,
	};

	buffer_append(&pairs->sides[hop->is_call ? SIDE_CLIENT : SIDE_SERVER], &sighting,
		      sizeof(sighting));
}

/* Adds some of the source's calls that ids have linked, each with its callee. Returns how many. */
static size_t add_seeds(struct pairs *pairs, const struct hop_source *source)
{
	const struct hops *hops = source->hops;
	size_t *counts = xzalloc(ITEM_COUNT(void *, &hops->sources) * sizeof(size_t)), total = 0;

	for (hop_ref ref = hops->oldest; ref <= hops->newest; ref++) {
		const struct hop *call = hop_at(hops, ref);
		const struct hop *callee =
			call->source == source && call->is_call ? HOP_OF(call, callee) : NULL;

		if (!callee || counts[callee->source->number]++ >= MOST_SEEDS)
			continue;
		add_sighting(pairs, call);
		add_sighting(pairs, callee);
		total++;
	}
	free(counts);
	return total;
}

static void add_leftovers(struct pairs *pairs, const struct hop_source *source)
{
	FOR_EACH_ITEM (const struct leftover, leftover, &source->hops->leftovers) {
		const struct hop *hop = hop_at(source->hops, leftover->ref);

		/* A proxy does not call itself. */
		if (is_left_over(hop) && (hop->is_call ? hop->source == source :
							 hop->source != source || hop->runs_engine))
			add_sighting(pairs, hop);
	}
}

static void infer_calls_of(const struct hop_source *source)
{
	struct hops *hops = source->hops;
	struct pairs pairs = { .have_one_clock = hops->is_live };
	size_t seeds = hops->is_live ? 0 : add_seeds(&pairs, source);

	add_leftovers(&pairs, source);

	struct sighting *calls = (struct sighting *)pairs.sides[SIDE_CLIENT].data,
			*served = (struct sighting *)pairs.sides[SIDE_SERVER].data;

	for (size_t i = 0; i < seeds; i++) {
		calls[i].partner = &served[i];
		served[i].partner = &calls[i];
	}
	match_by_order(&pairs);
	FOR_EACH_ITEM (const struct sighting, call, &pairs.sides[SIDE_CLIENT])
		if (call->match)
			tie(hop_at(hops, call->hop), hop_at(hops, call->partner->hop), true);
	pairs_free(&pairs);
}

/* The calls of one source that are left over. */
struct calling_source {
	const struct hop_source *source;
	double count, span_us;
};

/* A client's call fits the engine's request too, so the hop that is nearest to that goes first. */
static int innermost_first(const void *a, const void *b)
{
	const struct calling_source *one = a, *other = b;
	double order = one->span_us / MAX(one->count, 1) - other->span_us / MAX(other->count, 1);

	return source_is_proxy(other->source) - source_is_proxy(one->source) ?:
		       (order > 0) - (order < 0);
}

/*
 * If nearly all that a source served came from traced callers, then so did a request of its that
 * failed, or that its capture cut short. That is counted at its caller, whichever it was.
 */
static void mark_fragments(const struct hops *hops)
{
	int64_t failed_calls = 0;

	FOR_EACH_ITEM (const struct leftover, leftover, &hops->leftovers) {
		const struct hop *hop = hop_at(hops, leftover->ref);

		failed_calls += hop->is_call && is_left_over(hop) && hop->outcome != OUTCOME_OK;
	}
	FOR_EACH_ITEM (const struct leftover, leftover, &hops->leftovers) {
		struct hop *hop = hop_at(hops, leftover->ref);
		const struct hop_source *source = hop->source;

		if (!hop->is_call && is_left_over(hop) && hop->outcome != OUTCOME_OK)
			hop->is_fragment =
				(double)source->called >= NEARLY_ALL * (double)source->successes &&
				(hop_saw_the_end(hop) ? failed_calls-- > 0 : source->called > 0);
	}
}

static void infer(struct hops *hops, int64_t now_ns)
{
	size_t sources = ITEM_COUNT(void *, &hops->sources);
	struct calling_source *all = xzalloc(sources * sizeof(*all));
	struct leftover *kept = (struct leftover *)hops->leftovers.data;
	size_t count = 0, served = 0;

	for (size_t i = 0; i < sources; i++)
		all[i].source = ((struct hop_source **)hops->sources.data)[i];
	FOR_EACH_ITEM (const struct leftover, leftover, &hops->leftovers) {
		const struct hop *hop = hop_at(hops, leftover->ref);

		if (!is_left_over(hop) || now_ns - leftover->since_ns > LEFTOVER_NS)
			continue;
		kept[count++] = *leftover;
		served += !hop->is_call;
		all[hop->source->number].count += hop->is_call;
		all[hop->source->number].span_us += hop->is_call ? (double)MAX(span_us(hop), 0) : 0;
	}
	hops->leftovers.size = count * sizeof(*kept);
	qsort(all, sources, sizeof(*all), innermost_first);
	for (size_t i = 0; i < sources && served; i++)
		if (all[i].count > 0)
			infer_calls_of(all[i].source);
	free(all);
	mark_fragments(hops);
}

/* The record of a proxy's request can come after those of its calls, and shows which is final. */
static void link_by_reply_id(struct hop *hop)
{
	const struct hop *final = HOP_OF(hop, final);

	hop->reuses_id = !link_by(hop, KEY_REPLY);
	if (final && final->keys[KEY_REPLY] != hop->keys[KEY_REPLY])
		link_by(final, KEY_REPLY);
}

/* Only the next hop shows that a call before the final one was no prefill, but a side call. */
static void sort_earlier_calls(struct hop *hop)
{
	for (const struct hop *call = HOP_OF(HOP_OF(hop, final), sibling); call;
	     call = HOP_OF(call, sibling))
		if (hop_could_be_prefill_call(call))
			return;
	hop->us[HOP_PROXY_CALLS] =
		(int32_t)MIN((int64_t)hop->us[HOP_PROXY_CALLS] + hop->prefill_call_us, INT32_MAX);
	hop->prefill_call_us = 0;
}

void link_fresh(struct hops *hops, int64_t now_ns, bool is_last)
{
	FOR_EACH_ITEM (const hop_ref, ref, &hops->fresh) {
		struct hop *hop = hop_at(hops, *ref);

		/* In a whole run, a hop that is linked has had its group linked. */
		if (hop && (hops->is_live || !(hop->caller || hop->callee)))
			link_by_reply_id(hop);
	}
	FOR_EACH_ITEM (const hop_ref, ref, &hops->fresh) {
		struct hop *hop = hop_at(hops, *ref);

		if (hop && !is_linked(hop))
			link_by(hop, KEY_REQUEST);
		if (hop)
			link_handover(hop);
		if (is_left_over(hop))
			buffer_append(&hops->leftovers, &(struct leftover){ now_ns, *ref },
				      sizeof(struct leftover));
	}
	FOR_EACH_ITEM (const hop_ref, ref, &hops->fresh)
		if (hop_at(hops, *ref) && hop_at(hops, *ref)->prefill_call_us)
			sort_earlier_calls(hop_at(hops, *ref));
	if (hops->leftovers.size && (is_last || now_ns - hops->inferred_ns >= INFER_EVERY_NS)) {
		hops->inferred_ns = now_ns;
		infer(hops, now_ns);
	}
}
