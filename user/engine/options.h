/* What a server's command line and its config file say. argv ends with NULL. */
#pragma once

#include "capture/event.h"
#include "engine/config.h"

/* path may be NULL. */
bool is_program(const char *path, const char *name);
/* Steps past a Python and its own options, to its script or module. Otherwise it gives argv. */
char *const *skip_python(char *const *argv);
/* What follows that exact word, or NULL. vLLM and SGLang find --config so, and ignore
 * --config=FILE. */
const char *word_after(char *const *argv, const char *word);

/* All the names of one option. */
#define FLAGS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/*
 * In these, '_' and '-' are alike within a name, and config may be NULL. Its key for --NAME is
 * NAME. An option's last use wins, and the command line wins over the file.
 */

bool is_same_name(const char *text, const char *name);
/* An option's place in argv, or NULL. */
char *const *find_flag(char *const *argv, const char *const *flags);
/* Its index in config, or UNKNOWN. */
int64_t find_key(const struct config *config, const char *const *flags);
/* The value of the flag at that place in argv, or "" if it has none. */
const char *value_of_flag(char *const *flag);
/* The same by its name, or NULL if it is not given. */
const char *flag_value(char *const *argv, const char *flag);
/* UNKNOWN if its value is not a whole number. */
int64_t number_option(char *const *argv, const struct config *config, const char *const *flags,
		      int64_t by_default);
/* Whether the flag is given, or its key is true. */
bool is_switched_on(char *const *argv, const struct config *config, const char *flag);
/* The sizes that a launcher was given, under any name that a known engine has for them. */
struct parallel parallel_sizes(char *const *argv, const struct config *config);
