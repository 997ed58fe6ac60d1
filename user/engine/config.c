/* Reads a config file with libyaml, and resolves its merge keys. */
#include "engine/config.h"

#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "base/buffer.h"
#include "base/text.h"

#define MAX_DEPTH 64 /* of nesting, and of merges within merges */
#define MAX_ANCHORS 1024
#define MAX_VISITS 4096	  /* of keys and merged mappings, counting every repeat */
#define MAX_KEY_BYTES 128 /* no option has a longer name */

/* Both point into the document. */
struct entry {
	const char *key;
	const yaml_node_t *value;
};

struct config {
	yaml_document_t document;
	struct buffer entries;
	int visits;
};

static void start_parser(yaml_parser_t *parser, const char *text, size_t size)
{
	yaml_parser_initialize(parser);
	yaml_parser_set_input_string(parser, (const unsigned char *)text, size);
}

/* libyaml's time grows with the square of the depth, the anchors and the %TAG directives. */
static bool is_cheap_to_load(const char *text, size_t size)
{
	yaml_token_type_t type = YAML_NO_TOKEN;
	yaml_parser_t parser;
	yaml_token_t token;
	int depth = 0, anchors = 0;

	start_parser(&parser, text, size);
	while (type != YAML_STREAM_END_TOKEN && type != YAML_TAG_DIRECTIVE_TOKEN && depth >= 0 &&
	       depth <= MAX_DEPTH && anchors <= MAX_ANCHORS && yaml_parser_scan(&parser, &token)) {
		type = token.type;
		yaml_token_delete(&token);
		anchors += type == YAML_ANCHOR_TOKEN;
		depth += type == YAML_BLOCK_SEQUENCE_START_TOKEN ||
			 type == YAML_BLOCK_MAPPING_START_TOKEN ||
			 type == YAML_FLOW_SEQUENCE_START_TOKEN ||
			 type == YAML_FLOW_MAPPING_START_TOKEN;
		depth -= type == YAML_BLOCK_END_TOKEN || type == YAML_FLOW_SEQUENCE_END_TOKEN ||
			 type == YAML_FLOW_MAPPING_END_TOKEN;
	}
	yaml_parser_delete(&parser);
	return type == YAML_STREAM_END_TOKEN;
}

