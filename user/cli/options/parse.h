/* The options that commands share. */
#pragma once

#include <argp.h>

#include "session/options.h"

enum option_group {
	OPTIONS_TARGET = 1 << 0,
	OPTIONS_TRACING = 1 << 1,
	OPTIONS_CAPTURE = 1 << 2,
	OPTIONS_LIST = 1 << 3,
	OPTIONS_SUMMARY = 1 << 4, /* OPTIONS_TRACING and OPTIONS_CAPTURE have these too */
	OPTIONS_CHECKUP = 1 << 5,
	OPTIONS_RECORDS = 1 << 6, /* a command has these unless it has OPTIONS_CHECKUP */
};

#define FIRST_OWN_KEY 512

struct usage {
	const char *arguments, *purpose;
	unsigned int groups; /* beyond those for results, which every command has */
	bool runs_command;   /* its first argument ends the options */
	int failure_code;    /* the exit code for wrong usage */
	/* Options that no other command has. */
	struct {
		const struct argp_option *options;
		void (*take)(void *context, int key, char *value);
		void *context;
	} own;
};

/* Exits after --help, or after one line on what is wrong. */
void options_parse(const struct usage *usage, int argc, char **argv, struct options *options);
/* The same, for a whole number from 1 to most. */
int64_t options_number(const char *what, const char *text, int64_t most);
/* And for a time. */
int64_t options_length(const char *option, const char *text);
/* Gives a logged error if an output would overwrite that file. */
int options_check_input(const struct options *options, const char *path);
/* Checks each argument so, and gives the filter's times of day their date. Errors are logged. */
int options_prepare_inputs(struct options *options);
/* The same, and it fills in inputs, which the caller frees. */
int options_gather_inputs(struct options *options);
