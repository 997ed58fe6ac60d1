/*
 * Fuzzes what the privileged helper reads from a server. The first byte picks one of: a GPU agent's
 * shared memory, a library, or the text of its mappings, cgroups, command line and options.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cupti/records.h"
#include "engine/engine.h"
#include "engine/options.h"
#include "probe/discover/container.h"
#include "probe/discover/ports.h"
#include "probe/inject/agent.h"
#include "probe/libraries.h"
#include "probe/profile/cfi.h"
#include "tests/fuzz/fuzz.h"

#define MAX_ARGUMENTS 64
#define STATE_BYTES (offsetof(struct agent_memory, head) - offsetof(struct agent_memory, served))

/* libelf 0.188 leaks a damaged string table in elf_strptr(). */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the sanitizer's name */
const char *__lsan_default_suppressions(void)
{
	return "leak:libelf.so";
}

static struct agent_memory *make_memory(void)
{
	int fd = memfd_create(AGENT_MEMORY_NAME, MFD_ALLOW_SEALING);

	if (ftruncate(fd, sizeof(struct agent_memory)) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK))
		abort();
	return mmap(NULL, sizeof(struct agent_memory), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

/* The input is the agent's state, and then its slots without their sequence numbers. */
static void read_agent(const char *data, size_t size)
{
	static struct agent_memory *shared;
	const size_t slot_bytes = sizeof(shared->slots->text);
	struct agent *agent;

	shared = shared ?: make_memory();
	if (size < STATE_BYTES)
		return;
	if (agent_open(getpid(), 0, &(struct gpu_options){ true }, fuzz_start_timeline(), &agent))
		abort();
	memcpy((char *)shared + offsetof(struct agent_memory, served), data, STATE_BYTES);
	shared->served = shared->session;
	shared->head = shared->tail = 0;
	for (size_t at = STATE_BYTES; at + slot_bytes <= size; at += slot_bytes) {
		struct agent_slot *slot = &shared->slots[shared->head];

		memcpy(&slot->text, data + at, slot_bytes);
		slot->sequence = ++shared->head;
	}
	agent_poll(agent);
	agent_close(agent);
	fuzz_finish_timeline();
}

static void read_library(const char *data, size_t size)
{
	static bool has_libdw;
	struct library *library = library_from_file(open(fuzz_file(data, size), O_RDONLY));

	has_libdw = has_libdw || cfi_load();
	if (!library)
		return;

	struct cfi *cfi = cfi_open(library_fd(library));
	uint64_t offset = library_probe_offset(library, "main");

	library_function(library, "_Z1f");
	library_find_code(library, "\x0f\x05", 2);
	library_holds_code(library, offset);
	for (uint64_t address = offset; address < offset + 64; address += 8)
		cfi_rule(cfi, address);
	cfi_close(cfi);
	library_close(library);
}

/* The input is arguments that end in NULs. The last one also serves as the text of each file. */
static void read_texts(const char *data, size_t size)
{
	char *copy = memcpy(xzalloc(size + 1), data, size), *argv[MAX_ARGUMENTS + 1] = {};
	char *text = copy;
	struct mapping mapping;

	for (size_t at = 0, count = 0; at < size && count < MAX_ARGUMENTS; at += strlen(text) + 1)
		argv[count++] = text = copy + at;

	struct config *config = config_parse(text, strlen(text));
	struct port_list ports = { 2, { 80, 81 } };

	ports_narrow_by_flags(&ports, argv);
	for (const struct engine *const *engine = engines; *engine; engine++) {
		if (!(*engine)->kind(argv) || !(*engine)->package)
			continue;
		if ((*engine)->rank)
			(*engine)->rank(argv);
		if ((*engine)->port)
			(*engine)->port(argv);
		(*engine)->config_path(argv);
		(*engine)->scheduling(argv, config, size % 2 ? text : NULL);
		parallel_sizes(argv, config);
	}
	config_free(config);

	char *cgroups = xstrdup(text);

	container_in(cgroups);
	while (mapping_next(&text, &mapping))
		continue;
	free(cgroups);
	free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const readers[])(const char *, size_t) = { read_agent, read_library,
								 read_texts };

	if (size)
		readers[*data % ARRAY_SIZE(readers)]((const char *)data + 1, size - 1);
	return 0;
}
