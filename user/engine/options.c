#include "engine/options.h"

#include <ctype.h>
#include <stdio.h>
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

/* What follows name at the start of text, or NULL if it is not there. */
static const char *after_name(const char *text, const char *name)
{
	for (; *name; text++, name++)
		if (*text != *name && !(*text == '_' && *name == '-'))
			return NULL;
	return text;
}

const char *flag_value(char *const *argv, const char *flag)
{
	const char *value = NULL;

	for (; *argv; argv++) {
		const char *rest = after_name(*argv, flag);

		if (rest && *rest == '=')
			value = rest + 1;
		else if (rest && !*rest)
			value = argv[1] ?: "";
	}
	return value;
}

const char *config_value(const char *config, const char *key)
{
	for (const char *line = config; line && *line; line += strspn(line, "\r\n")) {
		const char *rest = after_name(line + strspn(line, "\xef\xbb\xbf\"'"), key);

		if (rest && rest[strspn(rest, "\"' ")] == ':')
			return rest + strspn(rest, "\"' :\t");
		line += strcspn(line, "\r\n");
	}
	return NULL;
}

long number_option(char *const *argv, const char *config, const char *flag)
{
	return strtol(flag_value(argv, flag) ?: config_value(config, flag + 2) ?: "0", NULL, 10);
}

bool yaml_is_true(const char *value)
{
	return value &&
	       (tolower(*value) == 't' || tolower(*value) == 'y' || !strncasecmp(value, "on", 2));
}

static int64_t parallel_size(char *const *argv, const char *config, const char *kind)
{
	static const char *const forms[] = { "--%.1sp-size", "--%.1sp", "-%.1sp",
					     "--%s-parallel-size" };
	long size = 0;
	char flag[32];

	for (size_t i = 0; i < ARRAY_SIZE(forms) && size < 1; i++) {
		snprintf(flag, sizeof(flag), forms[i], kind);
		size = number_option(argv, flag[1] == '-' ? config : NULL, flag);
	}
	return MIN(MAX(size, 1), INT32_MAX);
}

struct parallel parallel_sizes(char *const *argv, const char *config)
{
	return (struct parallel){ parallel_size(argv, config, "tensor"),
				  parallel_size(argv, config, "pipeline"),
				  parallel_size(argv, config, "data") };
}
