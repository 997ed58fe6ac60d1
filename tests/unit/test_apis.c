/* Where the first token is, in each API and in each spelling of a stream. */
#include <zlib.h>

#include "tests/unit/rig.h"

#define EVENTS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* In these, ' stands for ". The last event counts 3 output tokens where the API can. */
static const struct stream {
	const char *path;
	const char *const *not_tokens;
	const char *token, *last;
	bool is_reasoning;
} streams[] = {
	{ CHAT,
	  EVENTS("{'choices':[{'delta':{'role':'assistant','content':''}}]}",
		 "{'choices':[{'delta':{'content':null,'tool_calls':[],'reasoning':''}}],'error':null}",
		 "{'choices':[],'usage':null,'content':'x'}"),
	  "{'choices':[{'delta':{'content':' '}}]}",
	  "{'choices':[],'usage':{'completion_tokens':3}}" },
	{ CHAT, EVENTS("{}"), "{'choices':[{'delta':{'reasoning':'x'}}]}", NULL, true },
	{ CHAT, EVENTS("{}"), "{'choices':[{'delta':{'reasoning_content':'x'}}]}", NULL, true },
	{ CHAT, EVENTS("{}"),
	  "{'choices':[{'delta':{'tool_calls':[{'function':{'name':'f'}}]}}]}" },
	{ CHAT, EVENTS("{}"), "{'ch\\u006fices':[{'delta':{'\\u0063ontent':'\\n'}}]}" },
	{ "/gateway/v1/completions/?key=1",
	  EVENTS("{'choices':[{'text':'','logprobs':{'text':'x'}}]}"),
	  "{'choices':[{'text':''},{'index':1,'text':'x'}]}" },
	{ "/completions", EVENTS("{'choices':[{'text':''}]}"), "{'choices':[{'text':'x'}]}" },
	{ "/v1/responses",
	  EVENTS("{'type':'response.created','response':{'id':'r','output':[]}}",
		 "{'type':'response.in_progress'}",
		 "{'type':'response.output_item.added','item':{'a':1}}",
		 "{'type':'response.output_text.delta','delta':''}"),
	  "{'type':'response.output_text.delta','delta':'x'}",
	  "{'type':'response.completed','response':{'usage':{'output_tokens':3}}}" },
	{ "/v1/responses", EVENTS("{}"), "{'type':'response.reasoning_text.delta','delta':'x'}",
	  NULL, true },
	{ "/v1/responses", EVENTS("{}"),
	  "{'type':'response.function_call_arguments.delta','delta':'{'}" },
	{ "/v1/messages",
	  EVENTS("{'type':'message_start','message':{'id':'m','content':[]}}", "{'type':'ping'}",
		 "{'type':'content_block_start','content_block':{'type':'text','text':''}}",
		 "{'type':'content_block_delta','delta':{'text':''}}"),
	  "{'type':'content_block_delta','delta':{'type':'text_delta','text':'x'}}",
	  "{'type':'message_delta','delta':{'stop_reason':'end_turn'},'usage':{'output_tokens':3}}" },
	{ "/v1/messages", EVENTS("{}"), "{'type':'content_block_delta','delta':{'thinking':'x'}}",
	  NULL, true },
	{ "/completion", EVENTS("{'content':'','prompt_progress':{'total':9}}"), "{'content':'x'}",
	  "{'content':'','stop':true,'timings':{'predicted_n':3}}" },
	{ "/generate", EVENTS("{'text':''}"), "{'text':'x'}",
	  "{'text':'','meta_info':{'completion_tokens':3}}" },
	{ "/generate", EVENTS("{'text':['']}"), "{'text':['x']}" },
	{ "/inference/v1/generate", EVENTS("{'choices':[{'token_ids':[]}]}"),
	  "{'choices':[{'token_ids':[5]}]}" },
	{ "/generate_stream", EVENTS("{'token':{'id':1,'text':''}}"), "{'token':{'text':'x'}}",
	  "{'details':{'generated_tokens':3}}" },
	{ "/v2/models/m/generate_stream", EVENTS("{'text_output':''}"), "{'text_output':'x'}" },
	{ "/api/generate", EVENTS("{'response':'','done':false}"), "{'response':'x'}",
	  "{'done':true,'eval_count':3}" },
	{ "/api/chat", EVENTS("{'message':{'role':'assistant','content':''}}"),
	  "{'message':{'content':'x'}}" },
};

