/* A stack machine that runs a pickle's opcodes, and builds only a tree of values. */
#include "wire/codec/pickle.h"

#include <string.h>

#define MAX_MARKS 256

/* The opcodes that protocols 4 and 5 write. Python's pickletools describes each. */
enum opcode {
	OP_MARK = '(',
	OP_EMPTY_TUPLE = ')',
	OP_STOP = '.',
	OP_POP = '0',
	OP_POP_MARK = '1',
	OP_BINBYTES = 'B',
	OP_SHORT_BINBYTES = 'C',
	OP_BINFLOAT = 'G',
	OP_BININT = 'J',
	OP_BININT1 = 'K',
	OP_BININT2 = 'M',
	OP_NONE = 'N',
	OP_BINPERSID = 'Q',
	OP_REDUCE = 'R',
	OP_BINUNICODE = 'X',
	OP_EMPTY_LIST = ']',
	OP_APPEND = 'a',
	OP_BUILD = 'b',
	OP_APPENDS = 'e',
	OP_BINGET = 'h',
	OP_LONG_BINGET = 'j',
	OP_SETITEM = 's',
	OP_TUPLE = 't',
	OP_SETITEMS = 'u',
	OP_EMPTY_DICT = '}',
	OP_PROTO = 0x80,
	OP_NEWOBJ,
	OP_TUPLE1 = 0x85,
	OP_TUPLE2,
	OP_TUPLE3,
	OP_NEWTRUE,
	OP_NEWFALSE,
	OP_LONG1,
	OP_LONG4,
	OP_SHORT_BINUNICODE,
	OP_BINUNICODE8,
	OP_BINBYTES8,
	OP_EMPTY_SET,
	OP_ADDITEMS,
	OP_FROZENSET,
	OP_NEWOBJ_EX,
	OP_STACK_GLOBAL,
	OP_MEMOIZE,
	OP_FRAME,
	OP_BYTEARRAY8,
	OP_NEXT_BUFFER,
	OP_READONLY_BUFFER,
};

/* The little-endian number after an opcode, and the type of the value that the opcode pushes. */
static const struct {
	uint8_t number_bytes;
	uint8_t type;
	bool is_length; /* the number is the length of the bytes that follow */
} operands[256] = {
	[OP_PROTO] = { 1 },
	[OP_FRAME] = { 8 },
	[OP_BINGET] = { 1 },
	[OP_LONG_BINGET] = { 4 },
	[OP_NONE] = { 0, VALUE_NONE },
	[OP_NEWTRUE] = { 0, VALUE_BOOLEAN },
	[OP_NEWFALSE] = { 0, VALUE_BOOLEAN },
	[OP_NEXT_BUFFER] = { 0, VALUE_OTHER },
	[OP_BININT1] = { 1, VALUE_INTEGER },
	[OP_BININT2] = { 2, VALUE_INTEGER },
	[OP_BININT] = { 4, VALUE_INTEGER },
	[OP_LONG1] = { 1, VALUE_INTEGER, true },
	[OP_LONG4] = { 4, VALUE_INTEGER, true },
	[OP_BINFLOAT] = { 8, VALUE_FLOAT },
	[OP_SHORT_BINUNICODE] = { 1, VALUE_STRING, true },
	[OP_BINUNICODE] = { 4, VALUE_STRING, true },
	[OP_BINUNICODE8] = { 8, VALUE_STRING, true },
	[OP_SHORT_BINBYTES] = { 1, VALUE_BYTES, true },
	[OP_BINBYTES] = { 4, VALUE_BYTES, true },
	[OP_BINBYTES8] = { 8, VALUE_BYTES, true },
	[OP_BYTEARRAY8] = { 8, VALUE_BYTES, true },
};

struct machine {
	struct tree *tree;
	struct buffer stack, memo; /* struct value */
	size_t marks[MAX_MARKS], mark_count;
};

bool pickle_begins(const char *data, size_t size)
{
	const unsigned char *at = (const unsigned char *)data;

	return size >= 3 && at[0] == OP_PROTO && (at[1] == 4 || at[1] == 5) && at[2] == OP_FRAME;
}

