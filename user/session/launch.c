/* Forks the command of 'ttft run', traces it, and waits for it to exit. */
#include "session/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "probe/inject/agent_image.h"
#include "session/exit_code.h"
#include "session/live.h"
#include "session/signals.h"

/* The exit codes that shells use. */
enum { EXIT_CANNOT_EXECUTE = 126, EXIT_NOT_FOUND, EXIT_SIGNAL_BASE };

/* Whether ttft writes data for a program to standard output, which the command would corrupt. */
static bool needs_stdout(const struct options *options)
{
	return (!strcmp(options->output_path, "-") && options->format != &table_format) ||
	       (options->capture_path && !strcmp(options->capture_path, "-"));
}

/* Logs the error, and returns the exit code. */
static int cannot_run(const char *program, int error)
{
	return log_error(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE,
			 "cannot run %s: %s; give its full path, as sudo resets PATH", program,
			 strerror(error));
}

/* Refuses an -o that names one of the command's arguments, such as its script. */
static int check_output(const struct options *options)
{
	struct stat status;

	if (!strcmp(options->output_path, "-") || stat(options->output_path, &status) ||
	    !S_ISREG(status.st_mode))
		return 0;
	for (int i = 0; i < options->argument_count; i++)
		if (file_is_same(options->arguments[i], options->output_path))
			return log_error(
				-EINVAL,
				"-o would overwrite %s, which the command names; give another file",
				options->arguments[i]);
	return 0;
}

/* Waits for a byte on the gate pipe, then executes the command. Exits if ttft closes the pipe. */
static _Noreturn void exec_command(const struct options *options, const int gate[2])
{
	char go;

	close(gate[1]);
	if (read(gate[0], &go, 1) != 1)
		_exit(EXIT_RUN_FAILED);
	if (needs_stdout(options))
		dup2(STDERR_FILENO, STDOUT_FILENO);
	execvp(options->arguments[0], options->arguments);
	_exit(cannot_run(options->arguments[0], errno));
}

static int wait_for_exit(int signals, pid_t child)
{
	sigset_t blocked;
	int status = 0;

	sigprocmask(SIG_BLOCK, NULL, &blocked);
	sigaddset(&blocked, SIGCHLD);
	sigprocmask(SIG_BLOCK, &blocked, NULL);
	signalfd(signals, &blocked, 0);
	while (!waitpid(child, &status, WNOHANG))
		forward_signal(signals, child);
	return WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}

int launch_and_trace(const struct options *options)
{
	int gate[2];
	/* Check before the outputs are opened, so that a typo does not erase earlier results. */
	int error = file_check_program(options->arguments[0]);

	if (error)
		return cannot_run(options->arguments[0], -error);
	if (check_output(options))
		return EXIT_RUN_FAILED;
	signal(SIGCHLD, SIG_DFL);

	/* If preloading fails, the agent is injected later, as for attach. */
	bool preloaded = options->gpu.is_on && agent_is_built() && agent_preload();
	pid_t child = pipe2(gate, O_CLOEXEC) ? -1 : fork();

	if (child < 0)
		return log_error(EXIT_RUN_FAILED, "cannot start a process: %s; check ulimit -a",
				 strerror(errno));
	if (!child)
		exec_command(options, gate);
	close(gate[0]);

	struct launch launch = { basename(options->arguments[0]), child, gate[1], preloaded };
	struct buffer roots = { (char *)&child, sizeof(child) };
	int signals = stop_signals_fd(), trace_code = live_trace(options, &roots, &launch, signals);

	close(gate[1]);

	int code = wait_for_exit(signals, child);

	return trace_code == EXIT_FAILED || trace_code == EXIT_USAGE ? EXIT_RUN_FAILED :
	       code						     ?:
								       trace_code;
}
