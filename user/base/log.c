/* Prints ttft's messages, with control characters made harmless. */
#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

static int status_width;
static bool muted;
static void (*redirection)(void *context, const char *line), *redirection_context;
/* Per thread, because only the thread that draws the display may erase it. */
static _Thread_local void (*before_line)(void *context), *before_context;

void log_before_lines(void (*wipe)(void *context), void *context)
{
	before_line = wipe;
	before_context = context;
}

void log_mute(bool is_muted)
{
	muted = is_muted;
}

void log_redirect(void (*take)(void *context, const char *line), void *context)
{
	redirection = take;
	redirection_context = context;
}

void log_status_end(void)
{
	if (status_width)
		fprintf(stderr, "\r%*s\r", status_width, "");
	status_width = 0;
}

void log_status(const char *format, ...)
{
	char status[80];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(status, sizeof(status), format, arguments);
	va_end(arguments);
	status_width = fprintf(stderr, "\r%-*s", status_width, status) - 1;
}

void log_line(const char *format, ...)
{
	char message[2048], safe[sizeof(message)];
	va_list arguments;

	if (muted)
		return;
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	if (redirection) {
		redirection(redirection_context, message);
		return;
	}
	log_status_end();
	if (before_line)
		before_line(before_context);
	fprintf(stderr, "ttft: %s\n", text_for_terminal(safe, sizeof(safe), message));
}

const char *write_error_hint(int error)
{
	switch (error) {
	case ENOSPC:
	case EDQUOT:
		return "free some space or write elsewhere";
	case EFBIG:
		return "raise the file size limit (ulimit -f) or write elsewhere";
	case EPIPE:
		return "the program reading the pipe has exited; write to a file to get all the output";
	case ENOBUFS:
		return "nothing takes the data, so check its reader or its disk";
	default:
		return "choose a file that you can write, in a folder that exists";
	}
}

bool write_error_may_pass(int error)
{
	return error == ENOSPC || error == EDQUOT || error == EFBIG || error == EIO ||
	       error == ENOBUFS;
}
