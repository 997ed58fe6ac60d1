/*
 * Describes the commands and their options. The parser, --help, the man page and shell completion
 * all read these descriptions, so they cannot disagree.
 */
#pragma once

#include "base/base.h"

#define MAX_COMMAND_OPTIONS 96

/* One bit for each command, so that a shared option can list the commands that take it. */
enum command_id {
	COMMAND_ATTACH = 1 << 0,
	COMMAND_RUN = 1 << 1,
	COMMAND_REPORT = 1 << 2,
	COMMAND_EXPLAIN = 1 << 3,
	COMMAND_BENCH = 1 << 4,
	COMMAND_COMPARE = 1 << 5,
	COMMAND_DIFF = 1 << 6,
	COMMAND_DOCTOR = 1 << 7,
	COMMAND_WHATIF = 1 << 8,
};

/* An option with a short form has that letter as its key. The others have these. */
enum option_key {
	KEY_SINCE = 256,
	KEY_UNTIL,
	KEY_WHERE,
	KEY_LIST,
	KEY_BY,
	KEY_INTERVAL,
	KEY_SLO,
	KEY_PORT,
	KEY_ALL,
	KEY_GPU,
	KEY_GPU_MODE,
	KEY_GPU_DETACH,
	KEY_PROFILE,
	KEY_TENANT,
	KEY_JOIN_HOPS,
	KEY_PROMETHEUS,
	KEY_OTLP,
	KEY_ROTATE,
	KEY_KEEP,
	KEY_KEEP_WHEN,
	KEY_KEEP_AROUND,
	KEY_MAX_DISK,
	KEY_OTLP_WHERE,
	KEY_COUNT,
	KEY_DURATION,
	KEY_LABEL,
	KEY_BUFFER,
	KEY_PROBES,
	KEY_NO_UPROBES,
	KEY_VERBOSE,
	FIRST_OWN_KEY, /* a command numbers its own options from here */
};

/* What an option's value or a command's argument is. Completion uses this. */
enum value_kind {
	VALUE_OTHER,
	VALUE_CHOICE,
	VALUE_FORMAT, /* one of the command's formats */
	VALUE_FILE,
	VALUE_PID,
	VALUE_CONDITION,
	VALUE_FIELDS,
	VALUE_OBJECTIVE,
	VALUE_COMMAND_LINE, /* another program and its arguments, which end ttft's options */
};

/* An option, or the title of the options that follow it. A title has only its help. */
struct option_spec {
	int key;
	const char *name;
	const char *value; /* how help names its value; NULL if it takes none */
	const char *help;  /* NULL hides the option; help.h lists the placeholders */
	enum value_kind kind;
	bool value_is_optional;	   /* the value must then follow '=' */
	bool value_may_be_omitted; /* but if it is given, it can be the next word */
	const char *choices;	   /* for VALUE_CHOICE, written as "a, b or c" */
};

#define OPTION_TITLE(text) \
	{ \
		.help = (text) \
	}

struct example {
	const char *purpose; /* NULL continues the example before */
	const char *line;
};

struct command {
	enum command_id id;
	const char *name;
	/* Takes the arguments from the command's name on, and returns the exit code. */
	int (*run)(int argc, char **argv);
	const char *summary;   /* its line in 'ttft --help' */
	const char *arguments; /* for the usage line */
	enum value_kind argument_kind;
	const char *description;
	const char *formats;		/* that it can write, as "a, b or c" */
	const char *format_hint;	/* follows the formats when another is refused; or NULL */
	const struct example *examples; /* ends with an empty one */

	/* The options that no other command has, ending with an empty one; or NULL. */
	const struct option_spec *own_options;
	void (*take_own_option)(void *context, int key, char *value);
};

/* commands ends with NULL. Returns NULL if none has that name. */
const struct command *command_named(const struct command *const *commands, const char *name);
/* Fills in the command's options and titles in the order of its help, and returns how many. */
size_t command_options(const struct command *command,
		       const struct option_spec *specs[MAX_COMMAND_OPTIONS]);
/* The option's values as "a, b or c", or NULL if they are not a fixed set. */
const char *option_choices(const struct command *command, const struct option_spec *spec);

#define CHOICE_BYTES 32
/* Copies the next word of a list such as "a, b or c", and steps past it. False at the end. */
bool choices_next(const char **list, char choice[CHOICE_BYTES]);

static inline bool option_is_title(const struct option_spec *spec)
{
	return !spec->key;
}

static inline bool option_has_letter(const struct option_spec *spec)
{
	return spec->key && spec->key < KEY_SINCE;
}
