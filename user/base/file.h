/* Files that ttft makes for its user. */
#pragma once

#include <sys/types.h>

#include "base/base.h"

/* What to do about a file that is already there. */
enum if_exists {
	CLASH_OVERWRITE, /* it keeps its contents until the caller truncates it */
	/* If it holds something it becomes PATH.old. The new one is sure to have the mode. */
	CLASH_KEEP_OLD,
	CLASH_FAIL, /* for a name that ttft made up, where a stranger could have put a link */
};

/*
 * Opens path ("-" is standard output) for writing, and returns a descriptor or a logged error.
 * A new file belongs to the user who ran sudo.
 */
int file_create(const char *path, mode_t mode, enum if_exists if_exists);
/* One that has gone already is not missed. Errors are logged. */
int file_delete(const char *path);
/* Returns 0 or a negative errno. */
int file_write_all(int fd, const void *data, size_t size);
/* Puts the suffix before the path's extension. Returns to. */
char *file_add_to_name(char *to, size_t capacity, const char *path, const char *suffix);
/* Whether path is the model with only times and numbers added so, each after a hyphen. */
bool file_is_numbered(const char *path, const char *model);
/* True if both paths are the same name or the same regular file. */
bool file_is_same(const char *a, const char *b);

/* Returns 0 if execvp() would find that program and may run it, or else a negative errno. */
int file_check_program(const char *name);

#define FILE_COPY_NAME_BYTES 32
/* Keeps all that a file gives until exit, and returns a name for that. NULL after a logged error.
 */
const char *file_copy(const char *path, char copy_name[FILE_COPY_NAME_BYTES]);
/* The same for a pipe or "-". Else it returns path. */
const char *file_to_reread(const char *path, char copy_name[FILE_COPY_NAME_BYTES]);

/* Stands in for file_create() with CLASH_FAIL, and for file_delete(), in a process that may not. */
struct file_proxy {
	int (*create)(void *context, const char *path);
	int (*remove)(void *context, const char *path);
	void *context;
};

void file_set_proxy(const struct file_proxy *new);
