/*
 * A whole message as a tree of values, whether it came as a pickle or as MessagePack. Strings point
 * into the message. Only the start of a long list is kept, so a long prompt takes little memory.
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
	VALUE_CLASS, /* or any other global; only its name is kept */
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
	struct buffer items; /* struct value; in a map, keys and values alternate */
	size_t count;	     /* including the items that were not kept */
	struct value maker, arguments, state; /* of an object; maker is its class or factory */
	struct node *next;
};

/* All zeros is empty. A pickle can contain cycles, so walk a tree only to a fixed depth. */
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

/* For building a tree. These return an absent value, or false, once the tree is full. */
struct value tree_new_node(struct tree *tree, enum value_type type);
bool tree_append(struct tree *tree, struct value to, const struct value *items, size_t count);

/* These accept any value. For a wrong type they return an absent value, 0, false or UNKNOWN. */
size_t value_length(struct value list);
struct value value_item(struct value list, size_t index);
/* A map's member, or an object's attribute. */
struct value value_get(struct value from, const char *name);
/* An argument of the call that made an object. */
struct value value_argument(struct value object, size_t index);
/* Whether the value is that string, or an object of the class with that name. */
bool value_is(struct value value, const char *name);
/* An integer that is not negative. */
int64_t value_count(struct value value);
/* Copies as much of a string as fits into `to`, and returns that. NULL if it is not a string. */
const char *value_text(struct value value, char *to, size_t capacity);
