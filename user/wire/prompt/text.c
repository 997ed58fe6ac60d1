/* Follows the top level of a JSON object, and copies the members that make up its prompt. */
#include "wire/prompt/text.h"

#include <string.h>

#include "base/buffer.h"

#define KEY_BYTES 24
/* A message's role is looked for this near to either of its ends. */
#define ROLE_BYTES 32
/* The members of a message's parts lie this deep in the conversation, or deeper. */
#define MESSAGE_PART_DEPTH 4

/* The parts before PART_MODEL are the prompt, in its order. */
enum part {
	PART_SYSTEM,
	PART_TOOLS,
	PART_CONVERSATION,
	PART_MODEL,
	PART_ADAPTER,
	PART_SALT,
	PART_USES_CACHE,
	PARTS
};

static const struct {
	const char *key;
	enum part part;
} members[] = {
	{ "messages", PART_CONVERSATION },
	{ "prompt", PART_CONVERSATION },
	{ "input", PART_CONVERSATION },
	{ "inputs", PART_CONVERSATION },
	{ "input_ids", PART_CONVERSATION },
	{ "token_ids", PART_CONVERSATION },
	{ "text", PART_CONVERSATION },
	{ "text_input", PART_CONVERSATION },
	{ "system", PART_SYSTEM },
	{ "instructions", PART_SYSTEM },
	{ "tools", PART_TOOLS },
	{ "functions", PART_TOOLS },
	{ "documents", PART_TOOLS },
	{ "model", PART_MODEL },
	{ "lora", PART_ADAPTER },
	{ "lora_path", PART_ADAPTER },
	{ "lora_request", PART_ADAPTER },
	{ "cache_salt", PART_SALT },
	{ "extra_key", PART_SALT },
	{ "cache_prompt", PART_USES_CACHE },
};

/* These keys bring tokens that the text lacks: those of media, of stored turns, or of an infill. */
static const char *const other_inputs[] = {
	"image_data",	  "audio_data",	  "video_data",	  "previous_response_id", "conversation",
	"session_params", "input_prefix", "input_suffix", "input_extra",
};
/* The same, in a part of a message. */
static const char *const media_keys[] = {
	"image_url", "audio_url", "video_url", "input_audio", "input_video",
	"file_id",   "file_data", "file_url",  "source",
};

struct prompt_text {
	struct share *share;
	struct buffer parts[PARTS];
	size_t bytes, counted_bytes;
	size_t first_message_end; /* in PART_CONVERSATION, or 0 */

	enum { BEFORE_OBJECT, IN_KEY, IN_VALUE, AFTER_OBJECT, REFUSED } state;
	enum part part; /* of the value that is being read, or PARTS to skip it */
	size_t depth;	/* within that value */
	bool in_string, is_escaped;
	bool is_at_other_input; /* its key has been read, and its value may yet be null */
	bool is_partial;
	char key[KEY_BYTES];
	size_t key_size;
};

struct prompt_text *prompt_text_new(struct share *share)
{
	struct prompt_text *text = share_allocate(share, sizeof(*text));

	text->share = share;
	return text;
}

static void free_parts(struct prompt_text *text)
{
	for (enum part part = 0; part < PARTS; part++)
		buffer_free(&text->parts[part]);
}

void prompt_text_free(struct prompt_text *text)
{
	if (!text)
		return;
	free_parts(text);
	share_resize(text->share, text->counted_bytes, 0);
	share_free(text->share, text, sizeof(*text));
}

static void keep(struct prompt_text *text, const char *from, const char *until)
{
	size_t size = until - from;

	if (text->part == PARTS || !size)
		return;
	text->bytes += size;
	if (text->bytes > MAX_PROMPT_BYTES)
		text->state = REFUSED;
	else
		buffer_append(&text->parts[text->part], from, size);
}

/* Returns where the string ends, after its quote, or else `end`. */
static const char *skip_string(struct prompt_text *text, const char *at, const char *end)
{
	at += text->is_escaped;
	text->is_escaped = false;
	while (at < end) {
		const char *stop = memchr(at, '"', end - at) ?: end, *slashes = stop;

		while (slashes > at && slashes[-1] == '\\')
			slashes--;
		if (stop == end) {
			text->is_escaped = (stop - slashes) % 2;
			break;
		}
		at = stop + 1;
		if ((stop - slashes) % 2 == 0) {
			text->in_string = false;
			return at;
		}
	}
	return end;
}

static bool is_key(const struct prompt_text *text, const char *key)
{
	return *key == *text->key && strlen(key) == text->key_size &&
	       !memcmp(key, text->key, text->key_size);
}

static void begin_value(struct prompt_text *text)
{
	text->state = IN_VALUE;
	text->part = PARTS;
	for (size_t i = 0; i < ARRAY_SIZE(members); i++)
		if (is_key(text, members[i].key))
			text->part = members[i].part;
	for (size_t i = 0; i < ARRAY_SIZE(other_inputs); i++)
		text->is_at_other_input |= is_key(text, other_inputs[i]);
	text->key_size = 0;
}

static void take_key_byte(struct prompt_text *text, char byte)
{
	if (text->in_string && (byte != '"' || text->is_escaped)) {
		text->is_escaped = byte == '\\' && !text->is_escaped;
		if (text->key_size < KEY_BYTES)
			text->key[text->key_size++] = byte;
	} else if (byte == '"') {
		text->in_string = !text->in_string;
	} else if (byte == ':') {
		begin_value(text);
	} else if (byte == '}') {
		text->state = AFTER_OBJECT;
	}
}

