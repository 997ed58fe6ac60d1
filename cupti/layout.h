/*
 * The offsets of the fields that the agent reads in CUPTI's activity records. Each release renames
 * and extends the structs, but these offsets have not changed. tests/fakes/gpu/layout.c checks them
 * against the oldest and the newest headers.
 */
#pragma once

enum {
	/* In every record but a graph's. */
	AT_START = 16,
	AT_END = 24,

	KERNEL_AT_DEVICE = 40,
	KERNEL_AT_STREAM = 48,
	KERNEL_AT_GRID_X = 52,
	KERNEL_AT_CORRELATION = 92,
	KERNEL_AT_NAME = 104,

	/* These also apply to memsets and to copies between devices. */
	COPY_AT_DIRECTION = 4,
	COPY_AT_BYTES = 8,
	COPY_AT_DEVICE = 32,
	COPY_AT_STREAM = 40,
	COPY_AT_CORRELATION = 44,
	PEER_COPY_AT_CORRELATION = 60,

	GRAPH_AT_CORRELATION = 4,
	GRAPH_AT_START = 8,
	GRAPH_AT_END = 16,
	GRAPH_AT_DEVICE = 24,
	GRAPH_AT_STREAM = 36,
};
