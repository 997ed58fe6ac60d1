/* Walks a request's links outwards and inwards. */
#include "analysis/hops/path.h"

#include "engine/engine.h"

const struct hop *hop_outside(const struct hop *hop)
{
	const struct hop *caller = hop->is_call ? hop : HOP_OF(hop, caller);

	if (caller && caller->is_proxys_call)
		return HOP_OF(caller, owner);
	return caller != hop ? caller : NULL;
}

static const struct hop *hop_inside(const struct hop *hop)
{
	const struct hop *caller = hop->final ? HOP_OF(hop, final) : hop;
	const struct hop *callee = HOP_OF(caller, callee);

	return callee && !callee->was_left_out ? callee : NULL;
}

/* A live trace can have the record of a call long before that of the proxy's request. */
static bool was_called_aside(const struct hop *hop)
{
	const struct hop *call = HOP_OF(hop, caller), *owner = HOP_OF(call, owner);

	if (hop->is_fragment)
		return true;
	if (owner)
		return owner->final != call->self;
	return call && call->is_proxys_call && !call->was_passed_on;
}

bool hop_could_be_prefill_call(const struct hop *call)
{
	const struct hop *final = HOP_OF(HOP_OF(call, owner), final);
	const struct hop *callee = HOP_OF(call, callee), *decoder = HOP_OF(final, callee);

	return final && !hop_has_failed(call) &&
	       (!callee || callee->role == JOB_PREFILL ||
		(decoder && decoder->role == JOB_DECODE) ||
		call->keys[KEY_REPLY] == final->keys[KEY_REPLY]);
}

static void find_prefill(struct hop_path *path)
{
	const struct hop *innermost = path_innermost(path);
	bool saw_calls = false;

	if (innermost->role == JOB_DECODE)
		path->prefill = HOP_OF(innermost, partner);
	for (size_t i = 0; i < path->count; i++) {
		const struct hop *final = HOP_OF(path->hops[i], final);

		for (const struct hop *call = HOP_OF(final, sibling); call;
		     call = HOP_OF(call, sibling)) {
			const struct hop *callee = HOP_OF(call, callee);

			if (!hop_could_be_prefill_call(call))
				continue;
			saw_calls = true;
			path->prefill = path->prefill ?: callee;
		}
		path->prefill_came_first |= path->hops[i]->prefill_call_us > 0;
	}
	if (path->prefill && path->prefill->was_counted)
		path->prefill = NULL;
	if (path->prefill && !saw_calls)
		path->prefill_came_first =
			!innermost->source->engine ||
			!innermost->source->engine->traits.decode_waits_through_prefill;
	path->prefill_came_first &= path->prefill != NULL;
}

void path_find(struct hop_path *path, const struct hop *own)
{
	const struct hop *top = own;

	*path = (struct hop_path){ own,
				   .is_aside = own->role == JOB_PREFILL && HOP_OF(own, partner) };
	for (size_t depth = 1; depth < MAX_PATH_HOPS && !own->is_call; depth++) {
		path->is_aside |= was_called_aside(top);
		if (path->is_aside || !hop_outside(top))
			break;
		top = hop_outside(top);
	}
	for (const struct hop *hop = top; hop && path->count < MAX_PATH_HOPS;
	     hop = hop == own && own->was_left_out ? NULL : hop_inside(hop)) {
		const struct hop *final = HOP_OF(hop, final);

		path->is_inferred |=
			hop->final_is_inferred || (path->count && hop->link_is_inferred);
		path->is_wanted |= hop->is_wanted || (final && final->is_wanted);
		path->hops[path->count++] = hop;
	}
	find_prefill(path);
}

bool path_is_counted_here(const struct hop_path *path)
{
	if (path->is_aside || path->own->is_proxys_call || path_innermost(path) != path->own)
		return false;
	for (size_t i = 0; i + 1 < path->count; i++)
		if (path->hops[i]->was_counted)
			return false;
	return true;
}
