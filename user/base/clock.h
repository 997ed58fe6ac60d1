/* Reads the clocks, and parses and formats times and durations. */
#pragma once

#include "base/base.h"

#define TIME_TEXT_BYTES 40
/* The smallest jump of the wall clock that counts as a step. */
#define WALL_CLOCK_STEP_NS NS_PER_MS

/* The CPU time that the calling thread has used. */
int64_t clock_thread_cpu_ns(void);
/* The host's CLOCK_MONOTONIC, which BPF stamps with, even from inside a time namespace. */
int64_t clock_now_ns(void);
/* What to add to that clock to get Unix time. */
int64_t clock_wall_offset_ns(void);
/*
 * When clock_wall_offset_ns() last found that the wall clock had stepped, or UNKNOWN. A live trace
 * calls that function on every tick.
 */
int64_t clock_wall_stepped_ns(void);
/* How far a process's CLOCK_MONOTONIC is ahead of the host's. */
int64_t clock_namespace_offset_ns(int pid);

/* Writes RFC 3339, in UTC, to the microsecond. Returns text. */
char *format_time(char text[TIME_TEXT_BYTES], int64_t unix_ns);

/* Parses RFC 3339 or a leading part of it, as UTC if it has no zone. False if text is not that. */
bool parse_time(const char *text, int64_t *unix_ns);
/* Parses text such as 500ms or 1h30m, or returns false. A bare number is in bare_unit_ns. */
bool parse_duration(const char *text, int64_t bare_unit_ns, int64_t *duration_ns);
