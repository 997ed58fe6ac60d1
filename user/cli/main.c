#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "cli/commands.h"

static const struct command {
	const char *name;
	int (*run)(int argc, char **argv);
	const char *purpose;
} commands[] = {
	{ "attach", command_attach, "trace a running server, and split each request's TTFT" },
	{ "run", command_run, "start a server, and trace it until it exits" },
	{ "report", command_report, "summarise captures, or list their requests" },
	{ "explain", command_explain, "show what one request waited for, and who held it up" },
	{ "bench", command_bench, "send load to a server, and time it as a client" },
	{ "compare", command_compare, "explain the gap between a client's TTFT and its servers'" },
	{ "diff", command_diff, "say what changed between two captures" },
	{ "doctor", command_doctor, "say whether attach would work here, and how to mend it" },
};

static int print_help(void)
{
	puts("ttft shows where each request's time to first token went in an LLM server.\n\n"
	     "Usage: ttft COMMAND [OPTION...]\n");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		printf("  %-9s%s\n", commands[i].name, commands[i].purpose);
	puts("\nStart with 'sudo ttft attach'. 'ttft COMMAND --help' lists a command's options.");
	return EXIT_DONE;
}

int main(int argc, char **argv)
{
	if (argc < 2)
		return log_error(EXIT_USAGE,
				 "no command given; try 'sudo ttft attach' or 'ttft --help'");

	bool wants_help =
		!strcmp(argv[1], "help") || !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h");

	if (!strcmp(argv[1], "--version") || !strcmp(argv[1], "-V")) {
		puts("ttft " TTFT_VERSION);
		return EXIT_DONE;
	}
	if (wants_help && argc == 2)
		return print_help();

	char *name = argv[wants_help ? 2 : 1], *help[] = { name, "--help", NULL };

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcmp(name, commands[i].name))
			return wants_help ? commands[i].run(2, help) :
					    commands[i].run(argc - 1, argv + 1);
	return log_error(EXIT_USAGE, "there is no command '%s'; 'ttft --help' lists them", name);
}
