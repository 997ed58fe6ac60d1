/*
 * Encodes events as bytes, for captures, the merger and messages between ttft's processes.
 *
 * An event is a 2-byte size, its kind, its time, and then the fields of that kind in the order of
 * the table in codec.c. Readers skip unknown kinds, ignore extra fields and read missing fields as
 * null, so a kind or a last field can be added without a new version of the format.
 */
#pragma once

#include "base/buffer.h"
#include "capture/event.h"

/*
 * Appends the event. Its time is written as a difference from *clock_ns, which is then set to that
 * time. Its strings must total less than 64 KiB.
 */
void event_encode(struct buffer *to, const struct event *event, int64_t *clock_ns);

/* The size of an encoded event, from its first two bytes. */
static inline size_t event_size(const char *data)
{
	return 2 + ((unsigned char)data[0] | (size_t)(unsigned char)data[1] << 8);
}

/*
 * Returns the size of the event at data, 0 if it is incomplete, or -EINVAL. The event's strings
 * point into data. An event of a kind that this release does not know gets kind 0.
 */
long event_decode(const char *data, size_t size, struct event *event, int64_t *clock_ns);
