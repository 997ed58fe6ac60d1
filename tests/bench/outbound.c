/*
 * outbound FD: obeys each byte of its input, and prints the nanoseconds that one operation took. FD
 * is a connection to a service.
 * - s: another thread sends a batch of small messages, while the main thread sleeps.
 * - r: that thread reads a batch, which must have arrived.
 * - w: the main threads of two processes wake each other through pipes, and touch no socket.
 */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/bench/load.h"

#define BATCH 100
#define MESSAGE_BYTES 256

static int service, there[2], back[2];

static void pass(int from, int to)
{
	char byte = 0;

	if (write(to, &byte, 1) != 1 || read(from, &byte, 1) != 1)
		exit(0);
}

static void *run_batch(void *order)
{
	char message[MESSAGE_BYTES] = {}, letter = *(char *)order;
	int64_t start_ns = now_ns();

	for (int i = 0; i < BATCH; i++) {
		if (letter == 's')
			send_all(service, message, sizeof(message));
		else if (letter == 'w')
			pass(back[0], there[1]);
		else if (recv(service, message, sizeof(message), MSG_WAITALL) <= 0)
			err(1, "recv");
	}
	printf("%f\n", (double)(now_ns() - start_ns) / BATCH / (letter == 'w' ? 2 : 1));
	fflush(stdout);
	return NULL;
}

int main(int argc, char **argv)
{
	char order;

	if (argc != 2 || pipe(there) || pipe(back))
		errx(2, "usage: outbound FD");
	service = (int)strtol(argv[1], NULL, 10);
	if (!fork()) {
		close(there[1]);
		while (read(there[0], &order, 1) == 1 && write(back[1], &order, 1) == 1)
			continue;
		return 0;
	}
	while (read(STDIN_FILENO, &order, 1) == 1) {
		pthread_t thread;

		if (order == 'w')
			run_batch(&order);
		else if (!pthread_create(&thread, NULL, run_batch, &order))
			pthread_join(thread, NULL);
	}
	return 0;
}
