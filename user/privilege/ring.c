/* Drains the BPF ring, and tells the parser which sockets lost records. */
#include "privilege/ring.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

struct ring {
	struct ring_options options;
	int map;
	struct ring_buffer *buffer;
	size_t drained_bytes;
	bool must_search;
};

static int on_record(void *context, void *data, size_t size)
{
	struct ring *ring = context;
	const struct socket_record *record = data;

	ring->options.take(ring->options.context, record, (const char *)(record + 1));
	ring->drained_bytes += size;
	return ring->drained_bytes > ring->options.bytes ? -EAGAIN : 0;
}

int ring_open(const struct tracer *tracer, const struct ring_options *options, struct ring **ring)
{
	struct ring *new = xzalloc(sizeof(*new));

	new->options = *options;
	new->map = fcntl(tracer_ring_map(tracer), F_DUPFD_CLOEXEC, 0);
	new->buffer = new->map < 0 ? NULL : ring_buffer__new(new->map, on_record, new, NULL);
	if (!new->buffer) {
		int error = errno;

		ring_free(new);
		return log_error(-error,
				 "cannot map the BPF ring buffer: %s; give a smaller --buffer",
				 strerror(error));
	}
	*ring = new;
	return 0;
}

void ring_free(struct ring *ring)
{
	if (!ring)
		return;
	ring_buffer__free(ring->buffer);
	if (ring->map >= 0)
		close(ring->map);
	free(ring);
}

int ring_fd(const struct ring *ring)
{
	return ring_buffer__epoll_fd(ring->buffer);
}

static bool consume(struct ring *ring)
{
	ring->drained_bytes = 0;
	return ring_buffer__consume(ring->buffer) >= 0;
}

bool ring_drain(struct ring *ring, struct losses *losses)
{
	bool emptied = consume(ring);
	struct buffer data = {};

	remote_ask(ring->options.remote, &(struct query){ QUERY_LOSSES }, &data);
	memcpy(losses, data.data, sizeof(*losses));
	data.size = 0;
	/* Listing the sockets that lost records is slow, so wait until the losses have stopped. */
	if (losses->total) {
		ring->must_search = true;
	} else if (ring->must_search && emptied) {
		ring->must_search = false;
		remote_ask(ring->options.remote, &(struct query){ QUERY_DROPPED }, &data);
		emptied = consume(ring); /* records from before the losses go first */
	}
	FOR_EACH_ITEM (const struct socket_name, name, &data) {
		struct socket_record record = {
			.time_ns = clock_now_ns(),
			.socket = name->id,
			.server = name->server,
			.kind = RECORD_DROPPED,
		};

		ring->options.take(ring->options.context, &record, NULL);
	}
	buffer_free(&data);
	return emptied;
}
