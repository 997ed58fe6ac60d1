/* Joins on a random overloaded vLLM: a front end that lags, timeouts, retries and reused ids. */
#include <inttypes.h>

#include "analysis/stages.h"
#include "tests/unit/unit.h"
#include "timeline/timeline.h"

#define RUNS 400
#define PID 7
#define CLIENTS 60
#define MOST_TRIES 3
#define MOST_CALLS (CLIENTS * MOST_TRIES)
#define STEP_MS 10
#define RUN_MS 16000

enum ids { IDS_NONE, IDS_UNIQUE, IDS_KEPT_FOR_RETRIES, IDS_ONE_FOR_ALL, IDS_MIXED };
enum stage { STAGE_UNREAD, STAGE_PREPARING, STAGE_QUEUED, STAGE_RUNNING, STAGE_OVER };

struct conditions {
	enum ids ids;
	int spread_ms, timeout_ms, tokenise_ms, places;
	int trace_from_ms;
	/* Each of these happens to one call in this many, or to none if it is 0. */
	int slow_to_prepare, refused, not_streamed, transcriptions, stop_string;
	bool hides_leaving; /* as some middleware does */
};

/* One try of one client. */
struct call {
	enum stage stage;
	int arrives_ms, leaves_ms, ready_ms, tries_left;
	int prompt_tokens, max_tokens, made, written;
	bool is_traced, streams, has_left, is_stopped;
	char client_id[16], reply_id[40], engine_id[48];
};

static struct world {
	struct conditions conditions;
	unsigned int seed, first_seed;
	struct timeline *timeline;
	struct call calls[MOST_CALLS];
	int count, now_ms, busy_until_ms, running;
	int64_t now_ns;
	bool has_timeout[RUN_MS]; /* for each millisecond, which spares a search of the calls */
} world;

static struct {
	int exact, inferred, inferred_with_no_token, ambiguous;
} tally;

static int draw(int below)
{
	return rand_r(&world.seed) % below;
}

static bool one_in(int count)
{
	return count && !draw(count);
}

static int sometimes(int count)
{
	return draw(3) ? 0 : count;
}

static void send_event(struct event event)
{
	event.time_ns = world.now_ns += NS_PER_US;
	event.pid = PID;
	if (world.now_ms >= world.conditions.trace_from_ms || event.kind == EVENT_CHANNEL)
		timeline_take(world.timeline, &event);
}

static void send_http(const struct call *call, struct event event)
{
	event.exchange = call - world.calls + 1;
	if (call->is_traced)
		send_event(event);
}

static void add_call(int arrives_ms, int tries_left, const struct call *retried)
{
	const struct conditions *conditions = &world.conditions;
	int index = world.count++;
	struct call *call = &world.calls[index];
	enum ids ids = conditions->ids == IDS_MIXED ? (enum ids)draw(IDS_MIXED) : conditions->ids;

	*call = (struct call){ STAGE_UNREAD,
			       arrives_ms,
			       arrives_ms + conditions->timeout_ms + draw(3) * draw(300),
			       .tries_left = tries_left,
			       .prompt_tokens = 10 + draw(4),
			       .max_tokens = 2 + draw(12),
			       .streams = !one_in(conditions->not_streamed) };
	if (call->leaves_ms < RUN_MS)
		world.has_timeout[call->leaves_ms] = true;
	/* Nothing tells a retry's job from that of an earlier try that ttft did not see. */
	if (ids == IDS_KEPT_FOR_RETRIES && retried && retried->is_traced)
		memcpy(call->client_id, retried->client_id, sizeof(call->client_id));
	else if (ids != IDS_NONE)
		snprintf(call->client_id, sizeof(call->client_id), "id%d",
			 ids == IDS_ONE_FOR_ALL ? 0 : index + 1);
	char key[sizeof(call->client_id)];

	if (*call->client_id)
		memcpy(key, call->client_id, sizeof(key));
	else
		snprintf(key, sizeof(key), "random%hd", (short)index);
	snprintf(call->reply_id, sizeof(call->reply_id), "chatcmpl-%s", key);
	snprintf(call->engine_id, sizeof(call->engine_id), "chatcmpl-%s-%08x", key, index);
}

static void end_call(struct call *call, enum ending ending)
{
	world.running -= call->stage == STAGE_RUNNING;
	call->stage = STAGE_OVER;
	send_http(call, (struct event){ EVENT_END, .end = { ending } });
}

