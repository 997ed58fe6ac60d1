/*
 * Decodes SGLang's engine channel: the requests that its front end writes, and the batches of
 * tokens that its detokenizer reads.
 *
 * Depending on the release, a message is a pickle or MessagePack. A pickle names its fields.
 * MessagePack has the class's name and then the fields by position, so their types are checked: a
 * release that moves a field is then refused instead of misread.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "engine/sglang/sglang.h"
#include "wire/codec/msgpack.h"
#include "wire/codec/pickle.h"

#define REQUEST "TokenizedGenerateReqInput"
#define REQUESTS "BatchTokenizedGenerateReqInput"
#define ABORT "AbortReq"
#define OUTPUTS "BatchTokenIDOutput"
#define HEALTH_CHECK_ID "HEALTH_CHECK"

#define MAX_RETRACTIONS 1000 /* the most preemptions that one message can add */

/* Positions in MessagePack. */
enum { AT_ID = 1, AT_BATCH = 3, AT_PROMPT, AT_ROOM = 27, AT_REQUEST_TIMES = 44 };
enum { AT_FINISHES = 3, AT_FLAT_TOKENS, AT_TOTALS = 8, AT_RANKS = 33, AT_STATS };
enum { STATS_PROMPT, STATS_CACHED, STATS_RETRACTIONS = 3, STATS_TIMES = 7 };
enum { TIMES_SCHEDULED = 2, TIMES_SAMPLED, TIMES_QUEUE, TIMES_HANDED_OVER };
/* Positions before release 1.0. The last two vary, so they are where a search begins. */
enum { OLD_PROMPTS = 11, OLD_TOTALS = 13, OLD_CACHED, OLD_RETRACTIONS = 34, OLD_TIMES = 37 };

/* The lists of a batch, with an item for each member. */
struct batch {
	struct value ids, finishes, totals, ranks;
	struct value stats;
	struct value prompts, cached, retractions, times, scheduled; /* before 1.0 */
	struct tree wrapped; /* the pickle that holds times */
	struct lru_map *remembered;
	int64_t wall_offset_ns;
};

struct member {
	char id[MAX_ID_BYTES];
	int64_t total, prompt_tokens, cached_tokens, retractions, scheduled_ns, sampled_ns;
	int64_t queued_ns; /* on a decode server, this is when its KV cache had arrived */
};

struct progress {
	int64_t submitted_ns, tokens, retractions;
	bool awaits_kv;
};

static bool is_class(struct value message, const char *name)
{
	return value_is(message.type == VALUE_LIST ? value_item(message, 0) : message, name);
}

static struct value field(struct value object, const char *name, size_t position)
{
	return object.type == VALUE_LIST ? value_item(object, position) : value_get(object, name);
}

/*
 * The prompt is a Python array. In MessagePack that is a 4-byte length, a type code and the items.
 */
static int64_t prompt_length(struct value prompt)
{
	const size_t head_bytes = 6;

	if (prompt.type != VALUE_BYTES)
		return pickle_length(prompt);
	if (prompt.size < head_bytes || memcmp(prompt.data, "\0\0\0\2\xa1", head_bytes - 1) != 0)
		return UNKNOWN;
	return pickle_array_length(prompt.data[head_bytes - 1], prompt.size - head_bytes);
}

/* Reads what MessagePack has in place of an object that it cannot encode, if the value is one. */
static bool unwrap_pickle(struct value wrapper, struct tree *tree)
{
	struct value pickle = field(wrapper, "data", 1);

	if (!is_class(wrapper, "PickleWrapper") || pickle.type != VALUE_BYTES)
		return false;
	tree_free(tree);
	pickle_read(tree, pickle.data, pickle.size);
	return true;
}

/* The front end puts its --disaggregation-mode among each request's times. Returns 0 if absent. */
static int64_t role_of(struct value request)
{
	struct value times = field(request, "time_stats", AT_REQUEST_TIMES);
	struct tree wrapped = {};
	struct value mode =
		value_get(unwrap_pickle(times, &wrapped) ? wrapped.root : times, "disagg_mode");

	/* Older releases send a member of an enum, and not its value. */
	if (mode.type == VALUE_OBJECT)
		mode = value_argument(mode, 0);

	int64_t role = value_is(mode, "prefill") ? JOB_PREFILL :
		       value_is(mode, "decode")	 ? JOB_DECODE :
		       value_is(mode, "null")	 ? JOB_BOTH :
						   0;

	tree_free(&wrapped);
	return role;
}

