/* Lookups over the tokens that jsmn parses. */
#define COMPILE_JSMN
#include "wire/codec/json.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define MAX_COUNT 1e12

struct json json_parse(const struct buffer *text)
{
	/* A token takes two bytes at the least. Only the pages that are used become resident. */
	static jsmntok_t tokens[MAX_CONDENSED_BYTES / 2 + 1];
	jsmn_parser parser;

	jsmn_init(&parser);

	int count = jsmn_parse(&parser, text->data, text->size, tokens, ARRAY_SIZE(tokens));

	return count > 0 ? (struct json){ text->data, tokens, tokens + count } : (struct json){};
}

static bool has_type(struct json value, jsmntype_t type)
{
	return value.token && value.token->type == type;
}

/* The value that starts at token, if that lies within parent. */
static struct json child_at(struct json parent, const jsmntok_t *token)
{
	parent.token = token < parent.end && token->start < parent.token->end ? token : NULL;
	return parent;
}

static struct json next_child(struct json parent, struct json child)
{
	const jsmntok_t *token = child.token + 1;

	while (token < parent.end && token->start < child.token->end)
		token++;
	return child_at(parent, token);
}

static uint32_t read_hex4(const char *digits)
{
	char copy[5];

	return strtoul(text_copy(copy, sizeof(copy), digits, 4), NULL, 16);
}

/* jsmn has checked that each escape is whole. */
static uint32_t read_escape(const char **at, const char *end)
{
	static const char letters[] = "bfnrt", meanings[] = "\b\f\n\r\t";
	char letter = (*at)[1];

	*at += 2;
	if (letter != 'u') {
		const char *found = strchr(letters, letter);

		return (unsigned char)(found ? meanings[found - letters] : letter);
	}

	uint32_t high = read_hex4(*at);

	*at += 4;
	if (high >> 10 == 0xd800 >> 10 && end - *at >= 6 && starts_with(*at, "\\u")) {
		uint32_t low = read_hex4(*at + 2);

		if (low >> 10 == 0xdc00 >> 10) {
			*at += 6;
			return 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
		}
	}
	return high && high >> 11 != 0xd800 >> 11 ? high : REPLACEMENT_CHARACTER;
}

const char *json_string(struct json value, char to[JSON_STRING_BYTES])
{
	if (!has_type(value, JSMN_STRING))
		return NULL;

	const char *at = value.text + value.token->start, *end = value.text + value.token->end;
	size_t size = 0;

	while (at < end && size + 4 < JSON_STRING_BYTES) {
		if (*at == '\\')
			size += utf8_put(to + size, read_escape(&at, end));
		else
			to[size++] = *at++;
	}
	to[size] = '\0';
	return size ? to : NULL;
}

static bool key_is(struct json key, const char *name, size_t size)
{
	const char *text = key.text + key.token->start;
	size_t text_size = key.token->end - key.token->start;
	char unescaped[JSON_STRING_BYTES];

	if (text_size <= size || !memchr(text, '\\', text_size))
		return text_size == size && !memcmp(text, name, size);
	return json_string(key, unescaped) && strlen(unescaped) == size &&
	       !memcmp(unescaped, name, size);
}

static struct json member(struct json object, const char *name, size_t size)
{
	if (!json_is_object(object))
		return (struct json){};
	for (struct json key = child_at(object, object.token + 1); key.token;) {
		struct json value = child_at(object, key.token + 1);

		if (!value.token || key_is(key, name, size))
			return value;
		key = next_child(object, value);
	}
	return (struct json){};
}

struct json json_item(struct json array, int index)
{
	if (!has_type(array, JSMN_ARRAY))
		return (struct json){};

	struct json item = child_at(array, array.token + 1);

	while (item.token && index--)
		item = next_child(array, item);
	return item;
}

struct json json_get(struct json value, const char *path)
{
	while (value.token && *path) {
		size_t size = strchrnul(path, '.') - path;

		if (*path >= '0' && *path <= '9')
			value = json_item(value, *path - '0');
		else
			value = member(value, path, size);
		path += size + (path[size] == '.');
	}
	return value;
}

bool json_is_object(struct json value)
{
	return has_type(value, JSMN_OBJECT);
}

bool json_is_string(struct json value)
{
	return has_type(value, JSMN_STRING);
}

bool json_has_content(struct json value)
{
	if (has_type(value, JSMN_STRING))
		return value.token->end > value.token->start;
	return value.token && value.token->type != JSMN_PRIMITIVE && value.token->size;
}

static int64_t scaled(struct json value, int64_t scale)
{
	char digits[32], *rest;

	if (!has_type(value, JSMN_PRIMITIVE))
		return UNKNOWN;
	text_copy(digits, sizeof(digits), value.text + value.token->start,
		  value.token->end - value.token->start);

	double number = strtod(digits, &rest);

	return !*rest && number >= 0 && number <= MAX_COUNT ? (int64_t)(number * (double)scale) :
							      UNKNOWN;
}

int64_t json_count(struct json value)
{
	return scaled(value, 1);
}

int64_t json_milliseconds(struct json value)
{
	return scaled(value, NS_PER_MS);
}

int64_t json_flag(struct json value)
{
	if (!has_type(value, JSMN_PRIMITIVE))
		return UNKNOWN;

	char first = value.text[value.token->start];

	return first == 't' ? 1 : first == 'f' ? 0 : UNKNOWN;
}
