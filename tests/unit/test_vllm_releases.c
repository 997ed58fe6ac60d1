/* Each vLLM release's own messages, as they are and with a field added, removed or moved. */
#include <endian.h>
#include <glob.h>
#include <inttypes.h>

#include "base/text.h"
#include "engine/vllm/messages.h"
#include "tests/unit/rig.h"

#define MOST_MESSAGES 16
#define REQUESTS 4

/* tests/support/vllm_messages.py wrote these. */
struct fixture {
	char release[32];
	int minor;
	struct message {
		int tag;
		struct buffer body;
	} messages[MOST_MESSAGES];
	size_t count;
};

enum target { TARGET_NONE, TARGET_REQUEST, TARGET_STEP, TARGET_OUTPUT, TARGETS };

struct change {
	enum target target;
	enum { INSERT, REMOVE, SWAP } kind;
	size_t at, other; /* for an insertion, other picks the value */
};

#define VALUE(bytes) \
	{ \
		bytes, sizeof(bytes) - 1 \
	}
static const struct bytes new_values[] = {
	VALUE("\xc0"),
	VALUE("\x80"), /* as trace headers are, when tracing is on and a request has none */
	VALUE("\x00"),
	VALUE("\x01"),
	VALUE("\x07"),
	VALUE("\xc3"),
	VALUE("\xcb\x3f\xe0\x00\x00\x00\x00\x00\x00"), /* 0.5 */
	VALUE("\xcb\x40\x8f\x40\x20\x00\x00\x00\x00"), /* a stamp from among the true ones */
	VALUE("\xa6secret"),
	VALUE("\x90"),
	VALUE("\x91\x05"),
	VALUE("\x92\x05\x06"),
	VALUE("\x91\xa6secret"),
	VALUE("\x81\xa1n\x03"),
};

static bool accept_any(void *context, const struct zmtp_message *message, bool whole)
{
	(void)context, (void)message, (void)whole;
	return true;
}

static void keep_message(void *context, const struct zmtp_message *message)
{
	struct fixture *fixture = context;

	assert_true(fixture->count < MOST_MESSAGES);
	fixture->messages[fixture->count].tag = message->tag;
	buffer_append(&fixture->messages[fixture->count++].body, message->body, message->size);
}

static struct fixture fixture_read(const char *path)
{
	struct buffer bytes = unit_read_file(path);
	struct fixture fixture = {};
	struct zmtp stream = { &(struct zmtp_handler){ accept_any, keep_message }, &fixture };
	const char *name = strrchr(path, '/') + 1;

	text_copy(fixture.release, sizeof(fixture.release), name, strlen(name) - strlen(".zmtp"));
	fixture.minor = starts_with(name, "0.") ? (int)strtol(name + 2, NULL, 10) : INT_MAX;
	zmtp_feed(&stream, bytes.data, bytes.size, 0);
	zmtp_reset(&stream);
	buffer_free(&bytes);
	return fixture;
}

static void for_each_release(void (*test)(const struct fixture *fixture))
{
	glob_t found;

	assert_int_equal(glob("tests/data/vllm/*.zmtp", 0, NULL, &found), 0);
	assert_true(found.gl_pathc >= 27);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		struct fixture fixture = fixture_read(found.gl_pathv[i]);

		test(&fixture);
		for (size_t k = 0; k < fixture.count; k++)
			buffer_free(&fixture.messages[k].body);
	}
	globfree(&found);
}

/* The fixtures' arrays are short, so a head is one byte or three. */
static size_t split_array(struct bytes array, struct bytes *items)
{
	struct msgpack whole = msgpack_open(array.data, array.size);
	const char *at = whole.data, *end = array.data + array.size;

	for (size_t i = 0; i < whole.size; i++) {
		size_t size = 1;

		while (at + size < end && !msgpack_is_whole(at, size))
			size++;
		items[i] = (struct bytes){ at, size };
		at += size;
	}
	return whole.size;
}

static void put_array(struct buffer *to, const struct bytes *items, size_t count)
{
	if (count < 16)
		buffer_append_byte(to, (char)(0x90 + count));
	else
		buffer_append(to, (char[]){ '\xdc', 0, (char)count }, 3);
	for (size_t i = 0; i < count; i++)
		buffer_append(to, items[i].data, items[i].size);
}

/* A message in pieces, since finding where each value ends is slow. */
static struct pieces {
	struct bytes fields[MAX_FIELDS], outputs[REQUESTS][MAX_FIELDS];
	size_t count, output_count, output_fields;
} pieces[MOST_MESSAGES];

