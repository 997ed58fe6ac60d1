/* Keeps a bounded table of address spaces, and looks for Python in each new one. */
#include "probe/profile/spaces.h"

#include <errno.h>
#include <stdlib.h>

#include "probe/procfs.h"

static void drop(struct spaces *spaces, struct address_space *space)
{
	if (space->python.runtime.address)
		sampler_set_python(spaces->sampler, space->pid, NULL);
	/* NOLINTNEXTLINE(clang-analyzer-*): the analyzer misreads uthash's macros */
	HASH_DEL(spaces->all, space);
	code_map_free(&space->map);
	free(space);
}

void spaces_warn(struct spaces *spaces, enum warning warning, const char *subject)
{
	if (!(spaces->warned >> warning & 1))
		event_send(&spaces->warnings,
			   &(struct event){ EVENT_WARNING, .warning = { warning, 0, subject } });
	spaces->warned |= UINT64_C(1) << warning;
}

/* A process can load libpython at any time, so each new map that has one is searched. */
static void look_for_python(struct spaces *spaces, struct address_space *space)
{
	char build[WARNING_SUBJECT_BYTES];
	bool is_first = !space->searched_ns;

	if (space->is_settled || space->searched_ns == space->map.read_ns)
		return;
	space->searched_ns = space->map.read_ns;
	if (!is_first && !code_map_has(&space->map, "libpython"))
		return;

	int error = python_find(space->pid, &space->python, build);

	space->is_settled = error != -ENOENT;
	if (error == -EPERM)
		spaces_warn(spaces, WARNING_PROFILE_NO_MEMORY, NULL);
	if (error == -ENOTSUP)
		spaces_warn(spaces, WARNING_PROFILE_PYTHON, build);
	if (error)
		return;

	const struct mapping *interpreter =
		code_map_at(&space->map, space->pid, INT64_MAX, space->python.interpreter_code);

	space->interpreter_inode = interpreter ? interpreter->inode : 0;
	sampler_set_python(spaces->sampler, space->pid, &space->python.runtime);
}

struct address_space *spaces_find(struct spaces *spaces, const struct sample *sample, uint64_t pc)
{
	struct address_space *space;
	int pid = (int)sample->pid;

	HASH_FIND_INT(spaces->all, &pid, space);
	if (space && sample->image && space->image != sample->image) {
		drop(spaces, space);
		space = NULL;
	}
	if (!space) {
		if (HASH_COUNT(spaces->all) == MAX_PROCESSES)
			drop(spaces, spaces->all);
		space = xzalloc(sizeof(*space));
		*space = (struct address_space){ .pid = pid, .image = sample->image };
		HASH_ADD_INT(spaces->all, pid, space);
	}
	code_map_at(&space->map, pid, (int64_t)sample->time_ns, pc);
	look_for_python(spaces, space);
	return space;
}

void spaces_drop_exited(struct spaces *spaces)
{
	struct address_space *space, *next;

	HASH_ITER(hh, spaces->all, space, next)
	if (procfs_process_of(space->pid) < 0)
		drop(spaces, space);
}

void spaces_free(struct spaces *spaces)
{
	while (spaces->all)
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): HASH_DEL advances the head */
		drop(spaces, spaces->all);
}
