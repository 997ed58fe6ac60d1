/*
 * Prints --help within 80 columns. argp's own help is not used, because it sorts the options.
 * scripts/man.sh turns this output into the man page, and depends on its indentation.
 *
 * These placeholders are replaced in an option's help and in an example:
 *   {choices}               the option's values
 *   {engines with uprobes}  the engines that cannot be traced without uprobes
 *   {server}                a command line that starts a server
 */
#pragma once

#include "cli/options/table.h"

#define HELP_TEXT_BYTES 512

/* Whether this word, in place of a command, asks for help. */
bool help_is_asked_by(const char *word);
/* commands ends with NULL. */
void help_print_overview(const struct command *const *commands);
void help_print_command(const struct command *command);
/* The option's help, with its placeholders replaced. Returns to. */
char *help_of_option(char to[HELP_TEXT_BYTES], const struct command *command,
		     const struct option_spec *spec);