/* Returns how many fields each target has. */
static void cut_into_pieces(const struct fixture *fixture, size_t counts[TARGETS])
{
	for (size_t i = 0; i < fixture->count; i++) {
		const struct message *message = &fixture->messages[i];
		struct pieces *cut = &pieces[i];
		struct bytes outputs[REQUESTS] = {};

		cut->count = split_array((struct bytes){ message->body.data, message->body.size },
					 cut->fields);
		cut->output_count = message->tag < 0 ? split_array(cut->fields[1], outputs) : 0;
		for (size_t k = 0; k < cut->output_count; k++)
			counts[TARGET_OUTPUT] = cut->output_fields =
				split_array(outputs[k], cut->outputs[k]);
		if (message->tag <= 0)
			counts[message->tag ? TARGET_STEP : TARGET_REQUEST] = cut->count;
	}
}

static void put_changed(struct buffer *to, const struct bytes *values, size_t count,
			const struct change *change)
{
	struct bytes items[MAX_FIELDS + 1];
	size_t kept = 0;

	for (size_t i = 0; i <= count; i++) {
		if (change && change->kind == INSERT && i == change->at)
			items[kept++] = new_values[change->other];
		if (i < count && !(change && change->kind == REMOVE && i == change->at))
			items[kept++] = values[i];
	}
	if (change && change->kind == SWAP) {
		items[change->at] = values[change->other];
		items[change->other] = values[change->at];
	}
	put_array(to, items, kept);
}

static struct buffer changed_body(int tag, const struct pieces *cut, const struct change *change)
{
	struct buffer body = {}, outputs = {};
	struct bytes values[MAX_FIELDS];

	memcpy(values, cut->fields, sizeof(values));
	if (tag < 0) {
		buffer_append_byte(&outputs, (char)(0x90 + cut->output_count));
		for (size_t i = 0; i < cut->output_count; i++)
			put_changed(&outputs, cut->outputs[i], cut->output_fields,
				    change->target == TARGET_OUTPUT ? change : NULL);
		values[1] = (struct bytes){ outputs.data, outputs.size };
	}
	put_changed(&body, values, cut->count,
		    tag <= 0 && change->target == (tag ? TARGET_STEP : TARGET_REQUEST) ? change :
											 NULL);
	buffer_free(&outputs);
	return body;
}

static void play_channel(const struct fixture *fixture, const struct change *change)
{
	static const double times_ms[] = { 2, 2, 2, 2, 2, 2, 30.1, 50.1, 55.1, 70.1, 90.1, 96 };
	uint32_t offsets[2] = {};

	assert_int_equal(fixture->count, ARRAY_SIZE(times_ms));
	for (size_t i = 0; i < fixture->count; i++) {
		int tag = fixture->messages[i].tag;
		struct buffer body = changed_body(tag, &pieces[i], change), frames = {};
		bool is_write = tag >= 0;

		if (is_write)
			buffer_append(&frames, (char[]){ 1, 1, (char)tag }, 3);
		buffer_append_byte(&frames, 2);
		buffer_append(&frames, &(uint64_t){ htobe64(body.size) }, sizeof(uint64_t));
		buffer_append(&frames, body.data, body.size);
		rig_take(&(struct socket_record){ AT(times_ms[i]), UINT32_MAX + (uint64_t)is_write,
						  .pid = RIG_PID, .offset = offsets[is_write],
						  .length = frames.size,
						  .kind = is_write ? RECORD_WRITE : RECORD_READ },
			 frames.data);
		offsets[is_write] += frames.size;
		buffer_free(&body);
		buffer_free(&frames);
	}
}

static void play_reply(const char *id, double first_ms, int choices, const char *finish,
		       const char *usage)
{
	char event[256];

	snprintf(event, sizeof(event), "X-Request-Id: %s\r\n", strchr(id, '-') + 1);
	rig_connect(0);
	rig_post(0, CHAT, event, STREAM);
	rig_write(1, STREAM_HEAD);
	if (!choices) {
		rig_record(95, (struct socket_record){ .kind = RECORD_PEER_LEFT });
		return;
	}
	for (int i = 0; i < 2 * choices; i++) {
		snprintf(event, sizeof(event),
			 "data: {\"id\":\"%s\",\"choices\":[{\"index\":%d,\"text\":\"a\","
			 "\"finish_reason\":\"%s\"}]%s}\n\n",
			 id, i % choices, i < choices ? "" : finish,
			 i + 1 == 2 * choices ? usage : "");
		rig_chunk(i < choices ? first_ms : 91, event);
	}
	rig_chunk(91, "");
}

#define USAGE(prompt, cached, output) \
	",\"usage\":{\"prompt_tokens\":" #prompt ",\"completion_tokens\":" #output \
	",\"prompt_tokens_details\":{\"cached_tokens\":" #cached "}}"

