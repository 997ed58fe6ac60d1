/*
 * sends FD: obeys each byte of its input on that socket: r reads a request, t sends a batch of
 * tokens, and e ends the reply. After each it prints the nanoseconds that it took for a token.
 * sends empty: holds a program that does nothing on ttft's busiest tracepoints, until its input
 * ends.
 */
#include <bpf/bpf.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/bench/load.h"

#define BATCH 100

static void hold_empty_programs(void)
{
	static const char *const tracepoints[] = { "sock_send_length", "sock_recv_length",
						   "tcp_probe" };
	static const struct bpf_insn nothing[] = { { BPF_ALU64 | BPF_MOV | BPF_K },
						   { BPF_JMP | BPF_EXIT } };

	for (size_t i = 0; i < sizeof(tracepoints) / sizeof(*tracepoints); i++) {
		int program = bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, "empty", "GPL", nothing,
					    2, NULL);

		if (program < 0 || bpf_raw_tracepoint_open(tracepoints[i], program) < 0)
			err(1, "%s", tracepoints[i]);
	}
	puts("ready");
	fflush(stdout);
	while (getchar() != EOF)
		continue;
}

int main(int argc, char **argv)
{
	char chunk[CHUNK_BYTES];
	size_t size = token_chunk(chunk, 1, "null");

	if (argc != 2)
		errx(2, "usage: sends FD | empty");
	if (!strcmp(argv[1], "empty")) {
		hold_empty_programs();
		return 0;
	}
	for (int fd = (int)strtol(argv[1], NULL, 10), order; (order = getchar()) != EOF;) {
		char request[1024];

		if (order == 'r' && recv(fd, request, sizeof(request), 0) > 0)
			send_all(fd, STREAM_HEAD, strlen(STREAM_HEAD));
		if (order == 'e')
			send_all(fd, STREAM_END, strlen(STREAM_END));

		int64_t start_ns = now_ns();

		for (int i = 0; order == 't' && i < BATCH; i++)
			send_all(fd, chunk, size);
		printf("%f\n", (double)(now_ns() - start_ns) / BATCH);
		fflush(stdout);
	}
	return 0;
}
