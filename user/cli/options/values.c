/* Parses the numbers, durations, sizes and choices that options take. */
#include "cli/options/values.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "cli/options/table.h"
#include "session/exit_code.h"

static int usage_exit_code = EXIT_USAGE;

void usage_set_exit_code(int code)
{
	usage_exit_code = code;
}

void usage_exit(void)
{
	exit(usage_exit_code);
}

int64_t option_number(const char *option, const char *text, int64_t max)
{
	char *rest;
	int64_t number = strtoll(text, &rest, 10);

	if (*rest || number < 1 || number > max)
		USAGE_ERROR("%s cannot be '%s'; give a whole number from 1 to %lld", option, text,
			    (long long)max);
	return number;
}

int64_t option_duration(const char *option, const char *text)
{
	int64_t duration_ns;

	if (!parse_duration(text, NS_PER_S, &duration_ns) || !duration_ns)
		USAGE_ERROR("%s cannot be '%s'; give a time like 30s or 5m", option, text);
	return duration_ns;
}

int option_choice(const char *option, const char *text, const char *choices)
{
	const char *rest = choices;
	char choice[CHOICE_BYTES];

	for (int position = 0; choices_next(&rest, choice); position++)
		if (!strcmp(choice, text))
			return position;
	USAGE_ERROR("%s cannot be '%s'; give %s", option, text, choices);
}

/* Returns 0 if the text is not a size. */
static double parse_size(const char *text)
{
	static const char units[] = "kmg";
	char *rest;
	double size = strtod(text, &rest);
	const char *unit = *rest ? strchr(units, *rest | 0x20) : NULL;

	if (unit) {
		size *= (double)(KIB << 10 * (unit - units));
		rest++;
	}
	return !*rest || !strcasecmp(rest, "b") || !strcasecmp(rest, "ib") ? size : 0;
}

double option_size(const char *option, const char *text, double min, double max, const char *range)
{
	double size = parse_size(text);

	if (!(size >= min && size <= max))
		USAGE_ERROR("%s cannot be '%s'; give a size from %s", option, text, range);
	return size;
}

double option_factor(const char *option, const char *text)
{
	char *rest;
	double factor = strtod(text, &rest);

	if ((*rest && strcmp(rest, "x") != 0) || !(factor >= 0.001 && factor <= 1000))
		USAGE_ERROR("%s cannot be '%s'; give a factor from 0.001 to 1000, such as 1.5",
			    option, text);
	return factor;
}
