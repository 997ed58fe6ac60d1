/* Tells vLLM's messages from other ZeroMQ traffic, and hands each kind to its reader. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "engine/vllm/messages.h"
#include "engine/vllm/vllm.h"

enum { TAG_ADD, TAG_ABORT };

#define ENGINE_DEAD "ENGINE_CORE_DEAD"

static bool decode(const struct origin *origin, struct output_layout *layout, bool write,
		   const struct zmtp_message *message)
{
	struct msgpack root = msgpack_open(message->body, message->size);

	if (write && message->tag > TAG_ABORT)
		return true;
	if (root.type != MSGPACK_ARRAY)
		return false;
	if (!write)
		return message->tag < 0 && vllm_read_step(origin, layout, root);
	if (message->tag == TAG_ADD)
		return vllm_read_request(origin, layout, root);
	return message->tag == TAG_ABORT && vllm_read_aborts(origin, root);
}

/*
 * When ttft starts in mid-stream, an output inside a step can look like the start of a frame.
 * Unlike a step, an output begins with a string.
 */
static bool may_begin_step(const struct zmtp_message *message, size_t first_field_at)
{
	unsigned char head = first_field_at < message->size ? message->body[first_field_at] : 0;

	return (head & 0xe0) != 0xa0 && head != 0xd9 && head != 0xda;
}

bool vllm_recognise(bool write, const struct zmtp_message *message, bool whole)
{
	unsigned char first = message->body[0];
	bool is_long_array = first == 0xdc; /* a 2-byte count follows */

	if (((first & 0xf0) != 0x90 && !is_long_array) ||
	    (write ? message->tag != TAG_ADD : message->tag >= 0))
		return false;
	if (!whole)
		return write || may_begin_step(message, is_long_array ? 3 : 1);
	return msgpack_is_whole(message->body, message->size) &&
	       decode(&(struct origin){ .time_ns = message->time_ns }, &(struct output_layout){},
		      write, message);
}

/* The layout shares the LRU map with jobs. Its name starts with a newline, as no job's id does. */
static struct output_layout *layout_of(const struct origin *origin)
{
	char name[32];

	snprintf(name, sizeof(name), "\n%d layout", origin->pid);
	return lru_map_find(origin->remembered, name, sizeof(struct output_layout)) ?:
		       lru_map_add(origin->remembered, name, sizeof(struct output_layout));
}

int vllm_decode(bool write, const struct zmtp_message *message, const struct origin *origin)
{
	if (message->size == strlen(ENGINE_DEAD) &&
	    !memcmp(message->body, ENGINE_DEAD, message->size))
		return 0;

	/* Work on a copy, because adding a job to the LRU map can evict any other entry. */
	struct output_layout layout = *layout_of(origin);
	bool is_read = decode(origin, &layout, write, message);

	/*
	 * If a step fits none of the remaining candidates, learn the layout again from the start.
	 */
	*layout_of(origin) = is_read || write ? layout : (struct output_layout){};
	return is_read ? 0 : -EINVAL;
}

void vllm_decode_attachment(const struct zmtp_message *message, struct bytes attachment,
			    const struct origin *origin)
{
	if (message->tag == TAG_ADD)
		vllm_read_attachment(origin, msgpack_open(message->body, message->size),
				     attachment);
}
