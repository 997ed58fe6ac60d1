#include "session/live.h"

#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "privilege/helper.h"
#include "session/exit_code.h"
#include "session/session.h"
#include "session/signals.h"

/* timeout(1) and a double Ctrl-C send a second signal sooner, which must not cost the summary. */
#define STOP_GRACE_S 5

static struct helper *new_helper(const struct session_start *start, int socket)
{
	const struct options *options = start->options;
	const struct launch *launch = start->launch;
	struct helper_options limits = {
		.root = start->root,
		.capture_path = options_can_name_captures(options) ? options->capture_path : NULL,
		.deletes = options->rotation.keep,
		.following = { options->port, options->no_uprobes, options->profile, launch,
			       launch && launch->preloaded, options->gpu_window_ns },
	};

	return helper_new(&limits, start->tracer, socket);
}

static bool is_running(pid_t child)
{
	siginfo_t info = {};

	return !waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) && !info.si_pid;
}

/* Gives -EINTR if the parser was asked to stop long enough ago. */
static int take_signal(const struct session_start *start, int signals, int64_t *asked_ns)
{
	pid_t heir = start->launch && is_running(start->root) ? start->root : 0;

	forward_signal(signals, heir);
	if (heir)
		return 0;
	eventfd_write(start->stop_fd, 1);
	if (!known(*asked_ns))
		*asked_ns = clock_now_ns();
	return clock_now_ns() - *asked_ns >= STOP_GRACE_S * NS_PER_S ? -EINTR : 0;
}

/* Returns as take_signal() or helper_answer() has failed. */
static int run_helper(const struct session_start *start, int socket, int signals)
{
	struct helper *helper = new_helper(start, socket);
	struct pollfd fds[] = { { socket, POLLIN }, { signals, POLLIN } };
	int64_t asked_ns = UNKNOWN;
	int error = 0;

	while (!error) {
		fds[0].revents = fds[1].revents = 0;
		poll(fds, ARRAY_SIZE(fds), -1);
		if (fds[1].revents)
			error = take_signal(start, signals, &asked_ns);
		if (fds[0].revents && !error)
			error = helper_answer(helper);
	}
	helper_free(helper);
	return error;
}

static int await_parser(pid_t parser)
{
	int status = 0;

	waitpid(parser, &status, 0);
	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	return log_error(
		EXIT_FAILED,
		"the parser has died (%s), and the probes are unloaded; a capture opens up "
		"to there; %s",
		strsignal(WTERMSIG(status)),
		WTERMSIG(status) == SIGKILL ? "if memory ran out, raise its limit" :
					      "please report this");
}

int live_trace(const struct options *options, int root, const struct launch *launch, int signals)
{
	struct tracer_options tracing = { options->force_sys_exit, options->buffer_bytes,
					  options->verbose };
	struct session_start start = { options, root, launch };
	int ends[2];

	if (!options->no_probes && tracer_start(&tracing, &start.tracer))
		return EXIT_FAILED;
	malloc_trim(0); /* of the kernel's BTF */
	signal(SIGCHLD, SIG_DFL);
	/* The warden must outlive a reader of its log. */
	signal(SIGPIPE, SIG_IGN);
	start.stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	pid_t parser =
		start.stop_fd < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ?
			-1 :
			fork();

	if (parser < 0) {
		log_line("cannot start a process: %s; check ulimit -a", strerror(errno));
		tracer_free(start.tracer);
		return EXIT_FAILED;
	}
	if (!parser) {
		prctl(PR_SET_NAME, "ttft-parser");
		close(signals);
		close(ends[0]);
		start.socket = ends[1];
		exit(session_run(&start));
	}
	close(ends[1]);

	int error = run_helper(&start, ends[0], signals);

	close(start.stop_fd);
	if (error == -EPIPE)
		return await_parser(parser);
	kill(parser, SIGKILL);
	/* What held the parser up may hold standard error too. */
	if (error == -EINTR && poll(&(struct pollfd){ STDERR_FILENO, POLLOUT }, 1, 0) > 0)
		log_line(
			"stopped at a second signal, so the results are cut short; a capture opens "
			"up to there; if they went to a pipe, check its reader");
	return EXIT_FAILED;
}
