/* Routes each event to the module that takes it, and makes each record when it is due. */
#include "timeline/timeline.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/text.h"
#include "base/warm.h"
#include "timeline/cache/uses.h"
#include "timeline/check.h"
#include "timeline/embedded.h"
#include "timeline/history/stalls.h"
#include "timeline/join/join.h"
#include "timeline/scheduling.h"
#include "timeline/split/split.h"

/* Once its client has left, a record waits this long for the server to abort its jobs. */
#define ABANDONED_WAIT_NS NS_PER_S
/* After the reply's end, a record waits this long for TCP to send its first token. */
#define TRANSMIT_WAIT_NS (10 * NS_PER_S)
/*
 * If no id names a request's job, its record waits this long for the requests that it could be
 * confused with to end too.
 */
#define RIVALS_WAIT_NS (100 * NS_PER_MS)
/*
 * A watermark looks at no more than this many closing requests that are not yet due. This bounds
 * the work when thousands of clients leave together.
 */
#define MAX_EARLY_LOOKS 1024
/* How the mock GPU of the tests begins its name. */
#define MOCK_DEVICE "Stand-in"
#define RECENT_REQUESTS 4096

struct timeline {
	record_handler *handler;
	void *context;
	struct run run;
	struct jobs jobs;
	struct forwarder forwarder;
	struct timeline_stages stages;
	struct watcher watcher;
	struct request *open; /* all requests with no record yet: by exchange, and oldest first */
	struct request *closing; /* those of them that have ended, or whose client has left */
	struct request *recent[RECENT_REQUESTS]; /* some of those, which are quicker to find here */
	int64_t watermark_ns, wall_offset_ns;
	int64_t count, limit; /* of records */
	int64_t over_limit;   /* requests for which a table had no room */
	bool has_gpu;	      /* there has been a GPU event, or a timed iteration */
	bool has_embedded;    /* there has been a request with no HTTP */
};

struct timeline *timeline_new(record_handler *handler, void *context, struct timeline_stages stages)
{
	struct timeline *timeline = xzalloc(sizeof(*timeline));

	timeline->handler = handler;
	timeline->context = context;
	timeline->stages = stages;
	timeline->limit = INT64_MAX;
	timeline->wall_offset_ns = UNKNOWN;
	run_init(&timeline->run, stages.gpu_usage);
	jobs_init(&timeline->jobs);
	return timeline;
}

void timeline_watch(struct timeline *timeline, struct watcher watcher)
{
	timeline->watcher = watcher;
}

static struct request **recent_slot(struct timeline *timeline, int64_t exchange)
{
	return &timeline->recent[(uint64_t)exchange % RECENT_REQUESTS];
}

static struct request *find_request(struct timeline *timeline, int64_t exchange)
{
	struct request **slot = recent_slot(timeline, exchange), *request = *slot;

	if (request && request->exchange == exchange)
		return request;
	HASH_FIND(hh, timeline->open, &exchange, sizeof(exchange), request);
	*slot = request ?: *slot;
	return request;
}

static void drop_request(struct timeline *timeline, struct request *request)
{
	if (*recent_slot(timeline, request->exchange) == request)
		*recent_slot(timeline, request->exchange) = NULL;
	HASH_DEL(timeline->open, request);
	if (request->prev)
		DL_DELETE(timeline->closing, request);
	forwarder_close(&timeline->forwarder, request);
	join_forget(request, &timeline->jobs);
	if (request->join.group)
		group_release(&timeline->jobs, request->join.group);
	request_free(request);
}

void timeline_free(struct timeline *timeline)
{
	if (!timeline)
		return;
	while (timeline->open)
		drop_request(timeline, timeline->open);
	timeline->stages.free(timeline->stages.state);
	forwarder_free(&timeline->forwarder);
	jobs_free(&timeline->jobs);
	run_free(&timeline->run);
	free(timeline);
}

/* The peer without its port, and without the brackets of an IPv6 address. */
static const char *address_of(char to[PEER_BYTES], const char *peer)
{
	const char *colon = peer ? strrchr(peer, ':') : NULL;
	int has_brackets = colon && *peer == '[' && colon - peer >= 2;

	return colon ? text_copy(to, PEER_BYTES, peer + has_brackets,
				 (size_t)(colon - peer - 2 * (ptrdiff_t)has_brackets)) :
		       NULL;
}

