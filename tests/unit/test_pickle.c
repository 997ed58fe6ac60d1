/* The pickle reader, and the tree that it shares with MessagePack. */
#include "tests/unit/unit.h"
#include "wire/codec/msgpack.h"
#include "wire/codec/pickle.h"

#define READ(tree, text) pickle_read(tree, text, sizeof(text) - 1)

static struct buffer repeated(const char *head, const char *body, size_t count, const char *tail)
{
	struct buffer bytes = {};

	buffer_append(&bytes, head, strlen(head));
	while (count--)
		buffer_append(&bytes, body, strlen(body));
	buffer_append(&bytes, tail, strlen(tail));
	return bytes;
}

TEST(a_pickled_call_is_only_described)
{
	struct tree tree = {};
	char text[16];

	assert_int_equal(READ(&tree, "\x80\x04\x8c\x02os\x8c\x05"
				     "abort\x93\x8c\x01x\x85R.signature"),
			 20);
	assert_true(value_is(tree.root, "abort"));
	assert_string_equal(value_text(value_argument(tree.root, 0), text, sizeof(text)), "x");
	tree_free(&tree);
}

TEST(pickled_numbers_keep_their_sign_and_size)
{
	static const int64_t numbers[] = { 255, 65535, -2, -1, INT64_C(1) << 57, 0 };
	struct tree tree = {};

	assert_true(READ(&tree, "(K\xffM\xff\xffJ\xfe\xff\xff\xff\x8a\x01\xff"
				"\x8a\x08\0\0\0\0\0\0\0\x02\x8a\0"
				"\x8a\x09\0\0\0\0\0\0\0\0\x01G\x3f\xf8\0\0\0\0\0\0t."));
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		assert_int_equal(value_item(tree.root, i).integer, numbers[i]);
	assert_int_equal(value_count(value_item(tree.root, 2)), UNKNOWN);
	assert_int_equal(value_item(tree.root, 6).type, VALUE_OTHER);
	assert_true(value_item(tree.root, 7).real == 1.5);
	tree_free(&tree);
}

TEST(a_repeated_key_is_found_through_the_memo)
{
	struct tree tree = {};

	assert_true(READ(&tree, "}\x8c\x02id\x94K\x01s}h\0K\x02s\x86."));
	assert_int_equal(value_count(value_get(value_item(tree.root, 1), "id")), 2);
	assert_int_equal(value_get(value_item(tree.root, 1), "i").type, VALUE_ABSENT);
	tree_free(&tree);
}

TEST(a_long_prompt_is_counted_and_not_kept)
{
	struct buffer batch = repeated("(", "M\1\1", 1000, "e");
	struct tree tree = {};

	buffer_append_byte(&batch, '\0');

	struct buffer bytes = repeated("]", batch.data, 2000, ".");

	assert_int_equal(pickle_read(&tree, bytes.data, bytes.size), bytes.size);
	assert_int_equal(pickle_length(tree.root), 2000000);
	assert_in_range(tree.value_count, 1, MAX_KEPT_ITEMS + 16);
	tree_free(&tree);
	buffer_free(&batch);
	buffer_free(&bytes);
}

TEST(a_malformed_or_boundless_pickle_is_refused)
{
	static const struct {
		const char *head, *body;
		size_t count;
	} cases[] = {
		{ "", "", 0 },
		{ "NN", "", 0 },
		{ "Nh\1", "", 0 },
		{ "N\x86", "", 0 },
		{ "Ne", "", 0 },
		{ "NNa", "", 0 },
		{ "N(0e", "", 0 },
		{ "Nb", "", 0 },
		{ "NN\x93", "", 0 },
		{ "cos\nx\n", "", 0 },
		{ "\x8c\x09x", "", 0 },
		{ "\x94", "", 0 },
		{ "N", "(", 300 },
		{ "N", "\x94", MAX_VALUES + 1 },
		{ "N", "\x85", MAX_VALUES + 1 },
		{ "(", "N", MAX_VALUES + 1 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct buffer bytes = repeated(cases[i].head, cases[i].body, cases[i].count, ".");
		struct tree tree = {};

		assert_int_equal(pickle_read(&tree, bytes.data, bytes.size), 0);
		tree_free(&tree);
		buffer_free(&bytes);
	}
}

TEST(messagepack_gives_the_same_tree)
{
	static const char good[] = "\x93\x81\xa2id\x07\x90\xc4\x02xy";
	struct buffer deep = repeated("", "\x91", 100000, "\xc0");
	struct tree tree = {};

	assert_true(msgpack_read(&tree, good, sizeof(good) - 1));
	assert_int_equal(value_count(value_get(value_item(tree.root, 0), "id")), 7);
	assert_int_equal(pickle_length(value_item(tree.root, 1)), 0);
	assert_int_equal(value_item(tree.root, 2).size, 2);
	assert_false(msgpack_read(&tree, good, sizeof(good) - 2));
	assert_false(msgpack_read(&tree, good, sizeof(good)));
	assert_false(msgpack_read(&tree, deep.data, deep.size));
	tree_free(&tree);
	buffer_free(&deep);
}
