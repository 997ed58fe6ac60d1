/* TEST(name) { ... } defines a cmocka test and adds it to the one list that main.c runs. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/buffer.h"

/* The name of the test. */
extern const char *unit_running;

void unit_register(const char *name, CMUnitTestFunction function, bool is_slow);
/* From the repository's root. The buffer ends with a NUL that its size leaves out. */
struct buffer unit_read_file(const char *path);

#define DEFINE_TEST(name, is_slow) \
	static void name(void **state); \
	static __attribute__((constructor)) void register_##name(void) \
	{ \
		unit_register(#name, name, is_slow); \
	} \
	static void name(__attribute__((unused)) void **state)
#define TEST(name) DEFINE_TEST(name, false)
/* For a test that takes seconds. It starts first, so that the others run beside it. */
#define SLOW_TEST(name) DEFINE_TEST(name, true)

#define MS(ms) ((int64_t)((ms)*1000.0 + 0.5) * NS_PER_US)