/* Behind a router, inner is the child's half of the request. Otherwise it is the request itself. */
static void give_record(struct timeline *timeline, const struct request *request,
			const struct request *inner)
{
	int64_t start_ns = request_start_ns(request);
	struct record record;
	struct request_context context;
	char id[RECORD_ID_BYTES], evictor_id[RECORD_ID_BYTES], address[PEER_BYTES];

	record_id_of(id, timeline->run.id, request->exchange);
	record_clear(&record);
	request_split(request, &timeline->jobs, timeline->jobs.now_ns, &record, &context);
	stalls_find_reload(inner->front_end, &context);
	if (inner != request)
		router_find_loading(request, inner, &context);
	record.context = &context;
	record.run_id = timeline->run.id;
	record.exchange = request->exchange;
	record.group = request->join.group ? request->join.group->serial : 0;
	record.text[F_ID] = id;
	if (record.miss.tokens[MISS_EVICTED] && record.miss.largest_evictor) {
		record_id_of(evictor_id, timeline->run.id, record.miss.largest_evictor);
		record.text[F_EVICTED_BY] = evictor_id;
	}
	record.text[F_PEER_ADDRESS] = address_of(address, request->peer);
	record.side = request->is_client ? SIDE_CLIENT : SIDE_SERVER;
	record.text[F_SIDE] = request->is_client ? "client" : "server";
	record.text[F_HOST] = timeline->run.host;
	record.text[F_CONTAINER] = timeline->run.container;
	record.text[F_POD] = timeline->run.pod;
	if (!request->is_client)
		record.text[F_ENGINE] = request->front_end->engine->name ?: timeline->run.engine;
	record.estimated[F_START_TIME] =
		!known(request->arrived_ns) && known(request->wall_offset_ns);
	record.start_ns = known(start_ns) ? start_ns : request->seen_ns;
	if (known(request->wall_offset_ns))
		record.number[F_START_TIME] = record.start_ns + request->wall_offset_ns;
	timeline->stages.diagnose(timeline->stages.state, &record);
	unsplit_explain(&record, inner, &timeline->jobs, &timeline->run);
	run_update_scheduling(&timeline->run, &timeline->jobs.steps);
	if (timeline->count < timeline->limit) {
		timeline->count++;
		if (!timeline->handler(timeline->context, &record, &timeline->run))
			timeline->limit = timeline->count;
	}
}

static void finish_join(struct timeline *timeline, struct request *request)
{
	join_at_end(request, &timeline->jobs, timeline->closing);
	if (request->join.group)
		jobs_note_possible_loss(&timeline->jobs, request->join.group);
	check_reading(request, &timeline->jobs);
}

/* Frees the request. Its other half behind a router is freed when that is due. */
static void make_record(struct timeline *timeline, struct request *request)
{
	struct router *router = &timeline->jobs.router;
	struct request *inner = router_claim_half(router, timeline->open, request);
	/* The process serves HTTP after all, so this request was read before the trace began. */
	bool is_from_before = request_has_no_http(request) && request->front_end->serves;

	if (!known(request->written_ns))
		forwarder_link(&timeline->forwarder, request, timeline->open);
	if (inner) {
		cache_use_end_request(&timeline->jobs, request);
		finish_join(timeline, inner);

		struct request whole = router_combine(request, inner);

		give_record(timeline, &whole, inner);
	} else if (!is_from_before && !router_was_recorded(router, request)) {
		finish_join(timeline, request);
		give_record(timeline, request, request);
	}
	drop_request(timeline, request);
}

static int64_t due_ns(const struct request *request, const struct jobs *jobs)
{
	if (known(request->left_ns))
		return MAX(request->left_ns, request->read_ns) + ABANDONED_WAIT_NS;
	if (request->awaits_transmit)
		return request->ended_ns + TRANSMIT_WAIT_NS;
	if (!request->join.group && request->front_end->runs_jobs &&
	    !join_named_groups(request, jobs))
		return request->ended_ns + RIVALS_WAIT_NS;
	return request->ended_ns;
}

static bool is_due(const struct timeline *timeline, const struct request *request, int64_t final_ns)
{
	return due_ns(request, &timeline->jobs) <= final_ns &&
	       !router_other_half(&timeline->jobs.router, timeline->open, request) &&
	       (!timeline->has_gpu || !request->join.group ||
		group_last_output_ns(request->join.group) <= final_ns);
}

static void make_due_records(struct timeline *timeline, int64_t final_ns)
{
	struct request *end = timeline->closing;

	for (int early = 0; end && early < MAX_EARLY_LOOKS; end = end->next) {
		join_abandon_jobs(end, &timeline->jobs);
		early += !is_due(timeline, end, final_ns);
	}
	for (struct request *request = timeline->closing, *next; request != end; request = next) {
		next = request->next;
		if (is_due(timeline, request, final_ns))
			make_record(timeline, request);
	}
}