static void read_call(struct call *call)
{
	const struct conditions *conditions = &world.conditions;
	int64_t arrived_ns = MS(1000 + call->arrives_ms);

	call->is_traced = world.now_ms >= conditions->trace_from_ms;
	if (one_in(conditions->transcriptions)) {
		call->is_traced = false;
		snprintf(call->reply_id, sizeof(call->reply_id), "transcribe-%td",
			 call - world.calls);
		snprintf(call->engine_id, sizeof(call->engine_id), "transcribe-%td-1",
			 call - world.calls);
	}
	call->stage = STAGE_PREPARING;
	call->ready_ms = world.now_ms + (one_in(conditions->slow_to_prepare) ? draw(2500) : 0);
	send_http(call,
		  (struct event){
			  EVENT_REQUEST,
			  .request = { .request_id = *call->client_id ? call->client_id : NULL,
				       .tcp = 1,
				       arrived_ns,
				       world.now_ns } });
	if (call->has_left)
		send_http(call,
			  (struct event){ EVENT_LEFT, .left = { MS(1000 + call->leaves_ms) } });
	send_http(call,
		  (struct event){ EVENT_READ, .read = { arrived_ns, 0, 100, call->streams } });
	if (!one_in(conditions->refused))
		return;
	send_http(call, (struct event){ EVENT_REPLY, .reply = { 429, 0, world.now_ns } });
	call->leaves_ms = RUN_MS;
	end_call(call, ENDING_COMPLETE);
}

static void submit_call(struct call *call)
{
	call->stage = STAGE_QUEUED;
	send_event((struct event){ EVENT_SUBMIT, .submit = { call->engine_id, call->reply_id,
							     call->prompt_tokens, UNKNOWN } });
	world.busy_until_ms = world.now_ms + draw(world.conditions.tokenise_ms + 1);
}

static void abort_call(const struct call *call)
{
	send_event((struct event){ EVENT_ABORT, .abort = { call->engine_id } });
}

static void write_tokens(struct call *call)
{
	bool stops = call->made < call->max_tokens && one_in(world.conditions.stop_string);
	bool is_last = stops || call->made == call->max_tokens;

	if (stops)
		abort_call(call);
	if (call->streams ? !call->written : is_last) {
		send_http(call, (struct event){ EVENT_REPLY,
						.reply = { 200, call->streams, world.now_ns } });
		send_http(call, (struct event){ EVENT_IDENTITY, .identity = { call->reply_id } });
	}
	if (call->streams || is_last)
		send_http(call, (struct event){ EVENT_CHUNK, .chunk = { 0, CONTENT_ANSWER } });
	send_http(call, (struct event){ EVENT_TRANSMITTED, .transmitted = { world.now_ns, 0 } });
	call->written = call->made;
	if (!is_last)
		return;
	send_http(call, (struct event){ EVENT_FINISH, .finish = { 0, stops ? "stop" : "length" } });
	if (!call->streams)
		send_http(call,
			  (struct event){ EVENT_USAGE, .usage = { call->prompt_tokens, UNKNOWN,
								  call->made, UNKNOWN } });
	call->leaves_ms = RUN_MS;
	end_call(call, ENDING_COMPLETE);
}

/* A turn of an event loop. A request whose client has left may still be submitted in it. */
static void run_front_end(void)
{
	struct call *next = NULL;

	for (struct call *call = world.calls; call < world.calls + world.count; call++) {
		if (call->stage == STAGE_UNREAD && call->arrives_ms <= world.now_ms) {
			read_call(call);
		} else if (call->stage == STAGE_OVER || call->stage == STAGE_UNREAD) {
			continue;
		} else if (call->has_left && !world.conditions.hides_leaving && draw(2)) {
			if (call->stage != STAGE_PREPARING && call->made < call->max_tokens)
				abort_call(call);
			end_call(call, ENDING_CUT);
		} else if (call->made > call->written) {
			write_tokens(call);
		}
		if (call->stage == STAGE_PREPARING && call->ready_ms <= world.now_ms &&
		    (!next || call->ready_ms < next->ready_ms))
			next = call;
	}
	if (next)
		submit_call(next);
}

static void run_engine(void)
{
	int64_t stamp_ns = world.now_ns;

	for (struct call *call = world.calls; call < world.calls + world.count; call++) {
		if (call->stage == STAGE_RUNNING && call->made < call->max_tokens) {
			const char *finish = ++call->made == call->max_tokens ? "length" : NULL;

			send_event(
				(struct event){ EVENT_OUTPUT, .output = { call->engine_id, finish,
									  0, stamp_ns, 1 } });
		} else if (call->stage == STAGE_QUEUED && world.running < world.conditions.places) {
			call->stage = STAGE_RUNNING;
			world.running++;
		}
	}
}

