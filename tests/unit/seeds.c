/* Writes the rig's records in the format of tests/fuzz/script.h. */
#include "tests/unit/seeds.h"

#include <limits.h>

#include "tests/fuzz/script.h"
#include "tests/unit/unit.h"

#define MAX_SEED_BYTES (16 * KIB)
/* A test's first eight runs, and then one in 61. */
#define IS_SAVED(run) ((run) < 8 || !((run) % 61))

static struct buffer script;

/* NULL unless seeds are wanted. */
static const char *folder;

static __attribute__((constructor)) void find_folder(void)
{
	folder = getenv("FUZZ_SEEDS");
}

void seeds_take(const struct socket_record *record, const char *data)
{
	struct step_head head = {
		record->kind,
		record->flags,
		record->socket,
		record->kind == RECORD_WRITE && record->sent_offset == record->offset ? STEP_HELD :
											0,
		(record->time_ns - SCRIPT_START_NS) / SCRIPT_TICK_NS,
	};
	size_t size = record->kind == RECORD_OPEN ? sizeof(struct socket_peer) : record->length;

	if (!folder || script.size > MAX_SEED_BYTES)
		return;
	buffer_append(&script, STEP_MARK, strlen(STEP_MARK));
	buffer_append(&script, &head, sizeof(head));
	for (size_t i = 0; i < MIN(size, MAX_SEED_BYTES); i++)
		buffer_append_byte(&script, data ? data[i] : '.');
}

void seeds_save(void)
{
	static const char *test;
	static int run;
	char path[PATH_MAX];

	run = test == unit_running ? run + 1 : 0;
	test = unit_running;
	if (folder && script.size && script.size <= MAX_SEED_BYTES && IS_SAVED(run)) {
		snprintf(path, sizeof(path), "%s/%s-%d", folder, test, run);

		FILE *file = fopen(path, "w");

		assert_non_null(file);
		fwrite(script.data, 1, script.size, file);
		fclose(file);
	}
	buffer_free(&script);
}
