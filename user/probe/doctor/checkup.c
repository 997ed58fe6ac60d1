/* Runs all the checks in order, and collects their verdicts. */
#include "probe/doctor/checks.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"
#include "base/text.h"

struct check *check_begin(struct checkup *checkup, const char *name)
{
	struct check *check = &checkup->checks[MIN(checkup->count, MAX_CHECKS - 1)];

	checkup->count = check - checkup->checks + 1;
	check->name = name;
	return check;
}

enum verdict conclude(struct check *check, enum verdict verdict, const char *hint,
		      const char *format, ...)
{
	char text[CHECK_TEXT_BYTES];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	text_for_terminal(check->finding, sizeof(check->finding), text);
	check->hint = hint;
	return check->verdict = verdict;
}

void checkup_run(struct checkup *checkup, int pid, int port)
{
	struct target target = {};

	log_mute(true);

	struct host host = check_host(checkup);

	check_server(checkup, &host, pid, port, &target);
	check_gpu(checkup, &target);
	target_free(&target);
	log_mute(false);
}

bool checkup_passes(const struct checkup *checkup)
{
	for (size_t i = 0; i < checkup->count; i++)
		if (checkup->checks[i].verdict == VERDICT_FAIL)
			return false;
	return true;
}
