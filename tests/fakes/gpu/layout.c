/* Compiles only if the agent's offsets are those of the headers in use. */
#include "cupti/layout.h"
#include "tests/fakes/gpu/records.h"

#define AT(offset, bytes, member) \
	_Static_assert(offsetof(union record, member) == (offset) && \
			       sizeof(((union record *)0)->member) == (bytes), \
		       #member)

/* NOLINTBEGIN(bugprone-macro-parentheses): they are member names */
#define COPY_LIKE(member, correlation_offset) \
	AT(AT_START, 8, member.start); \
	AT(AT_END, 8, member.end); \
	AT(COPY_AT_BYTES, 8, member.bytes); \
	AT(COPY_AT_DEVICE, 4, member.deviceId); \
	AT(COPY_AT_STREAM, 4, member.streamId); \
	AT(correlation_offset, 4, member.correlationId)
/* NOLINTEND(bugprone-macro-parentheses) */

AT(AT_START, 8, kernel.start);
AT(AT_END, 8, kernel.end);
AT(KERNEL_AT_DEVICE, 4, kernel.deviceId);
AT(KERNEL_AT_STREAM, 4, kernel.streamId);
AT(KERNEL_AT_GRID_X, 4, kernel.gridX);
AT(KERNEL_AT_CORRELATION, 4, kernel.correlationId);
AT(KERNEL_AT_NAME, 8, kernel.name);
COPY_LIKE(copy, COPY_AT_CORRELATION);
COPY_LIKE(set, COPY_AT_CORRELATION);
COPY_LIKE(peer, PEER_COPY_AT_CORRELATION);
AT(COPY_AT_DIRECTION, 1, copy.copyKind);
AT(COPY_AT_DIRECTION, 1, peer.copyKind);
AT(GRAPH_AT_CORRELATION, 4, graph.correlationId);
AT(GRAPH_AT_START, 8, graph.start);
AT(GRAPH_AT_END, 8, graph.end);
AT(GRAPH_AT_DEVICE, 4, graph.deviceId);
AT(GRAPH_AT_STREAM, 4, graph.streamId);

/* The launch callback reads these, and is compiled against whichever headers the builder has. */
_Static_assert(offsetof(CUpti_CallbackData, callbackSite) == 0, "callbackSite");
_Static_assert(offsetof(CUpti_CallbackData, functionReturnValue) == 24, "functionReturnValue");
_Static_assert(offsetof(CUpti_CallbackData, correlationId) == 64, "correlationId");
