/*
 * A server with vLLM's traffic and none of its work, and a client that keeps it full.
 *   streams serve STREAMS LISTENER CHANNEL ENGINE REQUESTS TOKENS RATE BURST
 *   streams ask STREAMS PORT PAUSE_US
 * What the server writes to the descriptor ENGINE must come back on CHANNEL. Replies have TOKENS on
 * average, and BURST come in each step and each send. It writes up to RATE a second, and at the end
 * prints how many, and in how many seconds.
 */
#include <arpa/inet.h>
#include <endian.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/bench/load.h"

#define MAX_STREAMS 4096
#define MAX_BURST 8
#define BODY \
	"{\"model\":\"tiny\",\"stream\":true,\"messages\":[{\"role\":\"user\",\"content\":\"Hello\"}]}"
#define PUT(literal) put(literal, sizeof(literal) - 1)

static struct stream {
	long steps_left;
	long long request;
	size_t chunk_bytes;
	int fd;
	bool is_new;
	char id[32], chunks[MAX_BURST * CHUNK_BYTES];
} streams[MAX_STREAMS];
static long stream_count, burst;
static char message[MAX_STREAMS * 128];
static size_t message_bytes;

static void put(const void *data, size_t size)
{
	memcpy(message + message_bytes, data, size);
	message_bytes += size;
}

static void put_id(const struct stream *stream)
{
	put(&(char){ (char)(0xa0 + strlen(stream->id)) }, 1);
	put(stream->id, strlen(stream->id));
}

static void put_stamp(int64_t time_ns)
{
	union {
		double seconds;
		uint64_t bits;
	} stamp = { (double)time_ns / 1e9 };

	PUT("\xcb");
	put(&(uint64_t){ htobe64(stamp.bits) }, sizeof(stamp));
}

/* Returns where its length is to go. */
static size_t begin_frame(void)
{
	PUT("\2--------");
	return message_bytes;
}

static void end_frame(size_t start)
{
	uint64_t size = htobe64(message_bytes - start);

	memcpy(message + start - sizeof(size), &size, sizeof(size));
}

static void fill_chunks(struct stream *stream, const char *finish)
{
	size_t size = token_chunk(stream->chunks, stream->request, "null");

	for (long i = 1; i < burst - 1; i++)
		memcpy(stream->chunks + i * size, stream->chunks, size);
	size *= burst - 1;
	stream->chunk_bytes = size + token_chunk(stream->chunks + size, stream->request, finish);
}

static void submit(struct stream *stream, int channel)
{
	snprintf(stream->id, sizeof(stream->id), ID_FORMAT, stream->request);
	fill_chunks(stream, "null");
	stream->is_new = true;
	message_bytes = 0;
	PUT("\1\1\0");

	size_t start = begin_frame();

	PUT("\x95");
	put_id(stream);
	PUT("\x98"
	    "12345678\xc0\x80\xc0");
	end_frame(start);
	send_all(channel, message, message_bytes);
	send_all(stream->fd, STREAM_HEAD, strlen(STREAM_HEAD));
}

static void put_output(struct stream *stream, int64_t start_ns)
{
	PUT("\x9d");
	put_id(stream);
	put(&(char){ (char)(0x90 + burst) }, 1);
	for (long i = 0; i < burst; i++)
		PUT("\xcd\x12\x34");
	PUT("\xc0\xc0\xc0");
	put(stream->steps_left == 1 ? "\x01\xc0" : "\xc0\xc0", 2);
	if (stream->is_new) {
		PUT("\x91\x82\xa4type\x02\xa9timestamp");
		put_stamp(start_ns);
	} else {
		PUT("\xc0");
	}
	PUT("\xc0\xc0\xc0\xc0\0");
	stream->is_new = false;
}