static uint64_t little_endian(const unsigned char *at, size_t size)
{
	uint64_t number = 0;

	while (size--)
		number = number << 8 | at[size];
	return number;
}

/* Reads two's complement of any length. A number that does not fit in 64 bits is VALUE_OTHER. */
static struct value long_integer(const unsigned char *at, size_t size)
{
	if (size > sizeof(int64_t))
		return (struct value){ VALUE_OTHER };

	uint64_t number = little_endian(at, size);

	if (size && size < sizeof(number) && at[size - 1] & 0x80)
		number |= UINT64_MAX << 8 * size;
	return (struct value){ VALUE_INTEGER, .integer = (int64_t)number };
}

static struct value scalar(enum opcode opcode, uint64_t number, const unsigned char *rest)
{
	struct value value = { operands[opcode].type, .integer = (int64_t)number };

	if (operands[opcode].is_length && value.type == VALUE_INTEGER)
		return long_integer(rest, number);
	if (operands[opcode].is_length)
		return (struct value){ value.type, number, .data = (const char *)rest };
	if (opcode == OP_BININT)
		value.integer = (int32_t)number;
	else if (opcode == OP_BINFLOAT)
		/* The union's real has these bits. */
		value.integer = (int64_t)__builtin_bswap64(number);
	else if (opcode == OP_NEWTRUE)
		value.integer = 1;
	return value;
}

static size_t depth(const struct machine *machine)
{
	return ITEM_COUNT(struct value, &machine->stack);
}

/* The last count values, or NULL. */
static struct value *top(const struct machine *machine, size_t count)
{
	return count <= depth(machine) && machine->stack.data ?
		       (struct value *)machine->stack.data + depth(machine) - count :
		       NULL;
}

static bool push(struct buffer *to, struct value value)
{
	if (!value.type || ITEM_COUNT(struct value, to) == MAX_VALUES)
		return false;
	buffer_append(to, &value, sizeof(value));
	return true;
}

static bool drop(struct machine *machine, size_t count)
{
	if (count > depth(machine))
		return false;
	machine->stack.size -= count * sizeof(struct value);
	return true;
}

/*
 * Removes the last mark, and returns how many values lie above it. With no mark, returns a count
 * that is too large, so that the caller fails.
 */
static size_t unmark(struct machine *machine)
{
	size_t at = machine->mark_count ? machine->marks[--machine->mark_count] : SIZE_MAX;

	return at <= depth(machine) ? depth(machine) - at : MAX_VALUES + 1;
}

static bool add_items(struct machine *machine, size_t count)
{
	const struct value *to = top(machine, count + 1);

	return to && tree_append(machine->tree, *to, to + 1, count) && drop(machine, count);
}

static bool make_tuple(struct machine *machine, size_t count)
{
	struct value tuple = tree_new_node(machine->tree, VALUE_LIST);

	return count <= depth(machine) &&
	       tree_append(machine->tree, tuple, top(machine, count), count) &&
	       drop(machine, count) && push(&machine->stack, tuple);
}

/* Makes an object from the top values: a class or function, its arguments, and perhaps keywords. */
static bool make_object(struct machine *machine, size_t count)
{
	const struct value *parts = top(machine, count);
	struct value object = tree_new_node(machine->tree, VALUE_OBJECT);

	if (!parts || !object.type)
		return false;
	object.node->maker = parts[0];
	object.node->arguments = parts[1];
	/* How msgspec pickles a Struct whose fields are keywords. */
	if (value_is(object, "rebuild")) {
		object.node->maker = value_item(parts[1], 0);
		object.node->state = value_item(parts[1], 1);
	}
	return drop(machine, count) && push(&machine->stack, object);
}

static bool set_state(struct machine *machine)
{
	const struct value *parts = top(machine, 2);

	if (parts && parts[0].type == VALUE_OBJECT)
		parts[0].node->state = parts[1];
	return parts && drop(machine, 1);
}

static bool name_class(struct machine *machine)
{
	struct value *names = top(machine, 2); /* the module's name, and the class's */

	if (!names || names[1].type != VALUE_STRING)
		return false;
	names[0] = names[1];
	names[0].type = VALUE_CLASS;
	return drop(machine, 1);
}

