#include "tests/unit/unit.h"

#include "probe/libraries.h"

TEST(a_line_of_mappings_can_end_anywhere)
{
	static const char line[] = "1000-2000 r-xp 00003000 fe:00 12   /lib/a b.so";
	struct mapping mapping;

	for (size_t size = 1; size < sizeof(line); size++) {
		char *copy = strndup(line, size), *rest = copy;

		assert_true(mapping_next(&rest, &mapping));
		assert_in_range(mapping.path - copy, 0, size);
		assert_int_equal(mapping.executable, size > strlen("1000-2000 r-"));
		if (size == strlen(line))
			assert_string_equal(mapping.path, "/lib/a b.so");
		free(copy);
	}
	assert_int_equal(mapping.offset + mapping.inode, 0x3000 + 12);
}
