/* Activity records as the release whose headers are in use writes them. */
#pragma once

#include <string.h>

#include <cupti_activity.h>
#include <cupti_driver_cbid.h>
#include <cupti_version.h>

#include "tests/fakes/gpu/mock.h"

#if CUPTI_API_VERSION < 130000
#define STRUCTS(X) X(Kernel9, Memcpy5, Memset4, MemcpyPtoP4, GraphTrace)
#elif CUPTI_API_VERSION < 130500
#define STRUCTS(X) X(Kernel11, Memcpy6, Memset4, MemcpyPtoP4, GraphTrace2)
#else
#define STRUCTS(X) X(Kernel13, Memcpy7, Memset5, MemcpyPtoP5, GraphTrace2)
#endif

#define AS_MEMBERS(a, b, c, d, e) \
	CUpti_Activity##a kernel; \
	CUpti_Activity##b copy; \
	CUpti_Activity##c set; \
	CUpti_Activity##d peer; \
	CUpti_Activity##e graph;

union record {
	STRUCTS(AS_MEMBERS)
};

static inline CUpti_ActivityKind activity_kind(const struct operation *operation)
{
	return operation->kind == KERNEL       ? CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL :
	       operation->kind == MEMSET       ? CUPTI_ACTIVITY_KIND_MEMSET :
	       operation->kind == WHOLE_GRAPH  ? CUPTI_ACTIVITY_KIND_GRAPH_TRACE :
	       operation->kind == COPY_TO_PEER ? CUPTI_ACTIVITY_KIND_MEMCPY2 :
						 CUPTI_ACTIVITY_KIND_MEMCPY;
}

/* Returns its size. All other fields hold rubbish, which a wrong offset would pick up. */
static inline size_t write_record(void *to, const struct operation *operation, uint32_t correlation,
				  uint64_t start, uint64_t end)
{
	union record *record = to;

/* NOLINTBEGIN(bugprone-macro-parentheses): they are member names */
#define FILL(member) \
	(memset(to, 0xee, sizeof(record->member)), record->member.kind = activity_kind(operation), \
	 record->member.start = start, record->member.end = end, \
	 record->member.deviceId = operation->device, record->member.streamId = operation->stream, \
	 record->member.correlationId = correlation)
	/* NOLINTEND(bugprone-macro-parentheses) */

	switch (operation->kind) {
	case KERNEL:
		FILL(kernel);
		record->kernel.gridX = operation->amount;
		record->kernel.name = operation->name;
		return sizeof(record->kernel);
	case MEMSET:
		FILL(set);
		record->set.bytes = operation->amount;
		return sizeof(record->set);
	case COPY_TO_PEER:
		FILL(peer);
		record->peer.bytes = operation->amount;
		record->peer.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
		return sizeof(record->peer);
	case WHOLE_GRAPH:
		FILL(graph);
		return sizeof(record->graph);
	default:
		FILL(copy);
		record->copy.bytes = operation->amount;
		record->copy.copyKind = operation->kind == COPY_TO_HOST ?
						CUPTI_ACTIVITY_MEMCPY_KIND_DTOH :
						CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
		return sizeof(record->copy);
	}
}