static const struct spelling {
	const char *start, *before, *after_comma, *after;
} spellings[] = {
	{ "", "data: ", "", "\n\n" },
	{ "\xef\xbb\xbf", "data:", " ", "\r\n\r\n" },
	{ ": hello\r\r", "id: 1\rdata: ", "\t", "\r: comment\r\r" },
	{ "\n", "event: message\ndata: ", "\ndata: ", "\nretry: 1\n\n\n" },
	{ "", "", "", "\n" },
	{ "\xef\xbb\xbf\r\n", "  ", "\r\n  ", "\r\n\r\n" },
};

static z_stream zlib;

static void send_text(double ms, const char *text, bool compressed)
{
	char packed[1024];

	zlib.next_in = (unsigned char *)text;
	zlib.avail_in = strlen(text);
	zlib.next_out = (unsigned char *)packed;
	zlib.avail_out = sizeof(packed);
	deflate(&zlib, Z_SYNC_FLUSH);
	if (*text && compressed)
		rig_chunk_bytes(ms, packed, sizeof(packed) - zlib.avail_out);
	else if (*text)
		rig_chunk(ms, text);
}

static void send_event(double ms, const char *event, const struct spelling *spelling, bool gzip)
{
	struct buffer text = {};

	buffer_append(&text, spelling->before, strlen(spelling->before));
	for (; *event; event++) {
		buffer_append_byte(&text, *event == '\'' ? '"' : *event);
		if (*event == ',')
			buffer_append(&text, spelling->after_comma, strlen(spelling->after_comma));
	}
	buffer_append(&text, spelling->after, strlen(spelling->after) + 1);
	send_text(ms, text.data, gzip);
	buffer_free(&text);
}

static void check_stream(const struct stream *stream, const struct spelling *spelling, bool gzip,
			 size_t piece_bytes)
{
	rig_start();
	rig.piece_bytes = piece_bytes;
	deflateInit2(&zlib, 6, Z_DEFLATED, 15 + 16, 8, Z_DEFAULT_STRATEGY);
	rig_connect(0);
	rig_post(0, stream->path, "", STREAM);
	rig_write(5, "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n");
	rig_write(5, gzip ? "CONTENT-ENCODING:GZip \r\n\r\n" : "\r\n");
	if (*spelling->start)
		send_text(5, spelling->start, gzip);
	for (const char *const *event = stream->not_tokens; *event; event++)
		send_event(6, *event, spelling, gzip);
	send_event(200, stream->token, spelling, gzip);
	if (stream->last)
		send_event(210, stream->last, spelling, gzip);
	rig_chunk(220, "");
	rig_finish(300);
	deflateEnd(&zlib);

	assert_int_equal(rig.count, 1);
	if (rig.records[0].number[F_SERVER_TTFT] != 200000)
		fail_msg("%s, spelling %td", stream->token, spelling - spellings);
	assert_text(0, F_OUTCOME, "ok");
	assert_ms(0, F_FIRST_BYTE, 5);
	assert_ms(0, F_TOTAL, 220);
	assert_number(0, F_FIRST_ANSWER, stream->is_reasoning ? UNKNOWN : 200000);
	assert_number(0, F_OUTPUT_TOKENS, stream->last ? 3 : 1);
	assert_int_equal(rig.records[0].estimated[F_OUTPUT_TOKENS], !stream->last);
}

