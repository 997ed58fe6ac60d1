/*
 * The mock of PyTorch's profiler, Kineto, as a client of the mock CUPTI. Its habits are those of
 * libkineto/src in early 2026, when PyTorch 2.11 was made:
 *   init.cpp               It subscribes at its first use. If that fails, it is CPU-only for good.
 *   CuptiActivityApi.cpp   Stopping disables the activities, and leaves it subscribed.
 *   CuptiCallbackApi.cpp   With TEARDOWN_CUPTI=1 it also unsubscribes and finalizes, as the next
 *                          call returns, and subscribes again at its next use.
 */
#include <stdlib.h>
#include <string.h>

#include <cupti_activity.h>
#include <cupti_driver_cbid.h>

#include "tests/fakes/gpu/mock.h"

#define BUFFER_BYTES ((size_t)1024 * 1024)

static const CUpti_ActivityKind kinds[] = { CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET,
					    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL };
static CUpti_SubscriberHandle subscriber;
static bool was_used, is_cpu_only;
static _Atomic int records;

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
static void tear_down(void *context, CUpti_CallbackDomain domain, CUpti_CallbackId id,
		      const void *data)
{
	if (((const CUpti_CallbackData *)data)->callbackSite != CUPTI_API_EXIT)
		return;
	cuptiUnsubscribe(subscriber);
	cuptiFinalize();
	subscriber = NULL;
}

static void lend(uint8_t **buffer, size_t *size, size_t *most)
{
	*buffer = malloc(*size = BUFFER_BYTES);
}

static void count(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
	CUpti_Activity *record = NULL;

	while (used && cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS)
		records++;
	free(buffer);
}
/* NOLINTEND(misc-unused-parameters) */

void mock_profiler_start(void)
{
	if (!subscriber && !is_cpu_only && cuptiSubscribe(&subscriber, tear_down, NULL))
		is_cpu_only = !was_used;
	was_used = true;
	records = 0;
	if (is_cpu_only)
		return;
	cuptiActivityRegisterCallbacks(lend, count);
	for (size_t i = 0; i < sizeof(kinds) / sizeof(*kinds); i++)
		cuptiActivityEnable(kinds[i]);
}

int mock_profiler_stop(void)
{
	const char *teardown = getenv("TEARDOWN_CUPTI");

	if (is_cpu_only)
		return 0;
	for (size_t i = 0; i < sizeof(kinds) / sizeof(*kinds); i++)
		cuptiActivityDisable(kinds[i]);
	cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
	if (subscriber && teardown && !strcmp(teardown, "1"))
		cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API,
				    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
	return records;
}