static bool decode_request(const struct origin *origin, struct value request)
{
	int64_t prompt_tokens = prompt_length(field(request, "input_ids", AT_PROMPT));
	int64_t room = value_count(field(request, "bootstrap_room", AT_ROOM));
	char id[MAX_ID_BYTES], shared_id[24];

	if (!value_text(field(request, "rid", AT_ID), id, sizeof(id)))
		return false;
	if (starts_with(id, HEALTH_CHECK_ID))
		return true;

	struct progress *progress = lru_map_add(origin->remembered, id, sizeof(*progress));

	progress->submitted_ns = origin->time_ns;

	struct event event = submit_event(id);

	event.submit.prompt_tokens = prompt_tokens;
	event.submit.role = role_of(request);
	progress->awaits_kv = event.submit.role == JOB_DECODE;
	event.submit.deferral = progress->awaits_kv ? DEFERRAL_REMOTE_KV : DEFERRAL_NONE;
	/* The router gives both servers the number of the room in which they find each other. */
	if (known(room) && (progress->awaits_kv || event.submit.role == JOB_PREFILL)) {
		snprintf(shared_id, sizeof(shared_id), "%" PRId64, room);
		event.submit.shared_id = shared_id;
	}
	origin_send(origin, event);
	return true;
}

static bool decode_written(const struct origin *origin, struct value message)
{
	struct value batch = field(message, "batch", AT_BATCH);
	char id[MAX_ID_BYTES];

	if (is_class(message, REQUEST))
		return decode_request(origin, message);
	for (size_t i = 0; is_class(message, REQUESTS) && i < value_length(batch); i++)
		if (!decode_request(origin, value_item(batch, i)))
			return false;
	if (is_class(message, ABORT) && value_text(field(message, "rid", AT_ID), id, sizeof(id)))
		origin_send(origin, (struct event){ EVENT_ABORT, .abort = { id } });
	return true;
}

static bool holds_counts(struct value list)
{
	return known(value_count(value_item(list, 0)));
}

static void open_old_list(struct value message, struct batch *batch)
{
	struct value retractions = value_item(message, OLD_RETRACTIONS);

	batch->totals = value_item(message, OLD_TOTALS);
	batch->prompts = value_item(message, OLD_PROMPTS);
	batch->cached = value_item(message, OLD_CACHED);
	batch->retractions =
		holds_counts(retractions) ? retractions : value_item(message, OLD_RETRACTIONS + 1);
	for (size_t at = OLD_TIMES; at < MIN(value_length(message), MAX_KEPT_ITEMS); at++) {
		if (!unwrap_pickle(value_item(message, at), &batch->wrapped))
			continue;
		batch->times = batch->wrapped.root;
		batch->ranks = value_item(message, at - 1);
	}
}

static void open_batch(struct value message, struct batch *batch)
{
	*batch = (struct batch){
		.ids = field(message, "rids", AT_ID),
		.finishes = field(message, "finished_reasons", AT_FINISHES),
		.prompts = value_get(message, "prompt_tokens"),
		.cached = value_get(message, "cached_tokens"),
		.retractions = value_get(message, "retraction_counts"),
		.times = value_get(message, "time_stats"),
		.scheduled = value_get(message, "forward_entry_time"),
	};
	if (value_item(message, AT_FLAT_TOKENS).type == VALUE_LIST) {
		open_old_list(message, batch);
		return;
	}
	batch->totals = field(message, "completion_tokens", AT_TOTALS);
	batch->ranks = field(message, "dp_ranks", AT_RANKS);
	batch->stats = field(message, "request_stats", AT_STATS);
}

/* A stamp is on the wall clock, or comes with its offset from that clock. */
static int64_t stamp_of(const struct batch *batch, struct value stamp, struct value to_wall_s)
{
	double seconds = stamp.real + (to_wall_s.type == VALUE_FLOAT ? to_wall_s.real : 0);

	if (stamp.type != VALUE_FLOAT || !(stamp.real > 0 && seconds > 0 && seconds < MAX_STAMP_S))
		return UNKNOWN;
	return (int64_t)(seconds * NS_PER_S) - batch->wall_offset_ns;
}

/*
 * Whether the wall clock was stepped while this job was open, which spoils its stamps. SGLang reads
 * the clock anew for each request, so later jobs are right.
 */
static bool spans_clock_step(const struct batch *batch, const char *id)
{
	if (!known(clock_wall_stepped_ns()))
		return false;

	const struct progress *progress = lru_map_find(batch->remembered, id, sizeof(*progress));

	return !progress || progress->submitted_ns <= clock_wall_stepped_ns();
}