static bool run(struct machine *machine, enum opcode opcode, uint64_t number)
{
	switch (opcode) {
	case OP_PROTO:
	case OP_FRAME:
	case OP_BINPERSID:
	case OP_READONLY_BUFFER:
		return true;
	case OP_MARK:
		if (machine->mark_count == MAX_MARKS)
			return false;
		machine->marks[machine->mark_count++] = depth(machine);
		return true;
	case OP_POP:
		return drop(machine, 1);
	case OP_POP_MARK:
		return drop(machine, unmark(machine));
	case OP_MEMOIZE:
		return depth(machine) && push(&machine->memo, *top(machine, 1));
	case OP_BINGET:
	case OP_LONG_BINGET:
		return number < ITEM_COUNT(struct value, &machine->memo) &&
		       push(&machine->stack, ((struct value *)machine->memo.data)[number]);
	case OP_EMPTY_TUPLE:
	case OP_EMPTY_LIST:
	case OP_EMPTY_SET:
		return make_tuple(machine, 0);
	case OP_TUPLE1:
	case OP_TUPLE2:
	case OP_TUPLE3:
		return make_tuple(machine, opcode - OP_TUPLE1 + 1);
	case OP_TUPLE:
	case OP_FROZENSET:
		return make_tuple(machine, unmark(machine));
	case OP_EMPTY_DICT:
		return push(&machine->stack, tree_new_node(machine->tree, VALUE_MAP));
	case OP_APPEND:
		return add_items(machine, 1);
	case OP_SETITEM:
		return add_items(machine, 2);
	case OP_APPENDS:
	case OP_SETITEMS:
	case OP_ADDITEMS:
		return add_items(machine, unmark(machine));
	case OP_STACK_GLOBAL:
		return name_class(machine);
	case OP_REDUCE:
	case OP_NEWOBJ:
		return make_object(machine, 2);
	case OP_NEWOBJ_EX:
		return make_object(machine, 3);
	case OP_BUILD:
		return set_state(machine);
	default:
		return false;
	}
}

/* Returns where the next opcode is, or NULL. */
static const unsigned char *step(struct machine *machine, const unsigned char *at,
				 const unsigned char *end)
{
	enum opcode opcode = *at++;
	size_t number_bytes = operands[opcode].number_bytes;

	if (number_bytes > (size_t)(end - at))
		return NULL;

	uint64_t number = little_endian(at, number_bytes);
	uint64_t length = operands[opcode].is_length ? number : 0;

	at += number_bytes;
	if (length > MIN((size_t)(end - at), UINT32_MAX))
		return NULL;
	return (operands[opcode].type ? push(&machine->stack, scalar(opcode, number, at)) :
					run(machine, opcode, number)) ?
		       at + length :
		       NULL;
}

size_t pickle_read(struct tree *tree, const char *data, size_t size)
{
	const unsigned char *at = (const unsigned char *)data, *end = at + size;
	struct machine machine = { tree };

	while (at && at < end && *at != OP_STOP)
		at = step(&machine, at, end);

	bool is_whole = at && at < end && depth(&machine) == 1;

	if (is_whole)
		tree->root = *top(&machine, 1);
	buffer_free(&machine.stack);
	buffer_free(&machine.memo);
	return is_whole ? (size_t)((const char *)at + 1 - data) : 0;
}

int64_t pickle_array_length(char type_code, size_t bytes)
{
	if (type_code == 'i' || type_code == 'I')
		return (int64_t)(bytes / sizeof(int32_t));
	return type_code && strchr("lLqQ", type_code) ? (int64_t)(bytes / sizeof(int64_t)) :
							UNKNOWN;
}

int64_t pickle_length(struct value sequence)
{
	struct value code = value_argument(sequence, 1), items = value_argument(sequence, 3);

	if (sequence.type == VALUE_LIST)
		return (int64_t)value_length(sequence);
	if (!value_is(sequence, "_array_reconstructor") || code.type != VALUE_STRING ||
	    code.size != 1 || items.type != VALUE_BYTES)
		return UNKNOWN;
	return pickle_array_length(code.data[0], items.size);
}
