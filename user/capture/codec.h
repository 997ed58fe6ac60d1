/* Events as bytes. docs/capture.md describes the encoding. */
#pragma once

#include "base/buffer.h"
#include "capture/event.h"

/*
 * Appends the event, with its time as a difference from *clock_ns, which it then sets. Its strings
 * must total less than 64 KiB.
 */
void event_encode(struct buffer *to, const struct event *event, int64_t *clock_ns);

/* By its first two bytes. */
static inline size_t event_size(const char *data)
{
	return 2 + ((unsigned char)data[0] | (size_t)(unsigned char)data[1] << 8);
}

/*
 * Returns the size of the event at data, 0 if it is not all there, or -EINVAL. Its strings point
 * into data. An event of a kind that this release does not know gets kind 0.
 */
long event_decode(const char *data, size_t size, struct event *event, int64_t *clock_ns);
