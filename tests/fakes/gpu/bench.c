/*
 * Launches on the mock GPU for tests/bench/agent.py. It answers each line of its input:
 *   launch    the median nanoseconds of a launch
 *   listen    nothing; from now on a callback that does nothing is subscribed, and records are made
 *   leave     nothing; that subscription ends
 *   flood N   the records a second that it made, aiming at N for two seconds
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cupti_activity.h>
#include <cupti_driver_cbid.h>

#include "tests/fakes/gpu/mock.h"

#define BATCHES 201
#define BATCH_LAUNCHES 200
#define GRAPH_NODES 500
#define FLOOD_NS 2e9

static const CUpti_ActivityKind kinds[] = { CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
					    CUPTI_ACTIVITY_KIND_MEMCPY,
					    CUPTI_ACTIVITY_KIND_MEMSET };
static CUpti_SubscriberHandle subscriber;

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double time_launches(void)
{
	struct operation kernel = { KERNEL, .name = "a_kernel", .duration_ns = 100 };
	double took_ns[BATCHES];

	for (int i = 0; i < BATCHES; i++) {
		int64_t start_ns = mock_clock_ns(CLOCK_MONOTONIC);

		for (int j = 0; j < BATCH_LAUNCHES; j++)
			mock_launch("cuLaunchKernel", &kernel, 1);
		took_ns[i] = (double)(mock_clock_ns(CLOCK_MONOTONIC) - start_ns) / BATCH_LAUNCHES;
		usleep(1000);
	}
	qsort(took_ns, BATCHES, sizeof(*took_ns), ascending);
	return took_ns[BATCHES / 2];
}

static double flood(double rate)
{
	static const char *const names[] = { "norm", "product", "attention", "activation" };
	static struct operation graph[GRAPH_NODES], copy = { COPY_TO_HOST, .duration_ns = 200 };
	int64_t start_ns = mock_clock_ns(CLOCK_MONOTONIC), records = 0;
	double took_ns;

	/* Over all the streams, or the device could not finish them so fast. */
	for (int i = 0; i < GRAPH_NODES; i++)
		graph[i] =
			(struct operation){ KERNEL, 0, i % 8, 1, names[i % 4], .duration_ns = 200 };
	while ((took_ns = (double)(mock_clock_ns(CLOCK_MONOTONIC) - start_ns)) < FLOOD_NS) {
		if ((double)records > rate * took_ns / 1e9) {
			usleep(200);
			continue;
		}
		mock_launch("cuGraphLaunch", graph, GRAPH_NODES);
		mock_launch("cuMemcpyDtoHAsync_v2", &copy, 1);
		records += GRAPH_NODES + 1;
	}
	return (double)records / took_ns * 1e9;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
static void ignore(void *context, CUpti_CallbackDomain domain, CUpti_CallbackId id,
		   const void *data)
{
}

static void lend(uint8_t **buffer, size_t *size, size_t *most)
{
	*buffer = malloc(*size = 120 * 1024);
}

static void take_back(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
	free(buffer);
}
/* NOLINTEND(misc-unused-parameters) */

static void set_listening(bool on)
{
	if (on) {
		cuptiSubscribe(&subscriber, ignore, NULL);
		cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API,
				    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
		cuptiActivityRegisterCallbacks(lend, take_back);
		cuptiActivityFlushPeriod(10);
	}
	for (size_t i = 0; i < sizeof(kinds) / sizeof(*kinds); i++)
		(on ? cuptiActivityEnable : cuptiActivityDisable)(kinds[i]);
	if (!on) {
		cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
		cuptiUnsubscribe(subscriber);
	}
}

int main(void)
{
	char line[64];

	mock_set_version(CUDA_VERSION);
	cuInit(0);
	while (poll(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1, -1) > 0 &&
	       fgets(line, sizeof(line), stdin)) {
		double answer = 0;

		if (!strcmp(line, "launch\n"))
			answer = time_launches();
		else if (!strncmp(line, "flood ", strlen("flood ")))
			answer = flood(strtod(line + strlen("flood "), NULL));
		else
			set_listening(!strcmp(line, "listen\n"));
		printf("%f\n", answer);
		fflush(stdout);
	}
}