static void take_watermark(struct timeline *timeline, int64_t time_ns)
{
	timeline->watermark_ns = time_ns;
	starts_resolve_older(&timeline->jobs, time_ns);

	/*
	 * With GPU tracing, a record waits until its steps have had their GPU time attributed.
	 * After a stop string, the last of those steps ends later than the reply.
	 */
	int64_t final_ns = timeline->has_gpu ?
				   timeline->stages.gpu_advance(timeline->stages.state, time_ns) :
				   time_ns;

	for (struct request *request = timeline->has_embedded ? timeline->open : NULL; request;
	     request = request->hh.next) {
		if (request->prev || !request_has_no_http(request))
			continue;
		embedded_check(request);
		if (known(request->ended_ns))
			DL_APPEND(timeline->closing, request);
	}
	make_due_records(timeline, final_ns);

	int64_t oldest_ns = timeline->open ? timeline->open->seen_ns : time_ns;

	job_groups_release_older(&timeline->jobs, oldest_ns);
	forwarder_release_older(&timeline->forwarder, oldest_ns - NS_PER_S);
	if (timeline->jobs.groups.has_run_unseen_requests)
		warnings_add(&timeline->run.warnings, WARNING_UNMATCHED);
}

/* If the table is full, the oldest request gets its record early, as lost. */
static void add_request(struct timeline *timeline, struct request *request)
{
	if (HASH_COUNT(timeline->open) == MAX_OPEN_REQUESTS) {
		timeline->over_limit++;
		if (!known(timeline->open->ending))
			timeline->open->ending = ENDING_LOST;
		make_record(timeline, timeline->open);
	}
	request->wall_offset_ns = timeline->wall_offset_ns;
	forwarder_open(&timeline->forwarder, request);
	HASH_ADD(hh, timeline->open, exchange, sizeof(request->exchange), request);
}

static void open_request(struct timeline *timeline, const struct event *event)
{
	struct front_end *front_end = front_ends_get(&timeline->jobs.front_ends, event->pid);

	if (!front_end) {
		timeline->over_limit++;
		return;
	}
	front_end_note_request(front_end, event);
	run_note_port(&timeline->run, event->request.port);

	struct request *request = request_new(event, front_end);

	if (!request->is_client)
		stalls_take_activity(&timeline->jobs, front_end, event);
	router_note_request(request);
	add_request(timeline, request);
}

static void add_to_request(struct timeline *timeline, struct request *request,
			   const struct event *event)
{
	bool had_token = known(request->written_ns);

	warm_use(request, sizeof(*request));
	if (!request->is_client && event->kind <= EVENT_CHUNK)
		stalls_take_activity(&timeline->jobs, request->front_end, event);
	request_take(request, event, &timeline->jobs);
	if (event->kind == EVENT_IDENTITY)
		forwarder_identify(&timeline->forwarder, request);
	if (!had_token && known(request->written_ns))
		forwarder_link(&timeline->forwarder, request, timeline->open);
	if (!request->prev && (known(request->left_ns) || known(request->ended_ns)))
		DL_APPEND(timeline->closing, request);
}

static void take_exchange_event(struct timeline *timeline, const struct event *event)
{
	if (event->exchange < 0)
		return;

	struct request *request = find_request(timeline, event->exchange);

	if (request)
		add_to_request(timeline, request, event);
	else if (event->kind == EVENT_REQUEST)
		open_request(timeline, event);
	else if (event->time_ns < timeline->watermark_ns)
		timeline->run.events_late++;
}

static void take_run_event(struct timeline *timeline, const struct event *event)
{
	struct run *run = &timeline->run;
	struct jobs *jobs = &timeline->jobs;

	run_take(run, event);
	switch (event->kind) {
	case EVENT_CLOCK:
		timeline->wall_offset_ns = event->clock.wall_offset_ns;
		if (!known(run->start_unix_ns) && known(timeline->wall_offset_ns))
			run->start_unix_ns = jobs->first_ns + timeline->wall_offset_ns;
		break;
	case EVENT_SERVER:
		scheduling_set_hint(&jobs->steps, event->server.scheduling,
				    !known(event->server.scheduling_is_hint));
		steps_set_clock_offset(&jobs->steps, event->server.clock_offset_ns);
		steps_set_gpu_count(&jobs->steps, event->server.parallel.tensor);
		run_update_scheduling(run, &jobs->steps);
		router_take(jobs, timeline->open, event);
		break;
	case EVENT_SETTING:
		steps_set_limits(&jobs->steps, &run->limits);
		break;
	case EVENT_CACHE_RESET:
		cache_history_reset(&jobs->cache, event->time_ns);
		break;
	case EVENT_WATERMARK:
		take_watermark(timeline, event->time_ns);
		break;
	case EVENT_LOST:
		jobs_miss_events(jobs, event->time_ns, event->lost.until_ns);
		break;
	case EVENT_LIMIT:
		timeline->limit = event->limit.records;
		break;
	default:
		break;
	}
}

