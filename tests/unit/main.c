/*
 * Runs the unit tests: units [PATTERN]. Each test gets a process of its own, with one running on
 * each CPU, and only the output of a failed test is shown. If the pattern picks a single test, that
 * test runs in this process and shows its output, which suits a debugger.
 */
#include <err.h>
#include <fnmatch.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/unit.h"

static struct test {
	const char *name;
	CMUnitTestFunction function;
	bool is_slow;
	pid_t pid;    /* while it runs */
	FILE *output; /* likewise */
} tests[512];
static size_t test_count;

const char *unit_running;

void unit_register(const char *name, CMUnitTestFunction function, bool is_slow)
{
	if (test_count == ARRAY_SIZE(tests))
		errx(EXIT_FAILURE, "too many tests; enlarge tests[] in %s", __FILE__);
	tests[test_count++] = (struct test){ name, function, is_slow };
}

struct buffer unit_read_file(const char *path)
{
	struct buffer content = {};
	FILE *file = fopen(path, "r");

	assert_non_null(file);
	for (size_t got = 1; got; content.size += got)
		got = fread(buffer_reserve(&content, 4 * KIB), 1, 4 * KIB, file);
	fclose(file);
	content.data[content.size] = '\0';
	return content;
}

static void keep_matching(const char *pattern)
{
	size_t kept = 0;

	for (size_t i = 0; i < test_count; i++)
		if (!fnmatch(pattern, tests[i].name, 0))
			tests[kept++] = tests[i];
	test_count = kept;
}

static int slow_first(const void *a, const void *b)
{
	return ((const struct test *)b)->is_slow - ((const struct test *)a)->is_slow;
}

static int run_here(const struct test *test)
{
	struct CMUnitTest only = { test->name, test->function };

	unit_running = test->name;
	return _cmocka_run_group_tests("units", &only, 1, NULL, NULL) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void start(struct test *test)
{
	fflush(stdout);
	test->output = tmpfile();
	test->pid = test->output ? fork() : -1;
	if (test->pid < 0)
		err(EXIT_FAILURE, "cannot start %s", test->name);
	if (test->pid)
		return;
	dup2(fileno(test->output), STDOUT_FILENO);
	dup2(fileno(test->output), STDERR_FILENO);
	exit(run_here(test));
}

static void show_failure(const struct test *test, int status)
{
	rewind(test->output);
	for (int byte; (byte = fgetc(test->output)) != EOF;)
		putchar(byte);
	if (WIFSIGNALED(status))
		printf("FAILED %s (%s)\n\n", test->name, strsignal(WTERMSIG(status)));
	else
		printf("FAILED %s\n\n", test->name);
}

/* Waits for any running test to end, and returns whether it passed. */
static bool finish_one(void)
{
	int status;
	pid_t pid = wait(&status);

	for (struct test *test = tests; test < tests + test_count; test++) {
		if (test->pid != pid)
			continue;
		if (status)
			show_failure(test, status);
		fclose(test->output);
		test->pid = 0;
		return !status;
	}
	err(EXIT_FAILURE, "cannot wait for a test");
}

static size_t usable_cpus(void)
{
	cpu_set_t cpus;

	return sched_getaffinity(0, sizeof(cpus), &cpus) ? 1 : CPU_COUNT(&cpus);
}

int main(int argc, char **argv)
{
	size_t jobs = usable_cpus(), started = 0, passed = 0;

	if (argc > 1)
		keep_matching(argv[1]);
	if (!test_count)
		errx(EXIT_FAILURE, "no test matches '%s'", argv[1]);
	if (test_count == 1)
		return run_here(tests);

	qsort(tests, test_count, sizeof(*tests), slow_first);
	for (size_t finished = 0; finished < test_count; finished++) {
		while (started < MIN(finished + jobs, test_count))
			start(&tests[started++]);
		passed += finish_one();
		if (isatty(STDOUT_FILENO))
			printf("%zu of %zu\r", finished + 1, test_count);
	}
	printf("%s: %zu of %zu tests passed\n", argv[0], passed, test_count);
	return passed == test_count ? EXIT_SUCCESS : EXIT_FAILURE;
}
