/* The JSON writer. */
#include "output/json/writer.h"

#include <assert.h>
#include <math.h>

#include "base/text.h"
#include "output/values.h"

static bool is_plain_ascii(unsigned char byte)
{
	return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
}

static void put_character(FILE *file, uint32_t character)
{
	char bytes[4];

	if (character == '"' || character == '\\')
		putc_unlocked('\\', file);
	if (is_control(character))
		fprintf(file, "\\u%04x", character);
	else
		fwrite_unlocked(bytes, 1, utf8_put(bytes, character), file);
}

static void put_string(FILE *file, const char *text)
{
	putc_unlocked('"', file);
	while (*text) {
		if (is_plain_ascii(*text))
			putc_unlocked(*text++, file);
		else
			put_character(file, utf8_next(&text));
	}
	putc_unlocked('"', file);
}

static void put_wanted_break(struct json *json)
{
	if (json->wants_break)
		putc_unlocked('\n', json->file);
	json->wants_break = false;
}

/* Writes what comes before a value: a comma, a line break and the key, each if it is needed. */
static void begin_value(struct json *json, const char *key)
{
	struct json_level *level = json->depth ? &json->levels[json->depth - 1] : NULL;

	assert(!key == !(level && level->closer == '}'));
	if (level && level->has_items) {
		putc_unlocked(',', json->file);
		json->wants_break |= level->one_per_line;
	}
	if (level)
		level->has_items = true;
	put_wanted_break(json);
	if (key) {
		put_string(json->file, key);
		putc_unlocked(':', json->file);
	}
}

static void open_level(struct json *json, const char *key, char opener, struct json_level level)
{
	assert(json->depth < JSON_MAX_DEPTH);
	begin_value(json, key);
	putc_unlocked(opener, json->file);
	json->levels[json->depth++] = level;
}

void json_begin_object(struct json *json, const char *key)
{
	open_level(json, key, '{', (struct json_level){ '}' });
}

void json_begin_array(struct json *json, const char *key)
{
	open_level(json, key, '[', (struct json_level){ ']' });
}

void json_begin_lines(struct json *json, const char *key)
{
	open_level(json, key, '[', (struct json_level){ ']', .one_per_line = true });
}

void json_end(struct json *json)
{
	assert(json->depth);
	put_wanted_break(json);
	putc_unlocked(json->levels[--json->depth].closer, json->file);
}

void json_end_line(struct json *json)
{
	assert(json->depth == 1);
	json_end(json);
	putc_unlocked('\n', json->file);
}

void json_break(struct json *json)
{
	json->wants_break = true;
}

void json_null(struct json *json, const char *key)
{
	begin_value(json, key);
	fputs_unlocked("null", json->file);
}

void json_text(struct json *json, const char *key, const char *text)
{
	if (!text) {
		json_null(json, key);
		return;
	}
	begin_value(json, key);
	put_string(json->file, text);
}

void json_real(struct json *json, const char *key, double number)
{
	if (!isfinite(number)) {
		json_null(json, key);
		return;
	}
	begin_value(json, key);
	fprintf(json->file, "%.4f", number);
}

void json_number(struct json *json, const char *key, enum field_kind kind, int64_t number)
{
	if (!known(number)) {
		json_null(json, key);
		return;
	}
	begin_value(json, key);
	if (kind == KIND_TIME)
		putc_unlocked('"', json->file);
	put_number(json->file, kind, number);
	if (kind == KIND_TIME)
		putc_unlocked('"', json->file);
}