static void read_stamps(const struct batch *batch, struct value times, struct member *member)
{
	struct value to_wall_s = value_get(times, "diff_realtime_monotonic");
	struct value queue_s = field(times, "queue_time", TIMES_QUEUE);

	member->scheduled_ns =
		stamp_of(batch, field(times, "forward_entry_time", TIMES_SCHEDULED), to_wall_s);
	member->sampled_ns =
		stamp_of(batch, field(times, "prefill_finished_time", TIMES_SAMPLED), to_wall_s);
	if (!known(member->sampled_ns))
		member->sampled_ns = stamp_of(
			batch, field(times, "decode_prebuilt_finish_time", TIMES_HANDED_OVER),
			to_wall_s);
	member->queued_ns = stamp_of(batch, value_get(times, "wait_queue_entry_time"), to_wall_s);
	if (known(member->scheduled_ns) && queue_s.type == VALUE_FLOAT && queue_s.real >= 0 &&
	    queue_s.real < MAX_STAMP_S)
		member->queued_ns = member->scheduled_ns - (int64_t)(queue_s.real * NS_PER_S);
}

static bool read_member(const struct batch *batch, size_t i, struct member *member)
{
	struct value stats = value_item(batch->stats, i), times = value_item(batch->times, i);
	struct value prompt = value_item(batch->prompts, i), cached = value_item(batch->cached, i);
	struct value retractions = value_item(batch->retractions, i);
	struct value finish = value_item(batch->finishes, i),
		     bare = value_item(batch->scheduled, i);

	if (stats.type > VALUE_NONE) {
		prompt = field(stats, "prompt_tokens", STATS_PROMPT);
		cached = field(stats, "cached_tokens", STATS_CACHED);
		retractions = field(stats, "retraction_count", STATS_RETRACTIONS);
		times = field(stats, "time_stats", STATS_TIMES);
	}

	if (!value_text(value_item(batch->ids, i), member->id, sizeof(member->id)))
		return false;
	if (spans_clock_step(batch, member->id))
		times = (struct value){};
	member->total = value_count(value_item(batch->totals, i));
	member->prompt_tokens = MIN(value_count(prompt), INT32_MAX);
	member->cached_tokens = value_count(cached);
	member->retractions = value_count(retractions);
	read_stamps(batch, times, member);
	/* The oldest releases send only one stamp, on the monotonic clock. */
	if (bare.type == VALUE_FLOAT && bare.real > 0 && bare.real < MAX_STAMP_S)
		member->scheduled_ns = (int64_t)(bare.real * NS_PER_S);
	return member->total >= 0 && member->total <= INT32_MAX &&
	       (finish.type == VALUE_NONE || finish.type == VALUE_MAP) &&
	       (stats.type <= VALUE_NONE || known(member->cached_tokens));
}

/* Only a step that gave a first token has a stamp. The others are dated by their arrival. */
static bool read_step(const struct batch *batch, int64_t time_ns, struct event *step)
{
	/* The oldest releases do not send the rank, even if there are several. */
	int64_t rank =
		batch->ranks.type ? MAX(value_count(value_item(batch->ranks, 0)), 0) : UNKNOWN;
	struct member member;

	*step = step_event(rank, time_ns, (int64_t)value_length(batch->ids), 0);
	for (size_t i = 0; i < value_length(batch->ids); i++) {
		if (!read_member(batch, i, &member))
			return false;
		step->step.running += value_item(batch->finishes, i).type == VALUE_NONE;
		if (member.total != 1)
			continue;
		step->step.scheduled_ns = MAX(step->step.scheduled_ns, member.scheduled_ns);
		if (known(member.sampled_ns) && (!i || member.sampled_ns < step->step.stamp_ns))
			step->step.stamp_ns = member.sampled_ns;
	}
	return batch->ids.type == VALUE_LIST;
}

/*
 * A decode server queues a job once its KV cache has arrived. The first token is the prefill
 * server's, so it needs no step, and is ready as soon as the job is scheduled.
 */
static void mark_handover(const struct origin *origin, struct member *member,
			  const struct progress *progress)
{
	/* A job that was retracted has been queued again since. */
	if (known(member->queued_ns) && member->retractions <= 0) {
		int64_t received_ns = MIN(member->queued_ns, member->scheduled_ns);

		origin_mark(origin, member->id, MARK_KV_REQUESTED,
			    MIN(progress->submitted_ns, received_ns));
		origin_mark(origin, member->id, MARK_KV_RECEIVED, received_ns);
	}
	origin_mark(origin, member->id, MARK_STARTED, member->scheduled_ns);
	member->sampled_ns = MAX(member->sampled_ns, member->scheduled_ns);
}

