/* Finds options in a command line and a config file, as Python's argparse would. */
#include "engine/options.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

bool is_program(const char *path, const char *name)
{
	return path && !strcmp(basename(path), name);
}

char *const *skip_python(char *const *argv)
{
	if (!argv[0] || !starts_with(basename(argv[0]), "python"))
		return argv;
	do
		argv++;
	while (*argv && **argv == '-');
	return argv;
}

const char *word_after(char *const *argv, const char *word)
{
	for (; *argv; argv++)
		if (!strcmp(*argv, word))
			return argv[1];
	return NULL;
}

/* If text starts with name, returns the rest of text. Otherwise NULL. */
static const char *after_name(const char *text, const char *name)
{
	for (; *name; text++, name++)
		if (*text != *name && !(*text == '_' && *name == '-'))
			return NULL;
	return text;
}

bool is_same_name(const char *text, const char *name)
{
	const char *rest = after_name(text, name);

	return rest && !*rest;
}

static bool is_any_flag(const char *argument, const char *const *flags)
{
	for (; *flags; flags++) {
		const char *rest = after_name(argument, *flags);

		if (rest && (!*rest || *rest == '='))
			return true;
	}
	return false;
}

char *const *find_flag(char *const *argv, const char *const *flags)
{
	char *const *found = NULL;

	for (; *argv; argv++)
		if (is_any_flag(*argv, flags))
			found = argv;
	return found;
}

const char *value_of_flag(char *const *flag)
{
	const char *equals = strchr(*flag, '=');

	return equals ? equals + 1 : flag[1] ?: "";
}

const char *flag_value(char *const *argv, const char *flag)
{
	char *const *found = find_flag(argv, FLAGS(flag));

	return found ? value_of_flag(found) : NULL;
}

int64_t find_key(const struct config *config, const char *const *flags)
{
	int64_t found = UNKNOWN;

	for (size_t i = 0; config_key(config, i); i++)
		for (const char *const *flag = flags; *flag; flag++)
			if (starts_with(*flag, "--") &&
			    is_same_name(config_key(config, i), *flag + 2))
				found = (int64_t)i;
	return found;
}

int64_t number_option(char *const *argv, const struct config *config, const char *const *flags,
		      int64_t by_default)
{
	char *const *flag = find_flag(argv, flags);
	int64_t key = find_key(config, flags);
	char *end;

	if (!flag)
		return known(key) ? config_integer(config, key) : by_default;

	int64_t number = strtoll(value_of_flag(flag), &end, 10);

	return *value_of_flag(flag) && !*end ? number : UNKNOWN;
}

bool is_switched_on(char *const *argv, const struct config *config, const char *flag)
{
	int64_t key = find_key(config, FLAGS(flag));

	return flag_value(argv, flag) || (known(key) && config_boolean(config, key) == 1);
}

static int64_t parallel_size(char *const *argv, const struct config *config,
			     const char *const *flags)
{
	int64_t size = number_option(argv, config, flags, 1);

	return size >= 1 && size <= INT32_MAX ? size : UNKNOWN;
}

/* argparse also accepts a flag cut short, and the last two are common short forms. */
#define SIZE_FLAGS(letter, kind) \
	FLAGS("-" letter "p", "--" letter "p-size", "--" kind "-parallel-size", "--" letter "p", \
	      "--" kind "-parallel")

struct parallel parallel_sizes(char *const *argv, const struct config *config)
{
	struct parallel sizes = { parallel_size(argv, config, SIZE_FLAGS("t", "tensor")),
				  parallel_size(argv, config, SIZE_FLAGS("p", "pipeline")),
				  parallel_size(argv, config, SIZE_FLAGS("d", "data")) };

	return known(sizes.tensor) && known(sizes.pipeline) && known(sizes.data) ?
		       sizes :
		       (struct parallel){ UNKNOWN, UNKNOWN, UNKNOWN };
}

bool starts_with_arguments(char *const *argv, char *const *other)
{
	argv = skip_python(argv);
	other = skip_python(other);
	if (!*argv || !*other)
		return false;
	do {
		argv++;
		other++;
	} while (*argv && *other && !strcmp(*argv, *other));
	return !*other;
}
