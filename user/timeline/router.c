/* Pairs a router's requests with its children's, and follows the children's starts and exits. */
#include "timeline/router.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "timeline/request.h"

/* A child that starts this soon after another has exited took that one's place. */
#define REPLACEMENT_NS NS_PER_S
/* A send's probe runs after the send, so a child can seem to answer a little after its router. */
#define LATE_PROBE_NS NS_PER_MS
#define KEY_BYTES 160

static bool is_in_use(const struct jobs *jobs, const struct request *all,
		      const struct front_end *child)
{
	const struct group *lists[] = { jobs->groups.unclaimed, jobs->groups.released };

	for (const struct request *request = all; request; request = request->hh.next)
		if (request->front_end == child)
			return true;
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		for (const struct group *group = lists[i]; group; group = group->next)
			if (group->front_end == child)
				return true;
	return false;
}

/* Each reload makes a new front end, so the old ones must go, or their table would fill up. */
static void take_exit(struct jobs *jobs, const struct request *all, const struct event *event)
{
	for (struct front_end *each = jobs->front_ends.all, *next; each; each = next) {
		next = each->hh.next;
		if (each->pid == event->pid) {
			each->child.has_exited = true;
			jobs->router.child_exited_ns = event->time_ns;
		} else if (each->child.has_exited && !is_in_use(jobs, all, each)) {
			front_ends_remove(&jobs->front_ends, each);
		}
	}
}

static void take_start(struct jobs *jobs, const struct event *event)
{
	struct front_end *child = front_ends_get(&jobs->front_ends, event->pid);
	int64_t started_ns = event->child.started_ns, exited_ns = jobs->router.child_exited_ns;

	if (child && started_ns > 0)
		child->child = (struct routed_child){
			started_ns,
			.replaced_another = exited_ns && exited_ns > started_ns - REPLACEMENT_NS
		};
}

void router_take(struct jobs *jobs, const struct request *all, const struct event *event)
{
	if (event->kind == EVENT_SERVER)
		jobs->router.pid = MAX(event->server.router_pid, 0);
	else if (event->kind == EVENT_CHILD_EXITED)
		take_exit(jobs, all, event);
	else
		take_start(jobs, event);
}

void router_note_request(const struct request *request)
{
	struct routed_child *child = &request->front_end->child;

	child->first_request_ns = child->first_request_ns ?: request->seen_ns;
}

void router_free(struct router *router)
{
	lru_map_free(&router->unforwarded);
}

/* A process may look like a router and run the engine itself, if its model is not in its options.
 */
static bool is_outer(const struct router *router, const struct request *request)
{
	return router->pid && request->front_end->pid == router->pid && !request->is_client &&
	       !request->front_end->runs_jobs && known(request->read_ns);
}

static bool is_inner(const struct router *router, const struct request *request)
{
	return router->pid && request->front_end->pid != router->pid && !request->is_client &&
	       known(request->read_ns) && !request->routing.is_recorded;
}

static bool same_text(const char *a, const char *b)
{
	return a && b ? !strcmp(a, b) : a == b;
}

static bool could_be_halves(const struct router *router, const struct request *outer,
			    const struct request *inner)
{
	if (outer->routing.other_half || inner->routing.other_half)
		return outer->routing.other_half == inner->exchange && is_inner(router, inner);
	return outer->bytes == inner->bytes && is_outer(router, outer) && is_inner(router, inner) &&
	       outer->read_ns <= inner->seen_ns && same_text(outer->path, inner->path) &&
	       same_text(outer->header_id, inner->header_id) &&
	       (!known(outer->first_byte_ns) || inner->seen_ns <= outer->first_byte_ns) &&
	       (!outer->model || !inner->model || same_text(outer->model, inner->model)) &&
	       (!outer->response_id || same_text(outer->response_id, inner->response_id));
}

struct request *router_other_half(const struct router *router, struct request *all,
				  const struct request *request)
{
	for (struct request *outer = is_inner(router, request) ? all : NULL; outer;
	     outer = outer->hh.next)
		if (could_be_halves(router, outer, request))
			return outer;
	return NULL;
}

/* When a request's first token was written, or if it has none, the start of its reply. */
static int64_t answered_ns(const struct request *request)
{
	return known(request->written_ns) ? request->written_ns : request->first_byte_ns;
}

/* A router cannot pass a reply on before its child has given it. */
static bool answered_in_time(const struct request *outer, const struct request *inner)
{
	int64_t inner_ns = known(outer->written_ns) ? inner->written_ns : inner->first_byte_ns;

	return outer->response_id || !known(answered_ns(outer)) ||
	       (known(inner_ns) && inner_ns <= answered_ns(outer) + LATE_PROBE_NS);
}