/* NULL if the node is a list or a mapping. */
static const char *text_of(const yaml_node_t *node)
{
	return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

/* Whether a scalar takes its type from its text, or has that tag. Otherwise it is a string. */
static bool may_have_type(const yaml_node_t *node, const char *tag)
{
	return node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE ||
	       !strcmp((const char *)node->tag, tag);
}

static bool is_merge_key(const yaml_node_t *key)
{
	return text_of(key) && !strcmp(text_of(key), "<<") &&
	       may_have_type(key, "tag:yaml.org,2002:merge");
}

/* As in a dict, a repeated key keeps its first place and takes its last value. */
static void set_entry(struct config *config, const char *key, const yaml_node_t *value)
{
	if (strnlen(key, MAX_KEY_BYTES) == MAX_KEY_BYTES)
		return;
	FOR_EACH_ITEM (struct entry, entry, &config->entries)
		if (!strcmp(entry->key, key)) {
			entry->value = value;
			return;
		}
	buffer_append(&config->entries, &(struct entry){ key, value }, sizeof(struct entry));
}

static const yaml_node_t *node_at(struct config *config, int id)
{
	return yaml_document_get_node(&config->document, id);
}

/* NOLINTBEGIN(misc-no-recursion): MAX_DEPTH bounds it */
static bool add_mapping(struct config *config, const yaml_node_t *mapping, int depth);

/* The value of a merge key is a mapping, or a list of mappings in which the earlier ones win. */
static bool add_merged(struct config *config, const yaml_node_t *value, int depth)
{
	if (value->type != YAML_SEQUENCE_NODE)
		return add_mapping(config, value, depth);
	for (const yaml_node_item_t *item = value->data.sequence.items.top;
	     item > value->data.sequence.items.start; item--)
		if (!add_mapping(config, node_at(config, item[-1]), depth))
			return false;
	return true;
}

/* Merged keys go in first, since a mapping's own keys win wherever they stand. */
static bool add_mapping(struct config *config, const yaml_node_t *mapping, int depth)
{
	if (mapping->type != YAML_MAPPING_NODE || depth > MAX_DEPTH)
		return false;

	const yaml_node_pair_t *first = mapping->data.mapping.pairs.start;
	const yaml_node_pair_t *end = mapping->data.mapping.pairs.top;

	config->visits += 1 + (int)(end - first);
	if (config->visits > MAX_VISITS)
		return false;
	for (const yaml_node_pair_t *pair = first; pair < end; pair++)
		if (is_merge_key(node_at(config, pair->key)) &&
		    !add_merged(config, node_at(config, pair->value), depth + 1))
			return false;
	for (const yaml_node_pair_t *pair = first; pair < end; pair++) {
		const yaml_node_t *key = node_at(config, pair->key);

		if (!text_of(key))
			return false;
		if (!is_merge_key(key))
			set_entry(config, text_of(key), node_at(config, pair->value));
	}
	return true;
}

/* NOLINTEND(misc-no-recursion) */

static bool is_at_end(yaml_parser_t *parser)
{
	yaml_document_t next;

	if (!yaml_parser_load(parser, &next))
		return false;

	bool is_empty = !yaml_document_get_root_node(&next);

	yaml_document_delete(&next);
	return is_empty;
}

struct config *config_parse(const char *text, size_t size)
{
	if (!is_cheap_to_load(text, size))
		return NULL;

	struct config *config = xzalloc(sizeof(*config));
	yaml_parser_t parser;

	start_parser(&parser, text, size);

	bool is_loaded = yaml_parser_load(&parser, &config->document) && is_at_end(&parser);
	const yaml_node_t *root = yaml_document_get_root_node(&config->document);

	yaml_parser_delete(&parser);
	/* A file of only "---" has an empty scalar for its root. */
	if (is_loaded &&
	    (!root || (text_of(root) && !*text_of(root)) || add_mapping(config, root, 0)))
		return config;
	config_free(config);
	return NULL;
}

void config_free(struct config *config)
{
	if (!config)
		return;
	yaml_document_delete(&config->document);
	buffer_free(&config->entries);
	free(config);
}

static const struct entry *entry_at(const struct config *config, size_t index)
{
	return (const struct entry *)config->entries.data + index;
}

const char *config_key(const struct config *config, size_t index)
{
	return config && index < ITEM_COUNT(struct entry, &config->entries) ?
		       entry_at(config, index)->key :
		       NULL;
}

const char *config_text(const struct config *config, size_t index)
{
	return text_of(entry_at(config, index)->value);
}

/* YAML 1.1 has 0x10, 010, 0b10 and 1_000. The engines read a string as a decimal number. */
int64_t config_integer(const struct config *config, size_t index)
{
	const yaml_node_t *value = entry_at(config, index)->value;
	char digits[32] = "", *end;
	size_t size = 0;

	if (!text_of(value) || value->data.scalar.length >= sizeof(digits))
		return UNKNOWN;
	for (const char *at = text_of(value); *at; at++)
		if (*at != '_')
			digits[size++] = *at;

	/* 08 is no octal number, so to YAML it is a string. */
	bool has_base = may_have_type(value, YAML_INT_TAG) &&
			(strchr(digits, 'x') || !strpbrk(digits, "89"));
	bool is_binary = has_base && starts_with(digits, "0b");
	const char *start = is_binary ? digits + strlen("0b") : digits;
	int64_t number = strtoll(start, &end, is_binary ? 2 : has_base ? 0 : 10);

	return end > start && !end[strspn(end, " \n")] ? number : UNKNOWN;
}

/* Takes YAML 1.1's words, and the others that pydantic accepts for TensorRT-LLM. */
int64_t config_boolean(const struct config *config, size_t index)
{
	static const char *const words[][2] = { { "false", "true" }, { "no", "yes" },
						{ "off", "on" },     { "f", "t" },
						{ "n", "y" },	     { "0", "1" } };
	const char *text = config_text(config, index);

	for (size_t i = 0; text && i < ARRAY_SIZE(words); i++)
		for (int value = 0; value < 2; value++)
			if (!strcasecmp(text, words[i][value]))
				return value;
	return UNKNOWN;
}
