/*
 * Where CUPTI's records keep what the agent reads. Each release renames and extends the structs,
 * but these have stayed put. tests/fakes/gpu/layout.c holds them against the oldest and newest
 * headers.
 */
#pragma once

enum {
	AT_START = 16,
	AT_END = 24,

	KERNEL_AT_DEVICE = 40,
	KERNEL_AT_STREAM = 48,
	KERNEL_AT_GRID_X = 52,
	KERNEL_AT_CORRELATION = 92,
	KERNEL_AT_NAME = 104,

	/* Memsets and copies between devices too. */
	COPY_AT_DIRECTION = 4,
	COPY_AT_BYTES = 8,
	COPY_AT_DEVICE = 32,
	COPY_AT_STREAM = 40,
	COPY_AT_CORRELATION = 44,
	PEER_COPY_AT_CORRELATION = 60,
};
