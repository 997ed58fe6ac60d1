/* Reads a server's options from its command line and its config file. argv ends with NULL. */
#pragma once

#include "capture/event.h"
#include "engine/config.h"

/* Whether the path's last part is this name. path may be NULL. */
bool is_program(const char *path, const char *name);
/*
 * If argv runs Python, skips that and its options, to the script or module. Otherwise gives argv.
 */
char *const *skip_python(char *const *argv);
/* Whether argv's arguments begin with all those of other. Python and the programs are left out. */
bool starts_with_arguments(char *const *argv, char *const *other);
/*
 * The argument after this exact word, or NULL. vLLM and SGLang look for --config in this way, and
 * so ignore --config=FILE.
 */
const char *word_after(char *const *argv, const char *word);

/* All the names of one option. */
#define FLAGS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/*
 * In the functions below, '_' and '-' are the same within a name, and config may be NULL. The
 * config key for --NAME is NAME. An option's last use wins, and the command line wins over the
 * file.
 */

bool is_same_name(const char *text, const char *name);
/* An option's place in argv, or NULL. */
char *const *find_flag(char *const *argv, const char *const *flags);
/* An option's index in config, or UNKNOWN. */
int64_t find_key(const struct config *config, const char *const *flags);
/* The value of the flag at that place in argv, or "" if it has none. */
const char *value_of_flag(char *const *flag);
/* The value of the flag with this name, or NULL if the flag is not given. */
const char *flag_value(char *const *argv, const char *flag);
/* by_default if the option is not given, and UNKNOWN if its value is not a whole number. */
int64_t number_option(char *const *argv, const struct config *config, const char *const *flags,
		      int64_t by_default);
/* Whether the flag is given, or its key is true. */
bool is_switched_on(char *const *argv, const struct config *config, const char *flag);
/* A launcher's tensor, pipeline and data parallel sizes, under any engine's names for them. */
struct parallel parallel_sizes(char *const *argv, const struct config *config);
