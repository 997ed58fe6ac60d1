/* Builds a bounded tree of values, and looks things up in it. */
#include "wire/codec/value.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "base/text.h"

/* A node counts as this many values toward MAX_VALUES. */
#define NODE_VALUES 5

void tree_free(struct tree *tree)
{
	struct node *node, *next;

	LL_FOREACH_SAFE (tree->nodes, node, next) {
		buffer_free(&node->items);
		free(node);
	}
	*tree = (struct tree){};
}

struct value tree_new_node(struct tree *tree, enum value_type type)
{
	if ((tree->value_count += NODE_VALUES) > MAX_VALUES)
		return (struct value){};

	struct node *node = xzalloc(sizeof(*node));

	LL_PREPEND(tree->nodes, node);
	return (struct value){ type, .node = node };
}

bool tree_append(struct tree *tree, struct value to, const struct value *items, size_t count)
{
	if (to.type < VALUE_LIST)
		return false;

	size_t kept = MIN(count, MAX_KEPT_ITEMS - ITEM_COUNT(struct value, &to.node->items));

	if ((tree->value_count += kept) > MAX_VALUES)
		return false;
	if (kept)
		buffer_append(&to.node->items, items, kept * sizeof(*items));
	to.node->count += count;
	return true;
}

size_t value_length(struct value list)
{
	return list.type == VALUE_LIST ? list.node->count : 0;
}

struct value value_item(struct value list, size_t index)
{
	if (index >= MIN(value_length(list), MAX_KEPT_ITEMS))
		return (struct value){};
	return ((const struct value *)list.node->items.data)[index];
}

static struct value member_of(struct value map, const char *name)
{
	if (map.type != VALUE_MAP)
		return (struct value){};

	const struct value *items = (const struct value *)map.node->items.data;

	for (size_t i = 0; i + 1 < ITEM_COUNT(struct value, &map.node->items); i += 2)
		if (items[i].type == VALUE_STRING && value_is(items[i], name))
			return items[i + 1];
	return (struct value){};
}

struct value value_get(struct value from, const char *name)
{
	struct value state = from.type == VALUE_OBJECT ? from.node->state : from;

	if (from.type != VALUE_OBJECT || state.type != VALUE_LIST)
		return member_of(state, name);

	/* A class with __slots__ has two maps. */
	struct value found = member_of(value_item(state, 0), name);

	return found.type ? found : member_of(value_item(state, 1), name);
}

struct value value_argument(struct value object, size_t index)
{
	return object.type == VALUE_OBJECT ? value_item(object.node->arguments, index) :
					     (struct value){};
}

bool value_is(struct value value, const char *name)
{
	enum value_type wanted = value.type == VALUE_OBJECT ? VALUE_CLASS : VALUE_STRING;

	if (value.type == VALUE_OBJECT)
		value = value.node->maker;
	return value.type == wanted && value.size == strlen(name) &&
	       !memcmp(value.data, name, value.size);
}

int64_t value_count(struct value value)
{
	return value.type == VALUE_INTEGER && value.integer >= 0 ? value.integer : UNKNOWN;
}

const char *value_text(struct value value, char *to, size_t capacity)
{
	return value.type == VALUE_STRING ? text_copy(to, capacity, value.data, value.size) : NULL;
}
