#include "tests/unit/unit.h"

static struct CMUnitTest tests[512];
static size_t test_count;
const char *unit_running;

static int note_name(void **state)
{
	unit_running = *state;
	return 0;
}

void unit_register(const char *name, CMUnitTestFunction function)
{
	if (test_count == ARRAY_SIZE(tests))
		abort();
	tests[test_count++] = (struct CMUnitTest){ name, function, note_name, NULL, (void *)name };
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

int main(int argc, char **argv)
{
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return _cmocka_run_group_tests("units", tests, test_count, NULL, NULL) != 0;
}
