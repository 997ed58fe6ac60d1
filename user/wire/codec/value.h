/*
 * A whole message as a tree, whether it came as a pickle or as MessagePack. Strings stay in the
 * message. Of a long list only the start is kept, so a prompt costs little more than its scan.
 */
#pragma once

#include "base/buffer.h"

#define MAX_KEPT_ITEMS 8192	/* of one list */
#define MAX_VALUES (512 * 1024) /* in one tree */

enum value_type {
	VALUE_ABSENT,
	VALUE_NONE,
	VALUE_BOOLEAN,
	VALUE_INTEGER,
	VALUE_FLOAT,
	VALUE_STRING,
	VALUE_BYTES,
	VALUE_CLASS, /* or any other global, by its name alone */
	VALUE_OTHER,
	/* These have a node. */
	VALUE_LIST, /* or a tuple, or a set */
	VALUE_MAP,
	VALUE_OBJECT,
};

struct value {
	enum value_type type;
	uint32_t size; /* of the data */
	union {
		int64_t integer;
		double real;
		const char *data;
		struct node *node;
	};
};

struct node {
	struct buffer items;		      /* struct value: of a map, keys and values in turn */
	size_t count;			      /* with those that were not kept */
	struct value maker, arguments, state; /* of an object */
	struct node *next;
};

/* All zeros is empty. A pickle can hold itself, so walk a tree only to a fixed depth. */
struct tree {
	struct value root;
	struct node *nodes;
	size_t value_count;
};

void tree_free(struct tree *tree);

static inline bool tree_is_full(const struct tree *tree)
{
	return tree->value_count > MAX_VALUES;
}

/* For the readers. These give an absent value, or false, once the tree is full. */
struct value tree_new_node(struct tree *tree, enum value_type type);
bool tree_append(struct tree *tree, struct value to, const struct value *items, size_t count);

/* Each of these takes any value, and gives an absent one, 0, false or UNKNOWN for a wrong type. */
size_t value_length(struct value list);
struct value value_item(struct value list, size_t index);
/* A map's member, or an object's attribute. */
struct value value_get(struct value from, const char *name);
/* What an object's class, or the function that made it, was called with. */
struct value value_argument(struct value object, size_t index);
/* Whether it is that string, or an object of that class. */
bool value_is(struct value value, const char *name);
int64_t value_count(struct value value);
/* Copies what fits of a string and returns to, or else NULL. */
const char *value_text(struct value value, char *to, size_t capacity);
