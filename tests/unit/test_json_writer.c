/* Tests of the JSON writer. */
#include "tests/unit/unit.h"

#include <math.h>

#include "output/json/writer.h"

static char written[512];

static struct json writer(void)
{
	return (struct json){ fmemopen(memset(written, 0, sizeof(written)), sizeof(written), "w") };
}

static void assert_wrote(struct json *json, const char *expected)
{
	fclose(json->file);
	assert_string_equal(written, expected);
}

TEST(json_writer_places_the_commas_of_nested_and_empty_containers)
{
	struct json json = writer();

	json_begin_object(&json, NULL);
	json_begin_array(&json, "a");
	json_begin_object(&json, NULL);
	json_end(&json);
	json_begin_array(&json, NULL);
	json_count(&json, NULL, 1);
	json_count(&json, NULL, -2);
	json_end(&json);
	json_end(&json);
	json_begin_object(&json, "b");
	json_flag(&json, "c", true);
	json_end(&json);
	json_null(&json, "d");
	json_end_line(&json);
	assert_wrote(&json, "{\"a\":[{},[1,-2]],\"b\":{\"c\":true},\"d\":null}\n");
}

TEST(json_writer_puts_no_comma_between_the_values_of_json_lines)
{
	struct json json = writer();

	for (int i = 0; i < 2; i++) {
		json_begin_object(&json, NULL);
		json_count(&json, "i", i);
		json_end_line(&json);
	}
	assert_wrote(&json, "{\"i\":0}\n{\"i\":1}\n");
}

TEST(json_writer_breaks_a_line_after_the_comma_and_only_once)
{
	struct json json = writer();

	json_begin_lines(&json, NULL);
	json_count(&json, NULL, 1);
	json_begin_array(&json, NULL);
	json_break(&json);
	json_count(&json, NULL, 2);
	json_count(&json, NULL, 3);
	json_end(&json);
	json_break(&json);
	json_count(&json, NULL, 4);
	json_break(&json);
	json_end(&json);
	assert_wrote(&json, "[1,\n[\n2,3],\n4\n]");
}

TEST(json_writer_gives_null_for_what_is_unknown_or_not_finite)
{
	struct json json = writer();

	json_begin_array(&json, NULL);
	json_text(&json, NULL, NULL);
	json_flag(&json, NULL, UNKNOWN);
	json_number(&json, NULL, KIND_TIME, UNKNOWN);
	json_real(&json, NULL, NAN);
	json_real(&json, NULL, -INFINITY);
	json_end(&json);
	assert_wrote(&json, "[null,null,null,null,null]");
}

TEST(json_writer_spells_each_kind_of_number)
{
	struct json json = writer();

	json_begin_array(&json, NULL);
	json_duration(&json, NULL, 1005);
	json_duration(&json, NULL, -5);
	json_real(&json, NULL, 2.0 / 3);
	json_number(&json, NULL, KIND_TIME, 1500 * NS_PER_MS);
	json_end(&json);
	assert_wrote(&json, "[1.005,-0.005,0.6667,\"1970-01-01T00:00:01.500000Z\"]");
}

TEST(json_writer_escapes_keys_and_texts)
{
	struct json json = writer();

	json_begin_object(&json, NULL);
	json_text(&json, "\"k\\", "\n\033\177 \xc3\xa9 \xff \xe2\x80\xa8~");
	json_end(&json);
	assert_wrote(&json,
		     "{\"\\\"k\\\\\":\"\\u000a\\u001b\\u007f \xc3\xa9 \xef\xbf\xbd \\u2028~\"}");
}
