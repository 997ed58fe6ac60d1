/*
 * What comparing prompts costs, on ttft's own objects: from the bytes of a body or of a vLLM
 * message to the judged miss. It prints, for each kind of input, the nanoseconds for a token
 * without the comparison and with it, in rounds that take turns. Its last line is the memory that
 * it gained, in MiB. prompts TOKENS ROUNDS
 */
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/table.h"
#include "engine/engine.h"
#include "timeline/cache/judge.h"
#include "wire/codec/body.h"
#include "wire/prompt/text.h"

/* Far more than the tables hold, so that they are never in the processor's cache. */
#define TOKENS_IN_A_ROUND (16 << 20)
/* A document comes again after this many tokens of other prompts, as in a large cache. */
#define TOKENS_BETWEEN_USES (1 << 20)
#define VOCABULARY 150000
#define READ_BYTES 65536
#define PUT(to, literal) buffer_append(to, literal, sizeof(literal) - 1)

enum input { TOKEN_ARRAY, TOKEN_LIST, BODY, INPUTS };

static const char *const input_names[INPUTS] = { "array", "list", "body" };
static struct cache_history history;
static long tokens;

static int64_t cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static void put_32(struct buffer *to, char head, uint32_t number)
{
	buffer_append_byte(to, head);
	buffer_append(to, &(uint32_t){ htobe32(number) }, sizeof(number));
}

/* The first half is a document, and the second is new. Low ids are the commonest. */
static uint32_t token_at(long at, long number)
{
	long documents = TOKENS_BETWEEN_USES / tokens + 1;
	uint64_t hash = table_mix(
		(uint64_t)(at < tokens / 2 ? number % documents : number + documents) << 32,
		(uint64_t)at);

	return (uint32_t)(table_mix(hash, 1) % VOCABULARY) >> hash % 8;
}

static void put_frame(struct buffer *to, bool has_more, const struct buffer *frame)
{
	buffer_append_byte(to, (char)(2 + has_more));
	buffer_append(to, &(uint64_t){ htobe64(frame->size) }, sizeof(uint64_t));
	buffer_append(to, frame->data, frame->size);
}

static void make_message(struct buffer *to, enum input input, long number)
{
	static struct buffer request, array;

	request.size = array.size = 0;
	PUT(&request, "\x95\xaa"
		      "chatcmpl-a");
	if (input == TOKEN_ARRAY)
		PUT(&request, "\x93\xa3<i4\x91");
	put_32(&request, input == TOKEN_ARRAY ? '\xce' : '\xdd', (uint32_t)tokens);
	for (long at = 0; at < tokens; at++) {
		uint32_t token = token_at(at, number);

		if (input == TOKEN_ARRAY) {
			buffer_append(&array, &token, sizeof(token));
		} else if (token > UINT16_MAX) {
			put_32(&request, '\xce', token);
		} else if (token > INT8_MAX) {
			buffer_append_byte(&request, '\xcd');
			buffer_append(&request, &(uint16_t){ htobe16(token) }, sizeof(uint16_t));
		} else {
			buffer_append_byte(&request, (char)token);
		}
	}
	if (input == TOKEN_ARRAY)
		PUT(&request, "\x01");
	PUT(&request, "\xc0\x81\xa1n\x01\xc0");
	PUT(to, "\1\1\0");
	put_frame(to, input == TOKEN_ARRAY, &request);
	if (input == TOKEN_ARRAY)
		put_frame(to, false, &array);
}

/* Four bytes for each token, with an escaped quote or line end now and then. */
static void make_body(struct buffer *to, long number)
{
	PUT(to, "{\"model\": \"tiny\", \"messages\": [{\"role\": \"user\", \"content\": \"");
	for (long at = 0; at < tokens; at++) {
		uint32_t token = token_at(at, number);
		char word[] = { ' ', (char)('a' + token % 26), (char)('a' + token / 26 % 26),
				(char)('a' + token / 676 % 26) };

		buffer_append(to,
			      token % 100 == 0 ? " a\\\"" :
			      token % 100 == 1 ? "a.\\n" :
						 word,
			      4);
	}
	PUT(to, "\"}], \"stream\": true}");
}

