/* What a server's command line and its YAML file of options say. argv ends with NULL. */
#pragma once

#include "capture/event.h"

/* path may be NULL. */
bool is_program(const char *path, const char *name);
/* Steps past a Python and its own options, to its script or module. Otherwise it gives argv. */
char *const *skip_python(char *const *argv);

/* In these, '_' and '-' are alike within a name, and config may be NULL. */
/* The value after a flag's last use ("" if there is none), or NULL. */
const char *flag_value(char *const *argv, const char *flag);
/* The same, for a top-level key. The value runs on to the end of the text. */
const char *config_value(const char *config, const char *key);
/* From --KEY, or else the key; 0 if there is neither. */
long number_option(char *const *argv, const char *config, const char *flag);
/* value may be NULL. */
bool yaml_is_true(const char *value);
/* The sizes that a launcher was given, under any name that a known engine has for them. */
struct parallel parallel_sizes(char *const *argv, const char *config);
