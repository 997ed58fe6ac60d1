/* Messages for people, on standard error. */
#pragma once

#include "base/base.h"

/* Prints "ttft: ...", as one line whatever the arguments hold. */
void log_line(const char *format, ...) PRINTF_LIKE(1);

/* While the log is muted, lines are dropped. */
void log_mute(bool is_muted);
/* Passes each line to take, unfiltered, instead of printing it. NULL turns that off. */
void log_redirect(void (*take)(void *context, const char *line), void *context);

/* For a terminal: prints a status line, which the next status line replaces. */
void log_status(const char *format, ...) PRINTF_LIKE(1);
/* Erases the status line, if there is one. */
void log_status_end(void);

/* Calls wipe before each line, to erase a live display from the terminal. NULL turns that off. */
void log_before_lines(void (*wipe)(void *context), void *context);

/* Logs a failure and evaluates to error, for the caller to return. */
#define log_error(error, ...) (log_line(__VA_ARGS__), (error))

/* A hint for the user after a write failed with this errno. */
const char *write_error_hint(int error);
/* Whether that errno comes from the state of a disk or a reader, and not from a wrong choice. */
bool write_error_may_pass(int error);