static const char *key_of(char key[KEY_BYTES], const struct request *request)
{
	snprintf(key, KEY_BYTES, "%" PRId64 " %s", request->bytes, request->model ?: "");
	return key;
}

/* The router forwards a request even if its client has left while the model was loading. */
static void expect_late_half(struct router *router, const struct request *outer)
{
	char key[KEY_BYTES];
	int64_t *count = lru_map_find(&router->unforwarded, key_of(key, outer), sizeof(*count));

	count = count ?: lru_map_add(&router->unforwarded, key, sizeof(*count));
	++*count;
}

/* Whether the id of the child's reply shows that it went to another of the router's requests. */
static bool is_anothers(const struct router *router, const struct request *all,
			const struct request *outer, const struct request *inner)
{
	for (const struct request *other = inner->response_id && !outer->response_id ? all : NULL;
	     other; other = other->hh.next)
		if (other->response_id && could_be_halves(router, other, inner))
			return true;
	return false;
}

/* Takes the earliest of the children's requests that fit, since the fewest others can have it. */
static struct request *pair(const struct router *router, struct request *all, struct request *outer)
{
	struct request *best = NULL;

	outer->routing.was_tried = true;
	for (struct request *inner = all; inner; inner = inner->hh.next) {
		if (!could_be_halves(router, outer, inner) ||
		    (!outer->routing.other_half &&
		     (!answered_in_time(outer, inner) || is_anothers(router, all, outer, inner))))
			continue;
		inner->routing.has_fitted = true;
		if (best)
			best->routing.had_rival = inner->routing.had_rival = true;
		if (!best || inner->seen_ns < best->seen_ns)
			best = inner;
	}
	if (best) {
		outer->routing.other_half = best->exchange;
		best->routing.other_half = outer->exchange;
	}
	return best;
}

/* The first to answer, of the router's requests that answered before this one and have no id. */
static struct request *first_unpaired_rival(const struct router *router, struct request *all,
					    const struct request *request)
{
	struct request *first = NULL;

	for (struct request *other = request->response_id ? NULL : all; other;
	     other = other->hh.next)
		if (other != request && other->bytes == request->bytes && is_outer(router, other) &&
		    !other->response_id && !other->routing.was_tried &&
		    known(known(other->ended_ns) ? answered_ns(other) : other->written_ns) &&
		    (!known(answered_ns(first ?: request)) ||
		     answered_ns(other) < answered_ns(first ?: request)))
			first = other;
	return first;
}

struct request *router_claim_half(struct router *router, struct request *all,
				  struct request *request)
{
	if (!is_outer(router, request))
		return NULL;
	for (struct request *rival; (rival = first_unpaired_rival(router, all, request));)
		pair(router, all, rival);

	struct request *inner = pair(router, all, request);

	if (!inner) {
		if (known(request->left_ns) && !known(request->status))
			expect_late_half(router, request);
		return NULL;
	}
	inner->routing.is_recorded = true;
	if (inner->routing.had_rival && inner->join.group)
		inner->join.how = JOIN_INFERRED;
	return inner;
}

bool router_was_recorded(struct router *router, const struct request *request)
{
	char key[KEY_BYTES];

	if (request->routing.has_fitted || !is_inner(router, request))
		return request->routing.has_fitted;

	int64_t *count = lru_map_find(&router->unforwarded, key_of(key, request), sizeof(*count));

	if (!count)
		return false;
	if (!--*count)
		lru_map_remove(&router->unforwarded, key);
	return true;
}

struct request router_combine(const struct request *outer, const struct request *inner)
{
	struct request whole = *outer;

	/* The history knows the request by the half that had the job, and the child's cache. */
	whole.exchange = inner->exchange;
	whole.prompt_number = inner->prompt_number;
	whole.others_preparing = inner->others_preparing;
	whole.join = inner->join;
	whole.check = inner->check;
	whole.withheld = inner->withheld;
	whole.half_was_lost = inner->ending == ENDING_LOST || request_spans_channel_loss(inner);
	return whole;
}

/* The router forwards nothing to a child until the child has loaded its model. */
void router_find_loading(const struct request *outer, const struct request *inner,
			 struct request_context *context)
{
	const struct routed_child *child = &inner->front_end->child;

	if (child->started_ns && child->first_request_ns > outer->read_ns)
		context->loading = (struct loading){ child->replaced_another ? LOADED_IN_PLACE :
									       LOADED_BESIDE_OTHERS,
						     child->started_ns,
						     child->first_request_ns - outer->read_ns };
}