TEST(every_api_gives_its_first_token_in_every_spelling_and_cutting)
{
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++)
		for (size_t j = 0; j < ARRAY_SIZE(spellings); j++)
			for (size_t way = 0; way < 6; way++)
				check_stream(&streams[i], &spellings[j], way & 1,
					     way / 2 * (way / 2));
}

TEST(an_error_under_status_200_is_an_error)
{
	static const char *const errors[][2] = {
		{ CHAT, "data: {\"error\":{\"message\":\"no\"}}\n\ndata: [DONE]\n\n" },
		{ CHAT, "data: {\"object\":\"error\",\"message\":\"no\"}\n\n" },
		{ CHAT, "event: error\ndata: no\n\n" },
		{ "/completion", "error: {\"code\":500}\n\n" },
		{ "/v1/messages", "data: {\"type\":\"error\"}\n\n" },
		{ "/v1/responses", "data: {\"type\":\"response.failed\"}\n\n" },
		{ "/api/chat", "{\"error\":\"no\"}\n" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(errors); i++) {
		rig_start();
		rig_connect(0);
		rig_post(0, errors[i][0], "", STREAM);
		rig_write(1, STREAM_HEAD);
		rig_chunk(40, errors[i][1]);
		rig_chunk(40, "");
		rig_finish(100);
		assert_text(0, F_OUTCOME, "error");
		assert_unknown(0, F_TTFT);
		assert_ms(0, F_WAITED, 40);
	}
}

TEST(a_token_is_found_behind_any_amount_of_other_json)
{
	struct buffer event = {};

	buffer_append(&event, "data: {\"a\":\"", 12);
	for (int i = 0; i < 200000; i++)
		buffer_append(&event, "\\\"\xc3\xa9}\\\\", 7);
	buffer_append(&event, "\",\"b\":", 6);
	for (int i = 0; i < 100000; i++)
		buffer_append(&event, "[0,", 3);
	buffer_append_byte(&event, '0');
	for (int i = 0; i < 100000; i++)
		buffer_append_byte(&event, ']');
	buffer_append_byte(&event, ',');
	buffer_append(&event, &TOKEN[strlen("data: {")], strlen(TOKEN) - strlen("data: {"));

	rig_start();
	rig_connect(0);
	rig_post(0, CHAT, "", STREAM);
	rig_write(1, STREAM_HEAD);
	rig_chunk_bytes(30, event.data, event.size);
	rig_finish(100);
	buffer_free(&event);
	assert_ms(0, F_SERVER_TTFT, 30);
}

TEST(tpot_counts_tokens_by_usage_and_follows_the_first_choice)
{
	rig_start();
	rig_connect(0);
	rig_post(0, CHAT, "", STREAM);
	rig_write(1, STREAM_HEAD);
	rig_chunk(600, TOKEN);
	rig_chunk(700, TOKEN);
	rig_chunk(850, TOKEN "data: {\"usage\":{\"completion_tokens\":11}}\n\n");
	rig_chunk(850, "");
	rig_post(1000, CHAT, "", STREAM);
	rig_write(1001, STREAM_HEAD);
	rig_chunk(1010, "data: {\"choices\":[{\"index\":1,\"text\":\"a\"}]}\n\n");
	rig_chunk(1011, TOKEN);
	rig_chunk(1030, "data: {\"choices\":[{\"index\":1,\"text\":\"a\"}]}\n\n");
	rig_chunk(1090, TOKEN);
	rig_chunk(1090, "");
	rig_finish(2000);
	assert_ms(0, F_TPOT, 25);
	assert_ms(0, F_MAX_ITL, 150);
	assert_false(rig.records[0].estimated[F_TPOT]);
	assert_ms(1, F_TPOT, 20);
	assert_number(1, F_OUTPUT_TOKENS, 4);
	assert_true(rig.records[1].estimated[F_TPOT]);
}