static void send_member(const struct origin *origin, struct member *member, struct value finish,
			const struct event *step)
{
	struct progress *progress = lru_map_find(origin->remembered, member->id, sizeof(*progress));
	char reason[32];

	if (!progress)
		return;
	if (progress->awaits_kv && !progress->tokens && known(member->scheduled_ns))
		mark_handover(origin, member, progress);

	struct event output = output_event(member->id, member->sampled_ns, 1);

	output.output.rank = step->step.rank;
	output.output.cached_tokens = member->cached_tokens;
	output.output.prompt_tokens = member->prompt_tokens;
	if (!progress->tokens && known(member->scheduled_ns))
		origin_mark(origin, member->id, MARK_SCHEDULED, member->scheduled_ns);
	/* A request that is not streamed is first sent at its 50th token, or its last. */
	if (!progress->tokens && member->total > 1 && known(member->sampled_ns)) {
		origin_send(origin, output);
		progress->tokens = 1;
	} else if (!progress->tokens && member->total > 1) {
		origin_mark(origin, member->id, MARK_UNDATED, UNKNOWN);
	}
	for (int i = 0; i < MAX_RETRACTIONS && progress->retractions < member->retractions; i++) {
		origin_mark(origin, member->id, MARK_PREEMPTED, UNKNOWN);
		progress->retractions++;
	}
	output.output.stamp_ns = step->step.stamp_ns;
	output.output.tokens = MAX(member->total - progress->tokens, 0);
	progress->tokens += output.output.tokens;
	if (finish.type == VALUE_MAP) {
		output.output.finish_reason =
			value_text(value_get(finish, "type"), reason, sizeof(reason)) ?: "other";
		lru_map_remove(origin->remembered, member->id);
	}
	origin_send(origin, output);
}

static bool decode_outputs(const struct origin *origin, struct value message)
{
	struct member member;
	struct batch batch;
	struct event step;

	open_batch(message, &batch);
	batch.remembered = origin->remembered;
	batch.wall_offset_ns = clock_wall_offset_ns();

	bool is_valid = read_step(&batch, origin->time_ns, &step);

	/* An idle rank of attention data parallelism sends empty batches. */
	if (is_valid && step.step.outputs)
		origin_send(origin, step);
	for (size_t i = 0; is_valid && i < value_length(batch.ids); i++) {
		read_member(&batch, i, &member);
		send_member(origin, &member, value_item(batch.finishes, i), &step);
	}
	tree_free(&batch.wrapped);
	return is_valid;
}

static bool is_array(const struct zmtp_message *message)
{
	unsigned char first = message->size ? message->body[0] : 0;

	return (first & 0xf0) == 0x90 || first == 0xdc;
}

static bool read_message(struct tree *tree, const struct zmtp_message *message)
{
	return is_array(message) ? msgpack_read(tree, message->body, message->size) :
				   pickle_read(tree, message->body, message->size) == message->size;
}

static bool holds_requests(struct value message)
{
	return is_class(message, REQUEST) || is_class(message, REQUESTS);
}

bool sglang_recognise(bool write, const struct zmtp_message *message, bool whole)
{
	struct tree tree = {};

	if (message->tag >= 0)
		return false;
	/* Look for the start of a class's name, which comes within an array's first few bytes. */
	if (!whole)
		return pickle_begins(message->body, message->size) ||
		       (is_array(message) && (memmem(message->body, message->size, "Toke", 4) ||
					      memmem(message->body, message->size, "Batc", 4)));

	bool is_known = read_message(&tree, message) &&
			(holds_requests(tree.root) || (!write && is_class(tree.root, OUTPUTS)));

	tree_free(&tree);
	return is_known;
}

int sglang_decode(bool write, const struct zmtp_message *message, const struct origin *origin)
{
	struct tree tree = {};
	char relay[32];

	/*
	 * With several front ends, the launcher reads their requests and writes them again. Those
	 * writes must not count as new jobs.
	 */
	snprintf(relay, sizeof(relay), "\n%d relays", origin->pid);
	if (write && lru_map_find(origin->remembered, relay, 0))
		return 0;

	bool is_valid = read_message(&tree, message);

	if (is_valid && write)
		is_valid = decode_written(origin, tree.root);
	else if (is_valid && holds_requests(tree.root))
		lru_map_add(origin->remembered, relay, 0);
	else if (is_valid && is_class(tree.root, OUTPUTS))
		is_valid = decode_outputs(origin, tree.root);

	int error = is_valid ? 0 : tree_is_full(&tree) ? -E2BIG : -EINVAL;

	tree_free(&tree);
	return error;
}