static void play(const struct fixture *fixture, const struct change *change, bool has_usage)
{
	rig_start();
	rig_event(0, (struct event){ EVENT_SERVER, .server = { "vllm", fixture->release,
							       .scheduling = SCHEDULING_SYNC } });
	play_channel(fixture, change);
	play_reply("chatcmpl-a", 31, 1, "length", has_usage ? USAGE(300, 48, 3) : "");
	play_reply("cmpl-b", 51, 2, "length", has_usage ? USAGE(5, 0, 4) : "");
	play_reply("chatcmpl-c", 51, 1, "stop", has_usage ? USAGE(40, 16, 5) : "");
	play_reply("chatcmpl-d", 0, 0, NULL, NULL);
	rig_finish(2000);
	assert_int_equal(rig.count, REQUESTS);
}

static void check_release(const struct fixture *fixture)
{
	static const struct {
		const char *id;
		double engine_wait_ms, prefill_ms;
		int prompt, cached, output;
	} truth[] = { { "chatcmpl-a", 8, 20, 300, 48, 3 },
		      { "0_cmpl-b-0", 29, 19, 5, 0, 4 },
		      { "chatcmpl-c", 29, 19, 40, 16, 5 } };
	size_t counts[TARGETS];

	cut_into_pieces(fixture, counts);
	play(fixture, &(struct change){}, false);
	for (size_t i = 0; i < ARRAY_SIZE(truth); i++) {
		assert_text(i, F_JOIN, "exact");
		assert_true(starts_with(rig.records[i].text[F_ENGINE_REQUEST_ID], truth[i].id));
		assert_ms(i, F_ENGINE_WAIT, truth[i].engine_wait_ms);
		assert_ms(i, F_PREFILL, truth[i].prefill_ms);
		assert_number(i, F_PROMPT_TOKENS, truth[i].prompt);
		assert_number(i, F_CACHED_TOKENS, truth[i].cached);
		assert_number(i, F_OUTPUT_TOKENS, truth[i].output);
		assert_number(i, F_DP_RANK, 1);
		assert_unknown(i, F_UNSPLIT_REASON);
		assert_text(i, F_ADAPTER, i == 2 ? "sql" : "(null)");
	}
	assert_number(0, F_EXTERNAL_CACHED_TOKENS, fixture->minor >= 20 ? 16 : UNKNOWN);
	assert_text(3, F_JOIN, "exact");
	assert_text(3, F_ROLE, "decode");
	assert_text(3, F_UNSPLIT_REASON, "no_token");
	assert_int_equal(rig.warnings, UINT64_C(1) << WARNING_POOLING);
}

TEST(every_vllm_release_gives_the_same_records)
{
	for_each_release(check_release);
}

static void describe(void *context, const struct event *event)
{
	if (event->kind == EVENT_STEP)
		fprintf(context, "%" PRId64 "/%" PRId64 " ", event->step.running,
			event->step.waiting);
	if (event->kind == EVENT_OUTPUT && event->output.finish_reason)
		fprintf(context, "%s ", event->output.finish_reason);
	if (event->kind == EVENT_STEP_COUNTS && event->step_counts.counts[STEP_DRAFTED] == 3)
		fprintf(context, "deferred %d fetching %d ",
			event->step_counts.counts[STEP_DEFERRED] == 1,
			event->step_counts.counts[STEP_FETCHING] == 1);
	if (event->kind == EVENT_ITERATION)
		fprintf(context, "%" PRId64 "+%" PRId64 "%s ", event->iteration.prompt_tokens,
			event->iteration.decode_tokens,
			event->iteration.gpu_ns == MS(12.5) ? " timed" : "");
}

static void check_statistics(const struct fixture *fixture)
{
	char *text, expected[256];
	size_t size;
	struct event_sink sink = { describe, open_memstream(&text, &size) };
	struct lru_map remembered = {};

	for (const struct message *each = fixture->messages;
	     each < fixture->messages + fixture->count; each++)
		assert_int_equal(engine_named("vllm")->decode(
					 each->tag >= 0,
					 &(struct zmtp_message){ each->tag, each->body.data,
								 each->body.size },
					 &(struct origin){ &sink, &remembered }),
				 0);
	fclose(sink.context);
	snprintf(expected, sizeof(expected),
		 "1/0 4/3 deferred %d fetching %d %s1/0 length length length 0/0 stop stop ",
		 fixture->minor >= 20, fixture->minor >= 32,
		 fixture->minor >= 35 ? "50+1 timed " :
		 fixture->minor >= 26 ? "50+1 " :
					"");
	if (strcmp(text, expected) != 0)
		fail_msg("%s gives '%s', not '%s'", fixture->release, text, expected);
	lru_map_free(&remembered);
	free(text);
}