static bool is_space(char byte)
{
	return (unsigned char)byte <= ' ';
}

static bool ends_with_media_key(const struct buffer *json)
{
	for (size_t i = 0; i < ARRAY_SIZE(media_keys); i++) {
		size_t size = strlen(media_keys[i]), quoted_size = size + strlen("\"\":");
		const char *quote =
			json->size >= quoted_size ? json->data + json->size - quoted_size : "";

		if (*quote == '"' && !memcmp(quote + 1, media_keys[i], size))
			return true;
	}
	return false;
}

/* Returns where it stopped: after the value's end, or at `end`. */
static const char *take_value(struct prompt_text *text, const char *at, const char *end)
{
	const char *unkept = at;

	while (at < end && text->state == IN_VALUE) {
		if (text->in_string) {
			at = skip_string(text, at, end);
			continue;
		}

		char byte = *at++;

		if (text->is_at_other_input && !is_space(byte)) {
			text->is_partial |= byte != 'n';
			text->is_at_other_input = false;
		}
		if (byte == '"') {
			text->in_string = true;
		} else if (byte == '{' || byte == '[') {
			/* An object is no conversation: the Responses API has options in "text". */
			if (byte == '{' && !text->depth && text->part == PART_CONVERSATION)
				text->part = PARTS;
			text->depth++;
		} else if (byte == ':' && text->depth >= MESSAGE_PART_DEPTH &&
			   text->part == PART_CONVERSATION) {
			keep(text, unkept, at);
			unkept = at;
			text->is_at_other_input = ends_with_media_key(&text->parts[text->part]);
		} else if (!text->depth && (byte == ',' || byte == '}')) {
			text->state = byte == ',' ? IN_KEY : AFTER_OBJECT;
			keep(text, unkept, at - 1);
			return at;
		} else if (byte == '}' || byte == ']') {
			text->depth -= text->depth > 0;
			if (text->depth == 1 && text->part == PART_CONVERSATION &&
			    !text->first_message_end)
				text->first_message_end =
					text->parts[PART_CONVERSATION].size + (at - unkept);
		} else if (is_space(byte)) {
			keep(text, unkept, at - 1);
			unkept = at;
		}
	}
	keep(text, unkept, at);
	return at;
}

void prompt_text_feed(struct prompt_text *text, const char *data, size_t size)
{
	size_t held_bytes = 0;

	for (const char *at = data, *end = data + size; at < end && text->state != REFUSED;) {
		if (text->state == IN_VALUE)
			at = take_value(text, at, end);
		else if (text->state == IN_KEY)
			take_key_byte(text, *at++);
		else if (is_space(*at++))
			continue;
		else
			text->state =
				text->state == BEFORE_OBJECT && at[-1] == '{' ? IN_KEY : REFUSED;
	}
	if (text->state == REFUSED)
		free_parts(text);
	for (enum part part = 0; part < PARTS; part++)
		held_bytes += text->parts[part].capacity;
	share_resize(text->share, text->counted_bytes, held_bytes);
	text->counted_bytes = held_bytes;
}

static bool is_literal(const struct buffer *part, const char *literal)
{
	return part->size == strlen(literal) && !memcmp(part->data, literal, part->size);
}

/* The bytes of the conversation's first message, if that is a system prompt; or else 0. */
static size_t system_message_bytes(const struct prompt_text *text)
{
	static const char *const roles[] = { "\"role\":\"system\"", "\"role\":\"developer\"" };
	const char *message = text->parts[PART_CONVERSATION].data;
	size_t size = text->first_message_end, near = MIN(size, ROLE_BYTES);

	for (size_t i = 0; size && i < ARRAY_SIZE(roles); i++)
		if (memmem(message, near, roles[i], strlen(roles[i])) ||
		    memmem(message + size - near, near, roles[i], strlen(roles[i])))
			return size;
	return 0;
}

static uint64_t scope_add(uint64_t scope, const struct buffer *part)
{
	return prompt_scope_add(scope, part->data, is_literal(part, "null") ? 0 : part->size);
}

static void append(struct buffer *to, const struct buffer *from, size_t start, size_t end)
{
	if (end > start)
		buffer_append(to, from->data + start, end - start);
}

bool prompt_text_finish(struct prompt_text *text, struct seen_prompt *prompt)
{
	struct buffer *parts = text->parts, *conversation = &parts[PART_CONVERSATION];
	const struct buffer *whole = conversation;

	if (text->state != AFTER_OBJECT || !conversation->size)
		return false;
	if (parts[PART_SYSTEM].size || parts[PART_TOOLS].size) {
		size_t system_bytes = system_message_bytes(text);

		append(&parts[PART_SYSTEM], conversation, 0, system_bytes);
		append(&parts[PART_SYSTEM], &parts[PART_TOOLS], 0, parts[PART_TOOLS].size);
		append(&parts[PART_SYSTEM], conversation, system_bytes, conversation->size);
		whole = &parts[PART_SYSTEM];
	}
	*prompt = (struct seen_prompt){
		.content = { whole->data, whole->size },
		.scope = scope_add(scope_add(0, &parts[PART_MODEL]), &parts[PART_ADAPTER]),
		.salt = scope_add(0, &parts[PART_SALT]),
		.skips_cache = is_literal(&parts[PART_USES_CACHE], "false"),
		.is_partial = text->is_partial,
	};
	return true;
}
