/* What the benchmarks' servers write: a chat stream of vLLM's. */
#pragma once

#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>
#include <time.h>

#define CHUNK_BYTES 512
#define ID_FORMAT "chatcmpl-%016llx"
#define STREAM_HEAD \
	"HTTP/1.1 200 OK\r\nserver: uvicorn\r\ncontent-type: text/event-stream; charset=utf-8\r\n" \
	"transfer-encoding: chunked\r\n\r\n"
#define STREAM_END "e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n"

static inline int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static inline void send_all(int fd, const char *data, size_t size)
{
	if (send(fd, data, size, MSG_NOSIGNAL) != (ssize_t)size)
		err(1, "send");
}

/* finish is JSON. */
static inline size_t token_chunk(char to[CHUNK_BYTES], long long request, const char *finish)
{
	char event[CHUNK_BYTES - 16];
	int size =
		snprintf(event, sizeof(event),
			 "data: {\"id\":\"" ID_FORMAT "\",\"object\":\"chat.completion.chunk\","
			 "\"created\":1798189199,\"model\":\"tiny\",\"choices\":[{\"index\":0,"
			 "\"delta\":{\"content\":\" the\"},\"logprobs\":null,\"finish_reason\":%s,"
			 "\"token_ids\":null}]}\n\n",
			 request, finish);

	return snprintf(to, CHUNK_BYTES, "%x\r\n%s\r\n", size, event);
}
