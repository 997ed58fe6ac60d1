/* Finds the interpreter in a process by its exported symbols, which a stripped build has too. */
#include "probe/profile/python.h"

#include <errno.h>
#include <stdio.h>

#include "probe/profile/python_layout.h"

static int python_read(void *memory, void *to, uint32_t size, uint64_t address)
{
	return !memory_read(memory, to, size, address);
}

#include "bpf/python_walk.h"

#define VERSION_3_10 0x030a00f0
#define VERSION_3_13 0x030d0000

typedef uint64_t finder(const struct library *library, const char *name);

/* The executable comes first, as for the loader: it may have the live copy of a library's variable.
 */
static uint64_t find(const struct buffer *libraries, finder *find_in, const char *name)
{
	uint64_t address = 0;

	FOR_EACH_ITEM (struct library *const, library, libraries)
		address = address ?: find_in(*library, name);
	return address;
}

/* Py_Version came with 3.11, and PyAIter_Check() with 3.10. Gives 0 for any older release. */
static ssize_t read_version(int pid, const struct buffer *libraries, uint64_t *version)
{
	uint64_t address = find(libraries, library_variable, "Py_Version");

	*version =
		!address && find(libraries, library_function, "PyAIter_Check") ? VERSION_3_10 : 0;
	return address ? memory_copy(pid, version, sizeof(*version), address) : 0;
}

/* Before 3.13, a build that traces references has a longer header in every object. */
static bool is_debug_build(const struct buffer *libraries, uint64_t version)
{
	return find(libraries, library_variable, "_Py_RefTotal") ||
	       (version < VERSION_3_13 && find(libraries, library_function, "_Py_ForgetReference"));
}

static int refuse(char build[WARNING_SUBJECT_BYTES], uint64_t version, bool is_debug,
		  const union debug_offsets *offsets)
{
	int major = (uint8_t)(version >> 24), minor = (uint8_t)(version >> 16);
	const char *kind = "";

	if (is_debug)
		kind = "a debug build of ";
	else if (version >= VERSION_3_13 && offsets->is_free_threaded)
		kind = "a free-threaded build of ";
	else if ((version & FINAL_RELEASE) != FINAL_RELEASE)
		kind = "a pre-release of ";
	if (version)
		snprintf(build, WARNING_SUBJECT_BYTES, "%sCPython %d.%d", kind, major, minor);
	else
		snprintf(build, WARNING_SUBJECT_BYTES, "a CPython older than 3.10");
	return -ENOTSUP;
}

static int identify(int pid, const struct buffer *libraries, struct python *python,
		    char build[WARNING_SUBJECT_BYTES])
{
	union debug_offsets offsets = {};
	uint64_t version;

	python->interpreter_code = find(libraries, library_function, "PyEval_EvalCode");
	if (!python->interpreter_code)
		return -ENOENT;
	python->runtime.address = find(libraries, library_variable, "_PyRuntime");
	python->code_type = find(libraries, library_variable, "PyCode_Type");
	python->string_type = find(libraries, library_variable, "PyUnicode_Type");
	python->bytes_type = find(libraries, library_variable, "PyBytes_Type");

	ssize_t status = read_version(pid, libraries, &version);
	bool is_debug = is_debug_build(libraries, version);

	if (status >= 0 && version)
		status = memory_copy(pid, &offsets, sizeof(offsets), python->runtime.address);
	/* Any other error means that the process is still loading, or has gone. */
	if (status < 0)
		return status == -EPERM ? -EPERM : -ENOENT;
	if (is_debug || !python_layout_of(version, &offsets, &python->runtime.layout))
		return refuse(build, version, is_debug, &offsets);
	return 0;
}

int python_find(int pid, struct python *python, char build[WARNING_SUBJECT_BYTES])
{
	struct buffer libraries = {};

	libraries_open_all(pid, "libpython", &libraries);

	int error = identify(pid, &libraries, python, build);

	FOR_EACH_ITEM (struct library *, library, &libraries)
		library_close(*library);
	buffer_free(&libraries);
	if (error)
		*python = (struct python){};
	return error;
}

uint64_t python_read_stack(const struct python *python, struct memory *memory,
			   uint64_t thread_pointer, uint64_t guess, struct python_stack *stack)
{
	return python_walk(memory, &python->runtime, thread_pointer, guess, stack);
}

uint64_t python_digest(const struct python *python, struct memory *memory, uint64_t code)
{
	return python_code_digest(memory, &python->runtime.layout, code);
}
