/* The shapes that values have in vLLM's messages. */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "engine/vllm/messages.h"

#define MAX_DTYPE_BYTES 24

const char *shape_id(struct msgpack value, char to[MAX_ID_BYTES])
{
	return value.type == MSGPACK_STRING ? text_copy(to, MAX_ID_BYTES, value.data, value.size) :
					      NULL;
}

int64_t shape_count(struct msgpack value)
{
	return value.type == MSGPACK_INTEGER && value.integer >= 0 && value.integer <= INT32_MAX ?
		       value.integer :
		       UNKNOWN;
}

int64_t shape_scaled(struct msgpack value, double most, double scale)
{
	return value.type == MSGPACK_FLOAT && value.real >= 0 && value.real <= most ?
		       (int64_t)(value.real * scale) :
		       UNKNOWN;
}

/* NumPy spells a dtype as "<i4", and PyTorch as "int32". Returns 'i' or 'f', or else 0. */
static char dtype_kind(struct msgpack value)
{
	char name[MAX_DTYPE_BYTES];

	if (value.type != MSGPACK_STRING || value.size < 3 || value.size >= sizeof(name))
		return 0;
	text_copy(name, sizeof(name), value.data, value.size);
	if (strchr("<>|=", name[0]) && isdigit((unsigned char)name[2]))
		return name[1] == 'i' || name[1] == 'u' ? 'i' : 'f';
	if (starts_with(name, "int") || starts_with(name, "uint"))
		return 'i';
	return starts_with(name, "float") || starts_with(name, "bfloat") || !strcmp(name, "bool") ?
		       'f' :
		       0;
}

bool shape_is_tensor(struct msgpack value)
{
	if (value.type != MSGPACK_ARRAY || value.size != 3)
		return false;

	struct msgpack dtype = msgpack_first(value);

	return dtype_kind(dtype) && msgpack_next(dtype).type == MSGPACK_ARRAY;
}

int64_t shape_token_count(struct msgpack value)
{
	if (value.type != MSGPACK_ARRAY)
		return UNKNOWN;

	struct msgpack first = msgpack_first(value);

	if (!value.size || first.type == MSGPACK_INTEGER)
		return value.size;
	if (!shape_is_tensor(value) || dtype_kind(first) != 'i')
		return UNKNOWN;

	struct msgpack dimensions = msgpack_next(first);

	return dimensions.size == 1 ? shape_count(msgpack_first(dimensions)) : UNKNOWN;
}
