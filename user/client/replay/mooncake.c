/* Checks the lines of a Mooncake trace, and finds the prefixes that its prompts share. */
#include "client/replay/mooncake.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/table.h"
#include "base/text.h"
#include "client/documents.h"

#define BLOCK_TOKENS 512
#define MAX_BLOCKS 8388608
#define MAX_TIMESTAMP_MS 4e12 /* Unix time fits, until 2096 */
#define MAX_EXACT_DOUBLE 9007199254740992.0
#define LINE_FORM \
	"a capture, or JSON lines with \"timestamp\", \"input_length\" and \"output_length\""

struct line {
	struct replayed_request request;
	uint32_t number; /* orders the lines that have one timestamp */
	uint32_t first_key, key_count;
};

/* One block of one prompt. */
struct block {
	uint64_t key; /* a hash of its id and of the ids before it */
	int32_t request, depth;
};

struct trace_reader {
	const char *name;
	const char *place;   /* of the line that is being read */
	struct buffer lines; /* struct line */
	struct buffer keys;  /* uint64_t */
	int64_t without_length, without_output, with_few_ids;
};

static int refuse(const struct trace_reader *reader, const char *key, struct json_object *value,
		  const char *wanted)
{
	return log_error(-EINVAL, "%s has \"%s\": %.40s at %s; give %s", reader->name, key,
			 json_object_to_json_string(value), reader->place, wanted);
}

static int find_member(const struct trace_reader *reader, struct json_object *line, const char *key,
		       struct json_object **value)
{
	return json_object_object_get_ex(line, key, value) ?
		       0 :
		       log_error(-EINVAL, "%s has no \"%s\" at %s; give " LINE_FORM, reader->name,
				 key, reader->place);
}

static int read_arrival(const struct trace_reader *reader, struct json_object *line,
			int64_t *arrival_ns)
{
	struct json_object *value;

	if (find_member(reader, line, "timestamp", &value))
		return -EINVAL;

	double ms = document_number(value);

	if (!(ms >= 0 && ms <= MAX_TIMESTAMP_MS))
		return refuse(reader, "timestamp", value,
			      "a number of milliseconds from 0, without quotes");
	*arrival_ns = llround(ms * 1000) * NS_PER_US;
	return 0;
}

/* A null length gives -1. */
static int read_length(const struct trace_reader *reader, struct json_object *line, const char *key,
		       int32_t *tokens)
{
	struct json_object *value;

	if (find_member(reader, line, key, &value))
		return -EINVAL;

	double number = document_number(value);

	if (value && !(number >= 0 && number <= MAX_PROMPT_TOKENS && number == floor(number)))
		return refuse(reader, key, value,
			      "a whole number of tokens up to 10000000, without quotes");
	*tokens = value ? (int32_t)number : -1;
	return 0;
}

/* json-c clamps an integer that is over 64 bits, which would make different ids the same. */
static bool read_id(struct json_object *value, uint64_t *id)
{
	double number = document_number(value);

	*id = number < 0 ? (uint64_t)json_object_get_int64(value) : json_object_get_uint64(value);
	if (json_object_is_type(value, json_type_int))
		return number < 0 ? (int64_t)*id != INT64_MIN : *id != UINT64_MAX;
	return fabs(number) < MAX_EXACT_DOUBLE && number == floor(number);
}

static int read_keys(struct trace_reader *reader, struct json_object *ids, struct line *line)
{
	size_t count = document_length(ids), tokens = line->request.prompt_tokens;
	uint64_t key = 1, id;

	if (ids && !json_object_is_type(ids, json_type_array))
		return refuse(reader, "hash_ids", ids, "a list of whole numbers");
	if (count > (tokens + BLOCK_TOKENS - 1) / BLOCK_TOKENS)
		return log_error(
			-EINVAL,
			"%s has %zu \"hash_ids\" for %zu tokens at %s; give one id for each block of %d tokens",
			reader->name, count, tokens, reader->place, BLOCK_TOKENS);
	line->first_key = ITEM_COUNT(uint64_t, &reader->keys);
	line->key_count = count;
	if (line->first_key + count > MAX_BLOCKS)
		return log_error(-E2BIG, "%s has over %d \"hash_ids\" by %s; give a shorter trace",
				 reader->name, MAX_BLOCKS, reader->place);
	reader->with_few_ids += count && count < tokens / BLOCK_TOKENS;
	for (size_t i = 0; i < count; i++) {
		if (!read_id(document_item(ids, i), &id))
			return log_error(
				-EINVAL,
				"%s has %.40s among its \"hash_ids\" at %s; give whole numbers of up to 64 bits, without quotes",
				reader->name, json_object_to_json_string(document_item(ids, i)),
				reader->place);
		key = table_mix(table_mix(key, i + 2), id);
		buffer_append(&reader->keys, &key, sizeof(key));
	}
	return 0;
}