static void judge(struct prompt_match match, int64_t port)
{
	static const struct limits limits;
	int64_t number = cache_history_add(&history, &match, port);

	cache_history_describe(&history, number, number, UNKNOWN, UNKNOWN);
	cache_history_start(&history, number, (struct cache_start){ 0, number, number, 0 });
	cache_history_end(&history, number);
	if (!cache_judge(&history, &(struct judged_prompt){ number, tokens, 0, .limits = &limits })
		     .is_compared)
		abort();
}

static void take_event(void *context, const struct event *event)
{
	if (event->kind != EVENT_JOB_PROMPT)
		return;
	judge(event->prompt.match, UNKNOWN);
	++*(long *)context;
}

static struct json ignore(void *context, const struct body_value *value)
{
	(void)context;
	(void)value;
	return (struct json){};
}

static void read_body(const struct buffer *bytes, struct prompt_index *index, long *judged)
{
	struct body *body = body_new(NULL, 1, false, ignore, NULL);
	struct prompt_text *text = index ? prompt_text_new(NULL) : NULL;
	struct seen_prompt prompt;

	for (size_t at = 0; at < bytes->size; at += READ_BYTES) {
		body_feed(body, bytes->data + at, MIN(READ_BYTES, bytes->size - at));
		if (text)
			prompt_text_feed(text, bytes->data + at, MIN(READ_BYTES, bytes->size - at));
	}
	if (text && prompt_text_finish(text, &prompt)) {
		judge(prompt_index_add(index, &prompt), 0);
		++*judged;
	}
	prompt_text_free(text);
	body_free(body);
}

static double run_round(enum input input, struct prompt_index *index)
{
	static long number;
	long count = TOKENS_IN_A_ROUND / tokens, judged = 0;
	struct event_sink sink = { take_event, &judged };
	struct lru_map remembered = {};
	struct channel_reader channels = engine_channels(&remembered);
	void *channel = channels.open(channels.context, &sink, 1, index);
	struct buffer bytes = {};
	int64_t spent_ns = 0;

	for (long i = 0; i < count; i++, number++, bytes.size = 0) {
		input == BODY ? make_body(&bytes, number) : make_message(&bytes, input, number);
		spent_ns -= cpu_ns();
		if (input == BODY)
			read_body(&bytes, index, &judged);
		for (size_t at = 0; input != BODY && at < bytes.size; at += READ_BYTES)
			channels.feed(channel, true, bytes.data + at,
				      MIN(READ_BYTES, bytes.size - at), 1);
		spent_ns += cpu_ns();
	}
	if (judged != (index ? count : 0))
		abort();
	channels.close(channel);
	lru_map_free(&remembered);
	buffer_free(&bytes);
	return (double)spent_ns / (double)(count * tokens);
}

static double resident_mib(void)
{
	char line[128] = "";
	FILE *file = fopen("/proc/self/statm", "r");

	if (!file || !fgets(line, sizeof(line), file) || fclose(file))
		abort();
	return strtod(strchr(line, ' '), NULL) * getpagesize() / MIB;
}

int main(int argc, char **argv)
{
	tokens = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
	if (tokens < 1 || tokens > TOKENS_IN_A_ROUND)
		return fputs("see the top of prompts.c\n", stderr), 2;

	struct prompt_index *index = prompt_index_new(table_seed);
	double before_mib = resident_mib();

	for (long round = strtol(argv[2], NULL, 10); round > 0; round--) {
		for (enum input input = 0; input < INPUTS; input++) {
			double without_ns = run_round(input, NULL);

			printf("%s %f %f\n", input_names[input], without_ns,
			       run_round(input, index));
		}
	}
	printf("%f\n", resident_mib() - before_mib);
	return 0;
}