static void pass_to_gpu_stage(struct timeline *timeline, const struct event *event)
{
	if (!timeline->has_gpu) {
		batches_enable(&timeline->jobs.batches);
		timeline->stages.gpu_start(timeline->stages.state, &timeline->jobs,
					   &timeline->jobs.batches, timeline->watcher);
	}
	timeline->has_gpu = true;
	timeline->stages.gpu_take(timeline->stages.state, event);
}

static void take_engine_event(struct timeline *timeline, const struct event *event)
{
	struct front_end *front_end =
		event->kind == EVENT_SUBMIT ?
			front_ends_get(&timeline->jobs.front_ends, event->pid) :
			NULL;

	if (front_end)
		stalls_take_activity(&timeline->jobs, front_end, event);
	if (event->kind == EVENT_CHANNEL_LOST && timeline->has_gpu)
		timeline->stages.gpu_miss_steps(timeline->stages.state, event->time_ns);
	if (iteration_is_timed(event) && timeline->jobs.steps.gpu_count)
		pass_to_gpu_stage(timeline, event);
	jobs_take(&timeline->jobs, event);
	if (event->kind == EVENT_SUBMIT && event->submit.thread > 0)
		join_by_thread(timeline->open, &timeline->jobs, event);
	if (event->kind == EVENT_ABORT)
		join_on_abort(timeline->open, &timeline->jobs, event);
	if (event->kind >= EVENT_STEP_COUNTS)
		timeline->run.totals = timeline->jobs.steps.totals;

	struct request *request = front_end ? embedded_open(&timeline->jobs, event) : NULL;

	if (request)
		add_request(timeline, request);
	timeline->has_embedded |= !!request;
}

static void take_gpu_event(struct timeline *timeline, const struct event *event)
{
	struct run *run = &timeline->run;

	if (event->kind == EVENT_GPU_DEVICE && starts_with(event->gpu_device.name, MOCK_DEVICE))
		warnings_add(&run->warnings, WARNING_GPU_MOCK);
	if (event->kind == EVENT_GPU_WORK && run->scheduling == SCHEDULING_DEEP)
		warnings_add(&run->warnings, WARNING_GPU_PIPELINE);
	pass_to_gpu_stage(timeline, event);
}

void timeline_take(struct timeline *timeline, const struct event *event)
{
	const struct watcher *watcher = &timeline->watcher;

	if (watcher->event)
		watcher->event(watcher->context, event);
	jobs_advance(&timeline->jobs, event->time_ns);
	timeline->run.duration_ns = timeline->jobs.now_ns - timeline->jobs.first_ns;
	timeline->run.is_profiled |= event->kind == EVENT_PROFILE_START;
	if (event->kind == EVENT_SERVICE_WAIT)
		calls_take(&timeline->jobs, event);
	else if (event->kind == EVENT_CHILD_LISTENS || event->kind == EVENT_CHILD_EXITED)
		router_take(&timeline->jobs, timeline->open, event);
	else if (event->kind == EVENT_SIDE_CALL)
		forwarder_take_side_call(&timeline->forwarder, event);
	else if (event->kind >= EVENT_OTHER_CALL)
		stalls_take(&timeline->jobs, event);
	else if (event->kind >= EVENT_GPU_STATE)
		take_gpu_event(timeline, event);
	else if (event->kind >= EVENT_CHANNEL)
		take_engine_event(timeline, event);
	else if (event->kind >= EVENT_REQUEST)
		take_exchange_event(timeline, event);
	else
		take_run_event(timeline, event);
	timeline->run.over_limit = timeline->over_limit + timeline->jobs.over_limit;
	if (watcher->after_event)
		watcher->after_event(watcher->context, event, &timeline->run, &timeline->jobs);
}

void timeline_finish(struct timeline *timeline)
{
	if (timeline->has_gpu) {
		starts_resolve_older(&timeline->jobs, INT64_MAX);
		timeline->stages.gpu_advance(timeline->stages.state, INT64_MAX);
	}
	while (timeline->open) {
		struct request *request = timeline->closing ?: timeline->open;

		make_record(timeline,
			    router_other_half(&timeline->jobs.router, timeline->open, request) ?:
				    request);
	}
}

void timeline_forget_history(struct timeline *timeline)
{
	jobs_forget_history(&timeline->jobs);
}

const struct run *timeline_run(const struct timeline *timeline)
{
	return &timeline->run;
}

int64_t timeline_count(const struct timeline *timeline)
{
	return timeline->count;
}

int64_t timeline_open_count(const struct timeline *timeline)
{
	return HASH_COUNT(timeline->open);
}

struct pending timeline_pending(const struct timeline *timeline)
{
	return pending_of(timeline->open, &timeline->jobs);
}