static int take_line(void *context, struct json_object *value, const char *place)
{
	struct trace_reader *reader = context;
	struct line line = { .number = ITEM_COUNT(struct line, &reader->lines) };
	struct replayed_request *request = &line.request;

	reader->place = place;
	if (read_arrival(reader, value, &request->arrival_ns) ||
	    read_length(reader, value, "input_length", &request->prompt_tokens) ||
	    read_length(reader, value, "output_length", &request->output_tokens))
		return -EINVAL;
	if (request->prompt_tokens <= 0 || request->output_tokens < 0) {
		reader->without_length++;
		return 0;
	}
	if (line.number == MAX_REPLAYED_REQUESTS)
		return log_error(-E2BIG, "%s has over %d requests by %s; give a shorter trace",
				 reader->name, MAX_REPLAYED_REQUESTS, place);
	reader->without_output += !request->output_tokens;
	request->output_tokens = MAX(request->output_tokens, 1);

	int error = read_keys(reader, document_at(value, "hash_ids"), &line);

	buffer_append(&reader->lines, &line, sizeof(line));
	return error;
}

static int by_arrival(const void *left, const void *right)
{
	const struct line *a = left, *b = right;

	if (a->request.arrival_ns != b->request.arrival_ns)
		return a->request.arrival_ns < b->request.arrival_ns ? -1 : 1;
	return (int)a->number - (int)b->number;
}

static int by_key_then_arrival(const void *left, const void *right)
{
	const struct block *a = left, *b = right;

	return a->key == b->key ? a->request - b->request : a->key < b->key ? -1 : 1;
}

/* How many tokens of its prompt come up to the end of the block. */
static int32_t end_of(const struct replay_workload *workload, const struct block *block)
{
	return MIN(workload->requests[block->request].prompt_tokens,
		   (block->depth + 1) * BLOCK_TOKENS);
}

/* Sorting brings each block's uses together. A use shares it with the fullest use before it. */
static void share_blocks(struct replay_workload *workload, struct block *blocks, size_t count)
{
	qsort(blocks, count, sizeof(*blocks), by_key_then_arrival);
	for (const struct block *block = blocks, *fullest = NULL; block < blocks + count; block++) {
		if (!fullest || fullest->key != block->key || fullest->request == block->request) {
			fullest = block;
			continue;
		}

		struct replayed_request *request = &workload->requests[block->request];
		int32_t shared = MIN(end_of(workload, block), end_of(workload, fullest));

		if (shared > request->shared_tokens) {
			request->shared_tokens = shared;
			request->parent = fullest->request;
		}
		if (end_of(workload, block) > shared)
			fullest = block;
	}
	for (size_t i = 0; i < workload->count; i++)
		if (workload->requests[i].shared_tokens)
			replay_share(workload, i, workload->requests[i].parent,
				     workload->requests[i].shared_tokens);
}

static void make_workload(struct trace_reader *reader, struct replay_workload *workload)
{
	struct line *lines = (struct line *)reader->lines.data;
	const uint64_t *keys = (const uint64_t *)reader->keys.data;
	struct block *blocks = xzalloc((ITEM_COUNT(uint64_t, &reader->keys) + 1) * sizeof(*blocks));
	size_t block_count = 0;

	workload->count = ITEM_COUNT(struct line, &reader->lines);
	workload->requests = xzalloc(workload->count * sizeof(*workload->requests));
	qsort(lines, workload->count, sizeof(*lines), by_arrival);
	for (size_t i = 0; i < workload->count; i++) {
		workload->requests[i] = lines[i].request;
		for (uint32_t depth = 0; depth < lines[i].key_count; depth++)
			blocks[block_count++] = (struct block){ keys[lines[i].first_key + depth],
								(int32_t)i, (int32_t)depth };
	}
	share_blocks(workload, blocks, block_count);
	free(blocks);
}

static void log_lines(const struct trace_reader *reader, int64_t count, const char *what)
{
	if (count)
		log_line("%s has %lld request%s with %s", reader->name, (long long)count,
			 plural(count), what);
}

int mooncake_read(const char *path, const char *name, struct replay_workload *workload)
{
	struct trace_reader reader = { name };
	int error = documents_read(path, name, LINE_FORM, take_line, &reader);

	if (!error && !reader.lines.size)
		error = log_error(-ENODATA,
				  "%s has no request with a prompt and known lengths to replay",
				  name);
	if (!error) {
		log_lines(&reader, reader.without_length,
			  "an empty prompt or a null length; those are left out");
		log_lines(&reader, reader.without_output, "no output; those ask for one token");
		log_lines(
			&reader, reader.with_few_ids,
			"fewer \"hash_ids\" than blocks of 512 tokens; the rest of such a prompt is not shared");
		make_workload(&reader, workload);
	}
	buffer_free(&reader.lines);
	buffer_free(&reader.keys);
	return error;
}
