/* Forks the parser, and serves as its privileged helper until it exits. */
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

/*
 * A second signal kills the parser only after this long. timeout(1) and a double Ctrl-C send two
 * signals at once, and the summary should still be printed.
 */
#define STOP_GRACE_S 5

static struct helper *new_helper(const struct session_start *start, int socket)
{
	const struct options *options = start->options;
	const struct launch *launch = start->launch;
	struct helper_options limits = {
		.roots = *start->roots,
		.capture_path = options_can_name_captures(options) ? options->capture_path : NULL,
		.deletes = rotation_is_on(&options->rotation),
		.earlier = start->earlier_pieces,
		.following = { options->port, options->no_uprobes, options->profile, launch,
			       launch && launch->preloaded, options->gpu },
	};

	return helper_new(&limits, start->tracer, socket);
}

static bool is_running(pid_t child)
{
	siginfo_t info = {};

	return !waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) && !info.si_pid;
}

/* Returns -EINTR if the parser has not stopped STOP_GRACE_S after an earlier signal. */
static int take_signal(const struct session_start *start, int signals, int64_t *first_signal_ns)
{
	pid_t child = start->launch && is_running(start->launch->pid) ? start->launch->pid : 0;

	forward_signal(signals, child);
	if (child)
		return 0;
	eventfd_write(start->stop_fd, 1);
	if (!known(*first_signal_ns))
		*first_signal_ns = clock_now_ns();
	return clock_now_ns() - *first_signal_ns >= STOP_GRACE_S * NS_PER_S ? -EINTR : 0;
}

/* Returns the error of take_signal() or helper_answer(). -EPIPE means that the parser exited. */
static int run_helper(const struct session_start *start, int socket, int signals)
{
	struct helper *helper = new_helper(start, socket);
	struct pollfd fds[] = { { socket, POLLIN }, { signals, POLLIN } };
	int64_t first_signal_ns = UNKNOWN;
	int error = 0;

	while (!error) {
		fds[0].revents = fds[1].revents = 0;
		poll(fds, ARRAY_SIZE(fds), -1);
		if (fds[1].revents)
			error = take_signal(start, signals, &first_signal_ns);
		if (fds[0].revents && !error)
			error = helper_answer(helper);
	}
	helper_free(helper);
	return error;
}

static int wait_for_parser(pid_t parser)
{
	int status = 0;

	waitpid(parser, &status, 0);
	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	return log_error(
		EXIT_FAILED,
		"the parser has died (%s), and the probes are unloaded; a capture is readable up "
		"to that point; %s",
		strsignal(WTERMSIG(status)),
		WTERMSIG(status) == SIGKILL ? "if memory ran out, raise its limit" :
					      "please report this");
}

int live_trace(const struct options *options, const struct buffer *roots,
	       const struct launch *launch, int signals)
{
	struct tracer_options tracing = { options->force_sys_exit, options->buffer_bytes,
					  options->verbose };
	struct session_start start = { options, roots, launch };
	int ends[2];

	if (!options->no_probes && tracer_start(&tracing, &start.tracer))
		return EXIT_FAILED;
	if (options->rotation.max_bytes)
		retention_find_earlier(options->capture_path, &start.earlier_pieces);
	malloc_trim(0); /* returns the memory that held the kernel's BTF */
	signal(SIGCHLD, SIG_DFL);
	/* The privileged helper must survive if the reader of standard error goes away. */
	signal(SIGPIPE, SIG_IGN);
	start.stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	pid_t parser =
		start.stop_fd < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ?
			-1 :
			fork();

	if (parser < 0) {
		log_line("cannot start a process: %s; check ulimit -a", strerror(errno));
		tracer_free(start.tracer);
		closed_pieces_free(&start.earlier_pieces);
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

	closed_pieces_free(&start.earlier_pieces);
	close(start.stop_fd);
	if (error == -EPIPE)
		return wait_for_parser(parser);
	kill(parser, SIGKILL);
	/* Whatever blocked the parser may block standard error too, so check before writing. */
	if (error == -EINTR && poll(&(struct pollfd){ STDERR_FILENO, POLLOUT }, 1, 0) > 0)
		log_line(
			"stopped at a second signal, so the results are cut short; a capture is readable "
			"up to that point; if the results went to a pipe, check its reader");
	return EXIT_FAILED;
}
