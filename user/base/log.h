/* Messages for people, on standard error. */
#pragma once

#include "base/base.h"

/* Prints "ttft: ...", as one line whatever the arguments hold. */
void log_line(const char *format, ...) PRINTF_LIKE(1);

/* While it is muted, lines are dropped. */
void log_mute(bool is_muted);
/* Has lines given to take, as they are, and not printed. NULL ends that. */
void log_redirect(void (*take)(void *context, const char *line), void *context);

/* For a terminal: a line that the next replaces. */
void log_status(const char *format, ...) PRINTF_LIKE(1);
/* Wipes it, if there is one. */
void log_status_end(void);

/* Has that called before each line, to clear a terminal of what is drawn on it. NULL ends that. */
void log_before_lines(void (*wipe)(void *context), void *context);

/* Logs a failure, and gives the negative errno for the caller to return. */
#define log_error(error, ...) (log_line(__VA_ARGS__), (error))

/* What to do about a failed write, by errno. */
const char *write_cure(int error);
