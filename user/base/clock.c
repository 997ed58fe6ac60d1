/* Clocks, and times and durations as text. */
#include "base/clock.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"

#define MAX_DURATION_NS 4e18

static int64_t last_wall_offset_ns = UNKNOWN, wall_stepped_ns = UNKNOWN;

static int64_t read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

int64_t clock_thread_cpu_ns(void)
{
	return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

int64_t clock_now_ns(void)
{
	static int64_t offset_ns = UNKNOWN;

	if (!known(offset_ns))
		offset_ns = clock_namespace_offset_ns(getpid());
	return read_clock(CLOCK_MONOTONIC) - offset_ns;
}

int64_t clock_wall_offset_ns(void)
{
	int64_t offset_ns = 0, least_ns = INT64_MAX;

	/* Take the quickest of a few readings, which is least likely to have been preempted. */
	for (int i = 0; i < 3; i++) {
		int64_t before_ns = clock_now_ns(), wall_ns = read_clock(CLOCK_REALTIME);
		int64_t took_ns = clock_now_ns() - before_ns;

		if (took_ns < least_ns) {
			least_ns = took_ns;
			offset_ns = wall_ns - before_ns;
		}
	}
	if (known(last_wall_offset_ns) &&
	    llabs(offset_ns - last_wall_offset_ns) >= WALL_CLOCK_STEP_NS)
		wall_stepped_ns = clock_now_ns();
	return last_wall_offset_ns = offset_ns;
}

int64_t clock_wall_stepped_ns(void)
{
	return wall_stepped_ns;
}

int64_t clock_namespace_offset_ns(int pid)
{
	char line[128], *rest;
	int64_t offset_ns = 0;

	snprintf(line, sizeof(line), "/proc/%d/timens_offsets", pid);

	FILE *file = fopen(line, "re");

	if (!file)
		return 0;
	while (fgets(line, sizeof(line), file)) {
		if (!starts_with(line, "monotonic"))
			continue;
		offset_ns = strtoll(line + strlen("monotonic"), &rest, 10) * NS_PER_S;
		offset_ns += strtoll(rest, NULL, 10);
	}
	fclose(file);
	return offset_ns;
}

char *format_time(char text[TIME_TEXT_BYTES], int64_t unix_ns)
{
	time_t seconds = MAX(unix_ns, 0) / NS_PER_S;
	struct tm parts;
	size_t size = strftime(text, TIME_TEXT_BYTES, "%FT%T", gmtime_r(&seconds, &parts));

	snprintf(text + size, TIME_TEXT_BYTES - size, ".%06dZ",
		 (int)(MAX(unix_ns, 0) % NS_PER_S / NS_PER_US));
	return text;
}

bool parse_time(const char *text, int64_t *unix_ns)
{
	struct tm parts = {}, zone = {};
	int64_t fraction_ns = 0;
	const char *rest = strptime(text, "%Y-%m-%d", &parts);

	if (rest && *rest && strchr("Tt ", *rest))
		rest = strptime(rest + 1, "%H:%M", &parts);
	if (rest && *rest == ':')
		rest = strptime(rest, ":%S", &parts);
	if (rest && *rest == '.')
		for (int64_t unit_ns = NS_PER_S / 10; isdigit((unsigned char)*++rest);
		     unit_ns /= 10)
			fraction_ns += (*rest - '0') * unit_ns;
	if (rest && *rest)
		rest = *rest == 'z' ? rest + 1 : strptime(rest, "%z", &zone);
	if (!rest || *rest || parts.tm_year < 70 || parts.tm_year > 200)
		return false;

	int day = parts.tm_mday;

	*unix_ns = (timegm(&parts) - zone.tm_gmtoff) * NS_PER_S + fraction_ns;
	return parts.tm_mday == day; /* timegm() turns 30 February into March */
}

bool parse_duration(const char *text, int64_t bare_unit_ns, int64_t *duration_ns)
{
	static const struct {
		const char *name;
		int64_t ns;
	} units[] = {
		{ "min", 60 * NS_PER_S },  { "us", NS_PER_US },	   { "ms", NS_PER_MS },
		{ "s", NS_PER_S },	   { "m", 60 * NS_PER_S }, { "h", 3600 * NS_PER_S },
		{ "d", 86400 * NS_PER_S },
	};
	double total_ns = 0;
	const char *at = text;

	do {
		char *rest;
		double number = strtod(at, &rest);
		int64_t unit_ns = at == text && !*rest ? bare_unit_ns : 0;

		if (rest == at || !(isdigit((unsigned char)*at) || *at == '.'))
			return false;
		at = rest + strspn(rest, " ");
		for (size_t i = 0; i < ARRAY_SIZE(units) && !unit_ns; i++) {
			if (starts_with(at, units[i].name)) {
				unit_ns = units[i].ns;
				at += strlen(units[i].name);
			}
		}
		total_ns += number * (double)unit_ns;
		if (!unit_ns || total_ns > MAX_DURATION_NS)
			return false;
	} while (*at);
	*duration_ns = (int64_t)(total_ns + 0.5);
	return true;
}
