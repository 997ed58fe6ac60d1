/* The commands. Each takes the arguments from its own name on, and returns the exit code. */
#pragma once

#include "base/version.h"
#include "session/exit_code.h"

int command_attach(int argc, char **argv);
int command_run(int argc, char **argv);
int command_report(int argc, char **argv);
int command_explain(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_compare(int argc, char **argv);
int command_diff(int argc, char **argv);
int command_doctor(int argc, char **argv);
