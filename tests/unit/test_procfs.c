/* Telling from /proc whether a process has exited. */
#include "tests/unit/unit.h"

#include <sys/wait.h>
#include <unistd.h>

#include "probe/procfs.h"

TEST(a_process_has_exited_even_before_its_parent_reaps_it)
{
	siginfo_t info;
	pid_t child = fork();

	if (!child)
		_exit(0);
	assert_false(procfs_has_exited(getpid()));
	assert_int_equal(waitid(P_PID, child, &info, WEXITED | WNOWAIT), 0);
	assert_int_equal(procfs_process_of(child), child);
	assert_true(procfs_has_exited(child));
	assert_int_equal(waitpid(child, NULL, 0), child);
	assert_true(procfs_has_exited(child));
}
