/* The commands. Each has a file that describes it, and checks its arguments. */
#pragma once

#include "cli/options/table.h"
#include "session/exit_code.h"

extern const struct command attach_command, run_command, report_command, explain_command,
	bench_command, compare_command, diff_command, whatif_command, doctor_command;

/* The run() of each. */
int command_attach(int argc, char **argv);
int command_run(int argc, char **argv);
int command_report(int argc, char **argv);
int command_explain(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_compare(int argc, char **argv);
int command_diff(int argc, char **argv);
int command_whatif(int argc, char **argv);
int command_doctor(int argc, char **argv);
