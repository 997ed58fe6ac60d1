/*
 * Fuzzes the commands that read captures. The first byte picks a command. The rest is a capture's
 * uncompressed events or, if that byte's top bit is set, the whole file. NEXT_CAPTURE among the
 * events begins those of a second capture, so that hops are linked.
 */
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "capture/capture.h"
#include "cli/commands.h"
#include "tests/fuzz/fuzz.h"

#define WHOLE_FILE 0x80
#define NEXT_CAPTURE "@next@"

static const struct {
	int (*run)(int argc, char **argv);
	char *format, *more;
} commands[] = {
	{ command_report, "table", "--list" },
	{ command_report, "json", "--by=model,ttft_ms" },
	{ command_report, "csv", "--list" },
	{ command_report, "html", "--list" },
	{ command_report, "perfetto", "--list" },
	{ command_report, "folded", "--list" },
	{ command_explain, "table", "--" },
	{ command_explain, "json", "--" },
	{ command_whatif, "json", "--load=2" },
	{ command_compare, "table" },
	{ command_diff, "table" },
};

static char *pack(const uint8_t *events, size_t size)
{
	uLongf packed_bytes = compressBound(size);
	size_t header_bytes = CAPTURE_MAGIC_BYTES + 1;
	uint8_t *file = xzalloc(header_bytes + packed_bytes);

	memcpy(file, CAPTURE_MAGIC, header_bytes);
	file[CAPTURE_MAGIC_BYTES] = CAPTURE_VERSION;
	compress2(file + header_bytes, &packed_bytes, events, size, Z_NO_COMPRESSION);

	char *path = fuzz_file(file, header_bytes + packed_bytes);

	free(file);
	return path;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!size)
		return 0;

	size_t which = (*data & ~WHOLE_FILE) % ARRAY_SIZE(commands);
	const uint8_t *end = data + size,
		      *mark = memmem(data + 1, size - 1, NEXT_CAPTURE, strlen(NEXT_CAPTURE));
	char *path = *data & WHOLE_FILE ? fuzz_file(data + 1, size - 1) :
					  pack(data + 1, (mark ?: end) - data - 1);
	char *second =
		mark ? pack(mark + strlen(NEXT_CAPTURE), end - mark - strlen(NEXT_CAPTURE)) : NULL;
	char *more = xstrdup(commands[which].more ?: path);
	char *argv[] = { "fuzz", "-o", "/dev/null", "-f", commands[which].format,
			 more,	 path, second,	    NULL };

	if (commands[which].run(ARRAY_SIZE(argv) - 1 - !second, argv) >
	    (second ? EXIT_USAGE : EXIT_FAILED))
		abort();
	free(more);
	return 0;
}
