/* Finds the scheduler's limits among a server's options. */
#include "engine/limits.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/options.h"

#define MOST_VALUE 1e18

int64_t limit_parse(const char *text)
{
	static const char suffixes[] = "kKmMgG";
	size_t digits = strspn(text, "0123456789.");
	char *end;
	double number = strtod(text, &end);
	const char *suffix = *end && !end[1] ? strchr(suffixes, *end) : NULL;

	if (!digits || end != text + digits || (*end ? !suffix : number != floor(number)))
		return UNKNOWN;
	for (long at = suffix ? suffix - suffixes : -1; at >= 0; at -= 2)
		number *= at % 2 ? 1024 : 1000;
	return number < MOST_VALUE ? (int64_t)number : UNKNOWN;
}

static int64_t read_number(const struct limit_option *option, char *const *argv,
			   const struct config *config)
{
	const char *const *flags = FLAGS(option->flag, option->other_flag);
	char *const *flag = find_flag(argv, flags);
	int64_t key = find_key(config, flags);

	if (flag)
		return limit_parse(value_of_flag(flag));
	if (!known(key))
		return UNKNOWN;
	return config_text(config, key) ? limit_parse(config_text(config, key)) :
					  config_integer(config, key);
}

/* A config file is not asked, because some releases ignore a false in it. */
static int64_t read_switch(const struct limit_option *option, char *const *argv)
{
	char *const *flag = find_flag(argv, FLAGS(option->flag, option->off_flag));

	return flag ? !is_same_name(*flag, option->off_flag) : UNKNOWN;
}

struct limits limits_read(const struct limit_option options[LIMITS], char *const *argv,
			  const struct config *config)
{
	struct limits limits = {};

	for (enum limit limit = 0; limit < LIMITS; limit++) {
		const struct limit_option *option = &options[limit];

		if (!option->flag)
			continue;

		int64_t value = option->off_flag ? read_switch(option, argv) :
						   read_number(option, argv, config);

		if (limit_allows(limit, value))
			limit_set(&limits, limit, value, SOURCE_GIVEN);
	}
	return limits;
}

enum limit limit_named(const struct limit_option options[LIMITS], const char *name)
{
	enum limit limit = 0;

	name += strspn(name, "-");
	while (limit < LIMITS &&
	       !(options[limit].flag && is_same_name(name, limit_name(&options[limit]))))
		limit++;
	return limit;
}
