/* What a compromised parser could do, by itself or through the privileged helper. */
#include "tests/unit/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "privilege/confine.h"
#include "privilege/helper.h"
#include "privilege/messages.h"
#include "probe/capability.h"

enum action { READ_FILE, WRITE_FILE, USE_IP, USE_UNIX, SIGNAL, EXECUTE, TYPE, USE_BPF, ACTIONS };

/* Each system call is harmless, and fails with an error other than ENOSYS if seccomp allows it. */
static bool is_allowed(enum action action)
{
	static char *const none[] = { "", NULL };

	errno = 0;
	switch (action) {
	case READ_FILE:
	case WRITE_FILE:
		open("", action == READ_FILE ? O_RDONLY : O_WRONLY);
		break;
	case USE_IP:
	case USE_UNIX:
		socket(action == USE_IP ? AF_INET : AF_UNIX, -1, 0);
		break;
	case SIGNAL:
		kill(getpid(), 0);
		break;
	case EXECUTE:
		execv("", none);
		break;
	case TYPE:
		ioctl(-1, TIOCSTI, "");
		break;
	default:
		syscall(SYS_bpf, -1, NULL, 0);
	}
	return errno != ENOSYS;
}

/* Returns a bit for each action that a confined child can take. */
static int actions_under(const struct confinement *needs)
{
	int status, actions = 0;
	pid_t child = fork();

	if (child) {
		assert_int_equal(waitpid(child, &status, 0), child);
		assert_true(WIFEXITED(status));
		return WEXITSTATUS(status);
	}
	if (needs && (confine(*needs) || capability_is_held(CAP_SYS_ADMIN)))
		_exit(UINT8_MAX);
	for (enum action action = 0; action < ACTIONS; action++)
		actions |= is_allowed(action) << action;
	_exit(actions);
}

TEST(a_confined_parser_can_do_only_what_its_exports_need)
{
	/* QEMU's user mode has no seccomp. */
	if (!IS_FILTERED || prctl(PR_GET_SECCOMP) < 0)
		skip();
	assert_int_equal(actions_under(NULL) | 1 << USE_BPF, (1 << ACTIONS) - 1);
	assert_int_equal(actions_under(&(struct confinement){}), 0);
	assert_int_equal(actions_under(&(struct confinement){ .serves = true }), 0);
	assert_int_equal(actions_under(&(struct confinement){ true, true }),
			 1 << READ_FILE | 1 << USE_IP);
}

/* Sends the queries to a helper that may trace this process. Returns the result of the last. */
static int answer_all(const char *capture_path, const struct query *queries, size_t count)
{
	int ends[2], error = 0;

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);

	int pid = getpid();
	struct buffer roots = { (char *)&pid, sizeof(pid) };
	struct helper *helper =
		helper_new(&(struct helper_options){ roots, capture_path, true }, NULL, ends[0]);

	log_mute(true);
	for (size_t i = 0; i < count; i++) {
		assert_int_equal(error, 0);
		assert_int_equal(write(ends[1], &queries[i], sizeof(*queries)), sizeof(*queries));
		error = helper_answer(helper);
	}
	log_mute(false);
	helper_free(helper);
	close(ends[1]);
	return error;
}

#define ANSWER(path, ...) \
	answer_all(path, (const struct query[]){ __VA_ARGS__ }, \
		   sizeof((const struct query[]){ __VA_ARGS__ }) / sizeof(struct query))

TEST(the_helper_traces_only_what_it_was_started_for)
{
	const struct query add = { QUERY_ADD, .number = getpid() }, start = { QUERY_START };

	assert_int_equal(ANSWER(NULL, add, start, { QUERY_POLL }, { QUERY_REMOVE }), 0);
	assert_int_equal(ANSWER(NULL, { QUERY_ADD, .number = getppid() }), -EPERM);
	assert_int_equal(ANSWER(NULL, { QUERY_ADD, .number = getpid() + (1LL << 32) }), -EPERM);
	assert_int_equal(ANSWER(NULL, { QUERY_SEARCH }), -EPERM);
	assert_int_equal(ANSWER(NULL, add, { QUERY_REMOVE }, add), -EPERM);
	assert_int_equal(ANSWER(NULL, { QUERY_UNLOAD }, add), -EPERM);
	assert_int_equal(ANSWER(NULL, add, start, start), -EPERM);
	assert_int_equal(ANSWER(NULL, add, { QUERY_FOLLOW }), -EPERM);
	assert_int_equal(ANSWER(NULL, add, { QUERY_START, MAX_SERVERS }), -EPERM);
	assert_int_equal(ANSWER(NULL, add, start, { QUERY_KINDS }), -EPERM);
	assert_int_equal(ANSWER(NULL, { QUERY_MUTE }), -EPERM);
}

TEST(the_helper_touches_only_files_that_are_named_for_the_capture)
{
	static const char capture_path[] = "build/a.ttft";
	static const char *const other_paths[] = {
		"build/a.ttft",	     "build/b-1.ttft",	     "build/a1.ttft",
		"build/a-1",	     "build/a-1.ttft.old",   "build/a-x.ttft",
		"build/a-/../.ttft", "build/a-1.ttft/.ttft", "",
	};
	struct query query = { QUERY_DELETE, .path = "build/a-20260131T120000Z-41-000001.ttft" };
	struct query create = query;

	create.kind = QUERY_CREATE;
	assert_int_equal(ANSWER(capture_path, create, query), 0);
	assert_int_equal(access(query.path, F_OK), -1);
	/* A file from an earlier run is not deleted. */
	assert_int_equal(ANSWER(capture_path, create), 0);
	assert_int_equal(ANSWER(capture_path, query), 0);
	assert_int_equal(unlink(query.path), 0);
	assert_int_equal(ANSWER(NULL, query), -EPERM);
	for (size_t i = 0; i < 2 * ARRAY_SIZE(other_paths); i++) {
		query.kind = i % 2 ? QUERY_CREATE : QUERY_DELETE;
		snprintf(query.path, sizeof(query.path), "%s", other_paths[i / 2]);
		assert_int_equal(ANSWER(capture_path, query), -EPERM);
	}
	memset(query.path, '-', sizeof(query.path));
	assert_int_equal(ANSWER(capture_path, query), -EPERM);
}