static void run_step(int channel, int engine, uint16_t members)
{
	int64_t start_ns = now_ns();
	size_t start = (message_bytes = 0, begin_frame());

	PUT("\x94\0\xdc");
	put(&(uint16_t){ htons(members) }, sizeof(members));
	for (struct stream *stream = streams; stream < streams + stream_count; stream++)
		if (stream->steps_left)
			put_output(stream, start_ns);
	PUT("\x81\xb0num_running_reqs\xcd");
	put(&(uint16_t){ htons(members) }, sizeof(members));
	put_stamp(now_ns());
	end_frame(start);
	if (write(engine, message, message_bytes) != (ssize_t)message_bytes ||
	    recv(channel, message, message_bytes, MSG_WAITALL) != (ssize_t)message_bytes)
		err(1, "the channel");
}

static void send_tokens(struct stream *stream)
{
	if (!--stream->steps_left)
		fill_chunks(stream, "\"length\"");
	send_all(stream->fd, stream->chunks, stream->chunk_bytes);
	if (!stream->steps_left)
		send_all(stream->fd, STREAM_END, strlen(STREAM_END));
}

static void serve(const long *numbers)
{
	int listener = (int)numbers[0], channel = (int)numbers[1], engine = (int)numbers[2];
	long requests = numbers[3], steps = numbers[4] / burst, rate = numbers[5];
	long long taken = 0, sent = 0;
	char request[1024];

	for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
		stream->fd = accept(listener, NULL, NULL);
		setsockopt(stream->fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	}

	int64_t start_ns = now_ns();

	for (uint16_t members = 1; members || taken < requests;) {
		members = 0;
		for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
			if (!stream->steps_left && taken < requests &&
			    recv(stream->fd, request, sizeof(request), MSG_DONTWAIT) > 0) {
				stream->request = ++taken;
				stream->steps_left = (long)(steps - steps / 2 +
							    taken * 7919 % (steps / 2 * 2 + 1));
				submit(stream, channel);
			}
			members += stream->steps_left > 0;
		}
		if (members)
			run_step(channel, engine, members);
		for (struct stream *stream = streams; stream < streams + stream_count; stream++)
			if (stream->steps_left)
				send_tokens(stream);
		sent += members * burst;

		int64_t early_us = sent * 1000000 / rate - (now_ns() - start_ns) / 1000;

		if (early_us > 0 || !members)
			usleep(members ? early_us : 1000);
	}
	printf("%lld %f\n", sent, (double)(now_ns() - start_ns) / 1e9);
}

static void ask(const long *numbers)
{
	struct sockaddr_in server = { AF_INET, htons(numbers[0]), { htonl(INADDR_LOOPBACK) } };
	char request[512];
	int size =
		snprintf(request, sizeof(request),
			 "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: "
			 "application/json\r\nContent-Length: %zu\r\n\r\n" BODY,
			 strlen(BODY));

	for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
		stream->fd = socket(AF_INET, SOCK_STREAM, 0);
		if (connect(stream->fd, (struct sockaddr *)&server, sizeof(server)))
			err(1, "connect");
		send_all(stream->fd, request, size);
	}
	for (;; usleep(numbers[1]))
		for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
			ssize_t got = recv(stream->fd, message, sizeof(message), MSG_DONTWAIT);

			if (!got)
				return;
			if (got >= 5 && !memcmp(message + got - 5, "0\r\n\r\n", 5))
				send(stream->fd, request, size, MSG_NOSIGNAL);
		}
}

int main(int argc, char **argv)
{
	long numbers[8] = {};
	bool serves = argc == 10 && !strcmp(argv[1], "serve");

	if (!serves && (argc != 5 || strcmp(argv[1], "ask") != 0))
		errx(2, "see the top of streams.c");
	for (int i = 2; i < argc; i++)
		numbers[i - 2] = strtol(argv[i], NULL, 10);
	stream_count = numbers[0] < MAX_STREAMS ? numbers[0] : MAX_STREAMS;
	burst = numbers[7] < MAX_BURST ? numbers[7] : MAX_BURST;
	(serves ? serve : ask)(numbers + 1);
	return 0;
}
