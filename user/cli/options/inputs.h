/* The files that a command reads. Each function returns 0 or a logged error. */
#pragma once

#include "session/options.h"

/* Fails if -o or -w would overwrite that file. */
int inputs_check_file(const struct options *options, const char *path);
/* Calls inputs_check_file() on every argument, and adds dates to the filter's times of day. */
int inputs_prepare(struct options *options);
/*
 * Calls inputs_prepare(), then fills in options->inputs, where the pieces of a rotated capture are
 * one input. The caller frees options->inputs.
 */
int inputs_gather(struct options *options);
