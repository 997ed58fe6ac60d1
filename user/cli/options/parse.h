/* Parses a command's arguments into a struct options. */
#pragma once

#include "cli/options/table.h"
#include "session/options.h"

/*
 * argv starts at the command's name. context is passed to the command's take_own_option(). Exits
 * after printing help, or after one line on what is wrong.
 */
void options_parse(const struct command *command, int argc, char **argv, struct options *options,
		   void *context);
