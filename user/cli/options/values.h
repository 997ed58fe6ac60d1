/* Parses the values of options. A bad value logs one line, and ends the process. */
#pragma once

#include "base/log.h"

/* Sets the code with which usage_exit() exits. */
void usage_set_exit_code(int code);
_Noreturn void usage_exit(void);
#define USAGE_ERROR(...) (log_line(__VA_ARGS__), usage_exit())

/* In each of these, option names the value in the message. */

/* A whole number from 1 to max. */
int64_t option_number(const char *option, const char *text, int64_t max);
/* A duration above 0, in nanoseconds. A bare number is in seconds. */
int64_t option_duration(const char *option, const char *text);
/* A factor from 0.001 to 1000, such as 1.5. */
double option_factor(const char *option, const char *text);
/* The position of the text in a list such as "a, b or c", from 0. */
int option_choice(const char *option, const char *text, const char *choices);
/* A size such as 100M, in bytes. range spells the limits for the message. */
double option_size(const char *option, const char *text, double min, double max, const char *range);
