/* The commands. Each takes the arguments from its own name on, and returns the exit code. */
#pragma once

#define TTFT_VERSION "0.1.0"

enum exit_code {
	EXIT_DONE,
	EXIT_FAILED,
	EXIT_USAGE,
	EXIT_SLO_MISSED,
	EXIT_SLO_UNJUDGED,
	EXIT_RUN_FAILED = 125
};

int command_attach(int argc, char **argv);
int command_run(int argc, char **argv);
int command_report(int argc, char **argv);
int command_explain(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_compare(int argc, char **argv);
int command_diff(int argc, char **argv);
int command_doctor(int argc, char **argv);
