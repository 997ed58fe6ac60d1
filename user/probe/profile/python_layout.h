/*
 * Where each release of CPython keeps what ttft reads. From 3.13 the runtime begins with a table of
 * offsets for debuggers, and ttft reads that. For older releases it has the offsets itself.
 * tests/fakes/python/layout.c checks both against each release's own headers.
 */
#pragma once

#include "base/base.h"
#include "bpf/python.h"

#define OLDEST_PYTHON_MINOR 10
#define NEWEST_PYTHON_MINOR 14
#define FINAL_RELEASE 0xf0 /* in a PY_VERSION_HEX */
#define DEBUG_OFFSET_WORDS 128

/* The start of _PyRuntime. */
union debug_offsets {
	struct {
		char cookie[8];
		uint64_t version, is_free_threaded;
	};
	uint64_t words[DEBUG_OFFSET_WORDS];
};

/* version is a PY_VERSION_HEX. Returns false if ttft cannot read that release, or that build. */
bool python_layout_of(uint64_t version, const union debug_offsets *offsets,
		      struct python_layout *layout);
