/* The SGLang adapter, on messages made by each release's own classes, and on its command lines. */
#include <inttypes.h>

#include "base/clock.h"
#include "engine/sglang/sglang.h"
#include "tests/unit/unit.h"
#include "timeline/request.h"

/* The samples' stamps are about 100 s after this, on the wall clock. */
#define SAMPLE_WALL_NS (1800000000 * NS_PER_S)
#define ARRIVAL_NS (200 * NS_PER_S)

#define ARGV(...) ((char *const[]){ __VA_ARGS__, NULL })

static const char *const samples[] = {
	"1.0.1-pickle",	  "1.0.1-msgpack", "0.5.23-pickle",
	"0.5.23-msgpack", "0.5.10-pickle", "0.5.5-pickle",
};

static int64_t sample_ms(int64_t stamp_ns)
{
	if (stamp_ns < 0 || stamp_ns > ARRIVAL_NS)
		stamp_ns += clock_wall_offset_ns() - SAMPLE_WALL_NS;
	return (stamp_ns + NS_PER_MS / 2) / NS_PER_MS;
}

static void describe(void *context, const struct event *event)
{
	if (event->kind == EVENT_SUBMIT && event->submit.shared_id)
		fprintf(context, "submit %s to %s in room %s%s; ", event->submit.id,
			serving_role_names[event->submit.role], event->submit.shared_id,
			event->submit.deferral == DEFERRAL_REMOTE_KV ? ", deferred" : "");
	else if (event->kind == EVENT_SUBMIT)
		fprintf(context, "submit %s %" PRId64 "; ", event->submit.id,
			event->submit.prompt_tokens);
	else if (event->kind == EVENT_ABORT)
		fprintf(context, "abort %s; ", event->abort.id);
	else if (event->kind == EVENT_MARK && event->mark.type == MARK_SCHEDULED)
		fprintf(context, "%s at %" PRId64 "; ", event->mark.id,
			sample_ms(event->mark.stamp_ns));
	else if (event->kind == EVENT_MARK && event->mark.type == MARK_KV_RECEIVED)
		fprintf(context, "KV at %" PRId64 "; ", sample_ms(event->mark.stamp_ns));
	else if (event->kind == EVENT_MARK && event->mark.type == MARK_STARTED)
		fprintf(context, "started; ");
	else if (event->kind == EVENT_MARK && event->mark.type != MARK_KV_REQUESTED)
		fprintf(context, "%s; ",
			event->mark.type == MARK_PREEMPTED ? "retracted" : "undated");
	else if (event->kind == EVENT_OUTPUT)
		fprintf(context,
			"%s +%" PRId64 " at %" PRId64 " cached %" PRId64 " rank %" PRId64 " %s; ",
			event->output.id, event->output.tokens, sample_ms(event->output.stamp_ns),
			event->output.cached_tokens, MAX(event->output.rank, -1),
			event->output.finish_reason ?: "-");
	else if (event->kind == EVENT_CHANNEL_LOST)
		fprintf(context, "lost; ");
}

/* With a seed, it first changes a few bytes. */
static char *decode(const char *sample, size_t piece_bytes, unsigned int seed)
{
	char *text, path[128];
	size_t size;
	struct event_sink sink = { describe, open_memstream(&text, &size) };
	struct lru_map remembered = {};
	struct channel_reader channels = engine_channels(&remembered);

	for (int write = 2; write--;) {
		snprintf(path, sizeof(path), "tests/data/sglang/%s.%s", sample,
			 write ? "requests" : "outputs");

		struct buffer bytes = unit_read_file(path);
		void *channel = channels.open(channels.context, &sink, write, NULL);

		for (int i = 0; seed && i < 2; i++)
			bytes.data[rand_r(&seed) % MIN(bytes.size, 2000)] = (char)rand_r(&seed);
		for (size_t at = 0; at < bytes.size; at += piece_bytes)
			channels.feed(channel, write, bytes.data + at,
				      MIN(piece_bytes, bytes.size - at), ARRIVAL_NS);
		channels.close(channel);
		buffer_free(&bytes);
	}
	lru_map_free(&remembered);
	fclose(sink.context);
	return text;
}

TEST(each_sglang_release_gives_the_same_events)
{
	const char *start = "submit a 300; submit b 300; submit c 300; abort c; a at 100500; ";
	const char *rest = "a +1 at 100625 cached 7 rank 1 -; b at 100250; "
			   "b +1 at 100375 cached 9 rank 1 -; retracted; retracted; "
			   "b +2 at 100625 cached 9 rank 1 length; ";
	const char *oldest = "a +1 at 200000 cached 7 rank -1 -; b at 100250; undated; retracted; "
			     "retracted; b +3 at 200000 cached 9 rank -1 length; ";

	for (size_t i = 0; i < 2 * ARRAY_SIZE(samples); i++) {
		char *text = decode(samples[i / 2], i % 2 ? 7 : MIB, 0);

		assert_memory_equal(text, start, strlen(start));
		assert_string_equal(text + strlen(start),
				    i / 2 + 1 < ARRAY_SIZE(samples) ? rest : oldest);
		free(text);
	}
}

/* One request has each role. The decode server had queued its request for 200 ms. */
TEST(sglangs_prefill_and_decode_requests_share_their_room)
{
	for (int i = 0; i < 2; i++) {
		char *text = decode(i ? "1.0.1-pair-pickle" : "1.0.1-pair-msgpack", MIB, 0);

		assert_string_equal(text,
				    "submit a to decode in room 9223372036854775807, deferred; "
				    "submit b to prefill in room 9223372036854775807; "
				    "submit c 300; KV at 100300; started; a at 100500; "
				    "a +1 at 100502 cached 7 rank 1 -; b at 100250; "
				    "b +1 at 100375 cached 9 rank 1 -; retracted; retracted; "
				    "b +2 at 100502 cached 9 rank 1 length; ");
		free(text);
	}
}

TEST(damaged_sglang_messages_leak_no_prompt)
{
	for (unsigned int seed = 1; seed < 5000; seed++) {
		char *text = decode(samples[seed % ARRAY_SIZE(samples)], MIB, seed);

		assert_null(strstr(text, "secret"));
		free(text);
	}
}

TEST(sglangs_command_lines)
{
	assert_int_equal(sglang_process_kind(ARGV("python3", "-u", "-m", "sglang.launch_server")),
			 PROCESS_LAUNCHER);
	assert_int_equal(sglang_process_kind(ARGV("python3", "/bin/sglang", "generate")),
			 PROCESS_NONE);
	assert_int_equal(sglang_process_kind(ARGV("sglang::detokenizer_router")), PROCESS_NONE);
	assert_int_equal(sglang_rank(ARGV("sglang::scheduler_DP3_TP7")), 3);
	assert_int_equal(sglang_rank(ARGV("sglang::scheduler_MOE_DP1_TP1")), UNKNOWN);

	static const char text[] = "disable_overlap_schedule: true";
	struct config *config = config_parse(text, strlen(text));

	assert_int_equal(sglang_scheduling(ARGV("sglang", "serve"), config, NULL), SCHEDULING_SYNC);
	config_free(config);
	assert_int_equal(sglang_scheduling(ARGV("sglang", "serve", "--config", "gone"), NULL, NULL),
			 UNKNOWN);
	assert_int_equal(sglang_scheduling(ARGV("sglang", "serve", "--pp-size=2"), NULL, NULL),
			 SCHEDULING_DEEP);
}