static void time_out(void)
{
	for (struct call *call = world.calls; call < world.calls + world.count; call++) {
		if (call->leaves_ms != world.now_ms)
			continue;
		call->has_left = true;
		send_http(call, (struct event){ EVENT_LEFT, .left = { UNKNOWN } });
		if (call->tries_left)
			add_call(world.now_ms + 1 + draw(50), call->tries_left - 1, call);
	}
}

static bool check_record(void *context, const struct record *record, const struct run *run)
{
	(void)context, (void)run;
	if (record->has_no_http)
		return true;

	const struct call *call = &world.calls[record->exchange - 1];
	const char *join = record->text[F_JOIN] ?: "", *job = record->text[F_ENGINE_REQUEST_ID];

	if (job && strcmp(job, call->engine_id) != 0)
		fail_msg("seed %u: %s has %s, by an %s join", world.first_seed, call->engine_id,
			 job, join);
	if (known(record->number[F_PROMPT_TOKENS]))
		assert_int_equal(record->number[F_PROMPT_TOKENS], call->prompt_tokens);
	/* A request that has its own id and was answered is always joined. */
	if (world.conditions.ids <= IDS_UNIQUE && record->outcome == OUTCOME_OK)
		assert_string_equal(join, "exact");
	tally.exact += !strcmp(join, "exact");
	tally.inferred += !strcmp(join, "inferred");
	tally.inferred_with_no_token += !strcmp(join, "inferred") && !call->written;
	tally.ambiguous += !strcmp(join, "ambiguous");
	return true;
}

static struct conditions draw_conditions(void)
{
	static const int tokenise_ms[] = { 0, 3, 20, 80, 400 };
	struct conditions conditions = { (enum ids)draw(IDS_MIXED + 1) };

	conditions.spread_ms = 1 + draw(3) * draw(6000) + draw(300);
	conditions.timeout_ms = 30 + draw(1000);
	conditions.tokenise_ms = tokenise_ms[draw(ARRAY_SIZE(tokenise_ms))];
	conditions.places = draw(5);
	conditions.trace_from_ms = sometimes(1 + draw(conditions.spread_ms));
	conditions.slow_to_prepare = sometimes(10);
	conditions.refused = sometimes(8);
	conditions.not_streamed = sometimes(2);
	conditions.transcriptions = sometimes(20);
	conditions.stop_string = sometimes(10);
	conditions.hides_leaving = !draw(4);
	return conditions;
}

static void play(unsigned int seed)
{
	world = (struct world){
		.seed = seed, seed, timeline_with_stages(check_record, NULL), .now_ns = MS(999)
	};
	world.conditions = draw_conditions();
	send_event((struct event){ EVENT_CHANNEL, .channel = { "vllm" } });
	for (int i = 0; i < CLIENTS; i++)
		add_call(1 + draw(world.conditions.spread_ms), draw(MOST_TRIES), NULL);
	for (; world.now_ms < RUN_MS; world.now_ms++) {
		world.now_ns = MAX(world.now_ns, MS(1000 + world.now_ms));
		if (world.has_timeout[world.now_ms])
			time_out();
		if (world.now_ms % STEP_MS == 0)
			run_engine();
		if (world.now_ms >= world.busy_until_ms)
			run_front_end();
		if (world.now_ms % 20 == 0)
			send_event((struct event){ EVENT_WATERMARK });
	}
	timeline_finish(world.timeline);
	timeline_free(world.timeline);
}

SLOW_TEST(under_any_overload_a_join_is_right_or_ambiguous)
{
	for (unsigned int seed = 1; seed <= RUNS; seed++)
		play(seed);
	/* In these a request is refused, just as one from before the trace is submitted under its
	 * id. */
	play(4674);
	play(4934);
	print_message("%d exact, %d inferred (%d with no token), %d ambiguous\n", tally.exact,
		      tally.inferred, tally.inferred_with_no_token, tally.ambiguous);
	/* Without this, joining nothing at all would pass. */
	assert_true(tally.inferred_with_no_token > 2 * RUNS);
	assert_true(tally.inferred - tally.inferred_with_no_token > RUNS);
	assert_true(tally.ambiguous > RUNS);
}