TEST(every_vllm_release_gives_the_statistics_that_it_has)
{
	for_each_release(check_statistics);
}

/* Returns whether all of the record's figures are there. Each that is must be right. */
static bool is_whole(const struct record *record, const struct record *right, const char *what)
{
	static const enum field figures[] = {
		F_PREPROCESS,	 F_ENGINE_WAIT,		  F_PREFILL,
		F_POSTPROCESS,	 F_PROMPT_TOKENS,	  F_CACHED_TOKENS,
		F_OUTPUT_TOKENS, F_PREEMPTIONS,		  F_DP_RANK,
		F_TPOT,		 F_EXTERNAL_CACHED_TOKENS
	};
	bool has_all = true;

	for (size_t i = 0; i < ARRAY_SIZE(figures); i++) {
		enum field field = figures[i];

		if (record->number[field] == right->number[field])
			continue;
		if (known(record->number[field]) &&
		    (!record->estimated[field] || right->estimated[field]))
			fail_msg("%s: %s is %" PRId64 ", not %" PRId64, what, fields[field].name,
				 record->number[field], right->number[field]);
		/* Not every release has external hits, and a client that left may lack anything. */
		has_all &= field == F_EXTERNAL_CACHED_TOKENS || record->outcome != OUTCOME_OK;
	}
	for (enum field field = 0; field < FIELDS; field++)
		if (record->text[field] && strstr(record->text[field], "secret"))
			fail_msg("%s: %s holds a user's text", what, fields[field].name);
	return has_all;
}

static struct {
	int right, refused;
} tally;

static void check_change(const struct fixture *fixture, struct change change,
			 const struct record *right, bool has_usage)
{
	uint64_t warning_texts = UINT64_C(1) << WARNING_CHANNEL_UNKNOWN |
				 UINT64_C(1) << WARNING_CHANNEL_MISREAD |
				 UINT64_C(1) << WARNING_CHANNEL_PARTLY_READ;
	bool has_all = true;
	char what[128];

	snprintf(what, sizeof(what), "%s, target %d, kind %d, at %zu and %zu, usage %d",
		 fixture->release, change.target, change.kind, change.at, change.other, has_usage);
	play(fixture, &change, has_usage);
	for (size_t i = 0; i < REQUESTS; i++)
		has_all &= is_whole(&rig.records[i], &right[i], what);
	if (rig.warnings & ~warning_texts & ~(UINT64_C(1) << WARNING_POOLING) ||
	    __builtin_popcountll(rig.warnings & warning_texts) > 1 ||
	    (!has_all && !strstr(rig.warning_texts, fixture->release)))
		fail_msg("%s: the warnings are '%s'", what, rig.warning_texts);
	/* A new optional field is the commonest change of all. */
	if (change.kind == INSERT && change.other < 2 && fixture->minor >= 20 &&
	    (!has_all || rig.warnings != UINT64_C(1) << WARNING_POOLING))
		fail_msg("%s: an empty field was enough to change what was read", what);
	tally.right += has_all;
	tally.refused += !has_all;
}

static void check_changes_with(const struct fixture *fixture, const size_t *counts, bool has_usage)
{
	struct record right[REQUESTS];

	play(fixture, &(struct change){}, has_usage);
	memcpy(right, rig.records, sizeof(right));
	for (enum target target = TARGET_REQUEST; target < TARGETS; target++) {
		for (size_t at = 0; at <= counts[target]; at++) {
			for (size_t value = 0; value < ARRAY_SIZE(new_values); value++)
				check_change(fixture, (struct change){ target, INSERT, at, value },
					     right, has_usage);
			if (at < counts[target])
				check_change(fixture, (struct change){ target, REMOVE, at }, right,
					     has_usage);
			for (size_t other = at + 1; other < counts[target]; other++)
				check_change(fixture, (struct change){ target, SWAP, at, other },
					     right, has_usage);
		}
	}
}

static void check_changes(const struct fixture *fixture)
{
	static size_t last_counts[TARGETS];
	size_t counts[TARGETS] = {};

	cut_into_pieces(fixture, counts);
	if (!memcmp(counts, last_counts, sizeof(counts)))
		return;
	memcpy(last_counts, counts, sizeof(counts));
	/* Only a reply's usage tells one of the oldest releases' bare counts from another. */
	check_changes_with(fixture, counts, fixture->minor < 20);
}

SLOW_TEST(a_changed_layout_gives_the_right_figures_or_null_and_one_warning)
{
	for_each_release(check_changes);
	print_message("%d changes were read, and %d gave a warning\n", tally.right, tally.refused);
	assert_true(tally.refused > 0);
}
