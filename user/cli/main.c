/* Finds the command that the first argument names, and runs it. */
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/options/complete.h"
#include "cli/options/help.h"

static const struct command *const commands[] = {
	&attach_command, &run_command,	   &report_command, &explain_command, &whatif_command,
	&bench_command,	 &compare_command, &diff_command,   &doctor_command,  NULL,
};

int main(int argc, char **argv)
{
	if (argc < 2)
		return log_error(EXIT_USAGE,
				 "no command given; try 'sudo ttft attach' or 'ttft --help'");

	bool wants_help = help_is_asked_by(argv[1]);

	if (!strcmp(argv[1], COMPLETE_COMMAND) && argc > 2) {
		complete_print(commands, argv + 2, argc - 2);
		return EXIT_DONE;
	}
	if (!strcmp(argv[1], "--version") || !strcmp(argv[1], "-V")) {
		puts("ttft " TTFT_VERSION);
		return EXIT_DONE;
	}
	if (wants_help && argc == 2) {
		help_print_overview(commands);
		return EXIT_DONE;
	}

	const char *name = argv[wants_help ? 2 : 1];
	const struct command *command = command_named(commands, name);

	if (!command)
		return log_error(EXIT_USAGE, "there is no command '%s'; 'ttft --help' lists them",
				 name);
	if (!wants_help)
		return command->run(argc - 1, argv + 1);
	help_print_command(command);
	return EXIT_DONE;
}
